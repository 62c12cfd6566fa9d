//! Conversations that outgrow their window.

use crate::support::*;

/// Chats for this many lines, some of which take a call, within a small context.
fn long_chat(dialect: Dialect, strategy: &str, lines: usize) -> Rig {
    let mut rig = Rig::on(dialect).with_work();
    rig.agent(&format!("context = {{ strategy = '{strategy}', max_tokens = 1000 }}\nmax_output_tokens = 200"));
    rig.job("models.'mock/small'.context_window = 4096");
    rig.mock.script(|request| match request.latest() {
        _ if request.is_summary() => Reply::say("Many parcels were logged."),
        line if line.ends_with("Look it up.") => Reply::call("work", json!({"size": request.items.len()})).reasoned(),
        _ => Reply::say("Logged.").reasoned(),
    });
    let line = |n| {
        format!(
            "Parcel {n} has left the depot and is on its way. {}\n",
            if n % 10 == 0 { "Look it up." } else { "Log it." }
        )
    };
    let input: String = (1..=lines).map(line).collect();
    let printed = rig.regie_with("", "chat job.toml --session s --store talk.db", &input).exits(0).stdout;

    assert_eq!(printed.matches("Logged.").count(), lines);
    let largest = rig.mock.requests().iter().map(|request| request.input_tokens()).max().unwrap();
    assert!(largest <= 2000, "a request had {largest} tokens");
    // Each cut spoils the provider's cache, so there must be few.
    let turns = rig.mock.requests_where(|request| !request.is_summary());
    let cuts = turns.windows(2).filter(|pair| !pair[1].items.starts_with(&pair[0].items)).count();
    assert!((1..=lines / 5).contains(&cuts), "the history was cut {cuts} times");
    rig
}

#[test]
fn a_session_of_500_turns_stays_inside_a_small_window() {
    each(Dialect::ALL, |dialect| {
        let rig = long_chat(dialect, "summarize", 500);
        let summaries = rig.mock.requests_where(Request::is_summary);
        assert!(summaries.iter().all(|summary| summary.tools.is_empty()));
        assert_contains(summaries[0].transcript(), "Parcel 2 ");
        let last = rig.mock.requests_where(|request| !request.is_summary()).pop().unwrap().transcript();
        ["Many parcels were logged.", "Parcel 500 "].iter().for_each(|part| assert_contains(&last, part));
    });
}

#[test]
fn a_window_drops_old_exchanges_without_asking_a_model() {
    each(Dialect::ALL, |dialect| {
        let rig = long_chat(dialect, "window", 100);
        assert_eq!(rig.mock.requests_where(Request::is_summary).len(), 0);
        assert_lacks(rig.mock.last_request().transcript(), "Parcel 2 ");
    });
}

/// A task of twelve bulky calls, on a provider that refuses more than `window` tokens.
fn bulky_task(dialect: Dialect, settings: &str, window: u64) -> (Rig, Row) {
    let (mut rig, mut calls) = (Rig::on(dialect), 0);
    rig.prompts(["Audit the ledger."]).agent("max_turns = 40").agent(settings);
    rig.http_tool("page", "", |hit| Answer::json(format!("entry {} {}", hit.earlier, noise(1200))));
    rig.mock.script(move |request| match calls {
        _ if request.is_summary() => Reply::say("So far it adds up."),
        _ if request.input_tokens() > window => Reply::error(400, "context_length_exceeded", "prompt is too long"),
        12 => Reply::say("It adds up."),
        _ => {
            calls += 1;
            Reply::call("page", json!({"number": calls})).reasoned()
        }
    });
    let row = rig.completes();
    (rig, row)
}

#[test]
fn a_compacted_task_keeps_its_request_its_books_and_its_full_history() {
    each(cross(Dialect::ALL, ["window", "summarize"]), |(dialect, strategy)| {
        let (rig, row) =
            bulky_task(dialect, &format!("context = {{ strategy = '{strategy}', max_tokens = 2000 }}"), 9999);
        let last = rig.mock.last_request().transcript();
        assert_contains(&last, "Audit the ledger.");
        assert_lacks(&last, "entry 0 ");
        assert_eq!(row["turns"], rig.mock.billed());
        row.assert_costs(rig.mock.bill());
        assert_contains(rig.json(&format!("show {STORE} 1")), "entry 0 ");
    });
}

#[test]
fn an_overflow_that_the_provider_reports_is_met_with_a_summary() {
    each(Dialect::ALL, |dialect| {
        let (rig, row) = bulky_task(dialect, "", 3000);
        assert_eq!(row.output(), "It adds up.");
        assert_contains(rig.mock.last_request().transcript(), "So far it adds up.");
    });
}
