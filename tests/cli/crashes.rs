//! A run is killed, signalled or out of disk, and the same command finishes the job.

use std::collections::HashSet;

use rustix::process::Signal;

use crate::support::*;

/// Kills a run once this many requests were answered. Later ones hang, so it cannot finish first.
fn kill_after(rig: &Rig, answered: usize, script: fn(&Request) -> Reply) {
    let (total, mut served, never) = (rig.mock.requests().len() + answered, 0, Gate::closed());
    rig.mock.script(move |request| {
        served += 1;
        if served > answered { script(request).behind(&never) } else { script(request) }
    });
    rig.start("").until("a request that hangs", || rig.mock.requests().len() > total).kill();
    rig.mock.script(script);
}

fn assert_no_effect_twice(rig: &Rig) {
    let hits = rig.mock.hits("work");
    assert_eq!(hits.iter().map(|hit| hit.arguments.to_string()).collect::<HashSet<_>>().len(), hits.len());
}

/// Kills a run in the middle of its one call, and runs the job again.
fn interrupt_a_call(settings: &str) -> Rig {
    let mut rig = Rig::new();
    rig.http_tool("wire", settings, |hit| if hit.earlier == 0 { Answer::never() } else { Answer::json("sent") });
    rig.mock.script(in_turn([Reply::call("wire", json!({"euros": 80}))]));
    rig.start("").until("the call", || !rig.mock.hits("wire").is_empty()).kill();
    rig.completes();
    rig
}

#[test]
fn kills_lose_no_task_and_repeat_no_effect() {
    let (mut rig, kills) = (Rig::new().with_work(), [0, 40, 9, 75]);
    rig.tasks(120).job("job.concurrency = 8");
    kills.iter().for_each(|&answered| kill_after(&rig, answered, |request| work(request, 2).reasoned()));
    let rows = rig.run("", 0);
    assert_eq!(rows.len(), 120);
    for (n, row) in (1..).zip(&rows) {
        assert_eq!(row.output(), &format!("finished task {n}"));
        row.assert_covers(rig.mock.bill_for(row.prompt()));
    }
    // Only what was in flight at a kill is paid for again.
    assert!(rig.mock.billed() <= 360 + 8 * kills.len(), "{} requests were billed", rig.mock.billed());
    assert_no_effect_twice(&rig);
}

/// So many earlier results are written to the output while the first tasks run.
#[test]
fn a_long_job_goes_on_with_each_result_once_in_its_output() {
    let mut rig = Rig::new();
    rig.tasks(10_100).mock.script(|_| Reply::say("done"));
    rig.run("--limit 10000", 0);
    std::fs::remove_file(rig.path(OUTPUT)).unwrap();
    let (never, mut served) = (Gate::closed(), 0);
    rig.mock.script(move |_| {
        served += 1;
        if served > 50 { Reply::say("done").behind(&never) } else { Reply::say("done") }
    });
    let lines = || std::fs::read_to_string(rig.path(OUTPUT)).unwrap_or_default().matches('\n').count();
    rig.start("").until("the old and the new results", || lines() >= 10_050).kill();
    let distinct = |rows: &[Row]| rows.iter().map(Row::prompt).collect::<HashSet<_>>().len();
    let rows = rig.rows();
    assert_eq!((rows.len(), distinct(&rows)), (10_050, 10_050));

    rig.mock.script(|_| Reply::say("done"));
    let rows = rig.run("", 0);
    assert_eq!((rows.len(), distinct(&rows)), (10_100, 10_100));
    assert!(!rig.files().iter().any(|name| name.ends_with(".bak") || name.ends_with(".tmp")), "{:?}", rig.files());
}

#[test]
fn an_interrupted_effect_is_reported_as_unknown_and_not_repeated() {
    let rig = interrupt_a_call("");
    assert_eq!((rig.mock.hits("wire").len(), rig.mock.requests().len()), (1, 2));
    let [outcome] = rig.outcomes();
    assert_contains(outcome.unwrap_err(), "unknown");
    let listed = &rig.json(&format!("report {STORE}"))["unknown_outcomes"][0];
    assert_eq!(json!([listed["task"], listed["tool"], listed["arguments"]]), json!(["1", "wire", {"euros": 80}]));
}

#[test]
fn an_interrupted_idempotent_call_is_repeated_under_the_same_key() {
    let rig = interrupt_a_call("idempotent = true");
    assert_eq!(rig.outcomes(), [Ok(json!("sent"))]);
    let [first, second] = rig.mock.hits("wire").try_into().unwrap();
    assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));
    assert_eq!(rig.json(&format!("report {STORE}"))["unknown_outcomes"], json!([]));
}

#[test]
fn requests_lost_in_a_crash_count_against_the_cap() {
    let mut rig = Rig::new();
    rig.tasks(60).job("job = { budget_usd = 2, concurrency = 4 }").agent("max_output_tokens = 500");
    (0..4).for_each(|_| kill_after(&rig, 0, |_| Reply::say("done").output_tokens(500)));
    rig.run("", 3);
    assert!((1.0..=2.0).contains(&rig.mock.bill()), "the bill is ${}", rig.mock.bill());
}

#[test]
fn a_signal_lets_the_work_in_flight_finish() {
    each([(Signal::INT, 130), (Signal::TERM, 143)], |(signal, code)| {
        let (mut rig, gate) = (Rig::new().with_work(), Gate::closed());
        let held = gate.clone();
        rig.tasks(30)
            .job("job.concurrency = 3")
            .mock
            .script(move |request| work(request, 1).behind(&held).after_ms(300));
        let mut run = rig.start("").until("a request", || rig.mock.billed() > 0);
        run.signal(signal);
        gate.open();
        run.exits(code);
        assert!(rig.rows().len() < 30);

        rig.mock.script(|request| work(request, 1));
        let rows = rig.run("", 0);
        assert_eq!((rows.len(), rig.mock.billed(), rig.mock.hits("work").len()), (30, 60, 30));
        rows.iter().for_each(|row| row.assert_costs(rig.mock.bill_for(row.prompt())));
    });
}

#[test]
fn a_second_signal_abandons_the_work_in_flight() {
    let rig = Rig::new();
    rig.mock.script(at_first(Reply::never()));
    let mut run = rig.start("").until("the request", || rig.mock.billed() > 0);
    // Two signals in quick succession can arrive as one.
    wait_until("the exit", || {
        run.signal(Signal::INT);
        std::thread::sleep(std::time::Duration::from_millis(200));
        run.has_exited()
    });
    run.exits(130);
    let row = rig.completes();
    assert_eq!(row["cost_estimated"], true);
    row.assert_covers(rig.mock.bill());
}

#[test]
fn a_full_disk_stops_the_job_and_loses_nothing() {
    let mut rig = Rig::new();
    rig.tasks(150).job("job.concurrency = 4").http_tool("work", "", |_| Answer::json(noise(7000)));
    rig.mock.script(|request| work(request, 1));
    rig.regie_with("ulimit -f 800", &format!("run job.toml tasks.jsonl -o {OUTPUT}"), "").exits(3);
    assert!((1..300).contains(&rig.mock.billed()), "{} requests were billed", rig.mock.billed());
    let rows = rig.run("", 0);
    assert_eq!(rows.len(), 150);
    rows.iter().for_each(|row| row.assert_covers(rig.mock.bill_for(row.prompt())));
    assert_no_effect_twice(&rig);
}
