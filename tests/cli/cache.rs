//! `--cache`: a request that was answered before is not sent again.

use std::fs;

use crate::support::*;

const CACHE: &str = "replies.db";

fn with_cache(dialect: Dialect, tasks: usize) -> Rig {
    let mut rig = Rig::on(dialect).with_work();
    rig.tasks(tasks).job(&format!("job.cache = '{CACHE}'"));
    rig
}

/// Each reply is the number of its request, so that no two are alike.
pub fn number_the_replies(rig: &Rig) {
    let mut sent = 0;
    rig.mock.script(move |_| {
        sent += 1;
        Reply::say(format!("reply {sent}"))
    });
}

pub fn outputs(rows: &[Row]) -> Vec<&Value> {
    rows.iter().map(Row::output).collect()
}

#[test]
fn a_second_run_asks_for_nothing_and_still_runs_the_tools() {
    each(Dialect::ALL, |dialect| {
        let rig = with_cache(dialect, 3);
        rig.mock.script(|request| work(request, 2).reasoned());
        let first = rig.run("", 0);
        let said = rig.start("--fresh --budget 0.000001").exits(0).stderr;
        let second = rig.rows();

        assert_eq!((rig.mock.requests().len(), rig.mock.hits("work").len()), (9, 12));
        assert_eq!(outputs(&first), outputs(&second));
        for (paid, reused) in first.iter().zip(&second) {
            assert_eq!(
                (&paid["cached_replies"], &reused["cached_replies"], reused.cost()),
                (&json!(0), &json!(3), 0.0)
            );
            assert_dollars(reused["answer_cost_usd"].as_f64().unwrap(), paid.cost());
        }
        assert_contains(said, "9 reused replies saved $0.006");
        let report = rig.json(&format!("report {STORE}"));
        assert_dollars(report["reuse"]["saved_usd"].as_f64().unwrap(), rig.mock.bill());
        assert_eq!(report["billed_usd"], 0.0);
    });
}

#[test]
fn what_the_model_sees_is_part_of_the_key_and_nothing_else_is() {
    let cases = [
        ("agents.main.system = 'Be brief.'", 2),
        ("agents.main.temperature = 0.5", 2),
        ("agents.main.model = 'mock/large'", 2),
        ("agents.main.prompt = '{{ prompt }}!'", 2),
        ("tools.work.description = 'Works.'", 2),
        ("agents.main.max_output_tokens = 777", 1),
        ("providers.mock.stream = false", 1),
        ("tools.work.timeout = '9s'", 1),
    ];
    each(cases, |(change, requests)| {
        let mut rig = with_cache(Dialect::Chat, 1);
        rig.model("mock", "large", Dialect::Chat).completes();
        rig.job(change).run("--fresh", 0);
        assert_eq!(rig.mock.requests().len(), requests);
    });
}

#[test]
fn another_tool_result_leads_to_a_new_request() {
    let rig = with_cache(Dialect::Chat, 1);
    rig.mock.endpoint("work", |hit| Answer::json(json!(hit.earlier)));
    rig.mock.script(|request| work(request, 1));
    rig.completes();
    assert_eq!((&rig.run("--fresh", 0)[0]["cached_replies"], rig.mock.requests().len()), (&json!(1), 3));
}

#[test]
fn an_attachment_counts_by_its_content() {
    let mut rig = with_cache(Dialect::Chat, 1);
    rig.agent("attach = ['scan.png']");
    for (last_byte, requests) in [(0, 1), (0, 1), (1, 2)] {
        rig.write("scan.png", [crate::media::png(), vec![last_byte]].concat());
        rig.run("--fresh", 0);
        assert_eq!(rig.mock.requests().len(), requests);
    }
}

#[test]
fn repeats_identical_rows_and_identical_steps_stay_independent() {
    let mut rig = with_cache(Dialect::Chat, 0);
    rig.prompts(["same", "same"]).job(
        "job.agent = 'flow'
         workflows.flow.steps.vote = { agent = 'main', prompt = '{{ prompt }}', for_each = '[1, 2, 3]' }",
    );
    number_the_replies(&rig);
    let first = rig.run("--repeat 2", 0);
    assert_eq!(rig.mock.requests().len(), 12);
    assert_eq!(outputs(&rig.run("--repeat 3 --fresh", 0)[..2]), outputs(&first[..2]));
    assert_eq!(rig.mock.requests().len(), 18);
}

#[test]
fn a_redo_asks_again_and_its_reply_takes_the_old_ones_place() {
    let rig = with_cache(Dialect::Chat, 1);
    number_the_replies(&rig);
    for (options, reply) in [("", "reply 1"), ("--redo true", "reply 2"), ("--fresh", "reply 2")] {
        assert_eq!(rig.run(options, 0)[0].output(), reply);
    }
}

#[test]
fn a_changed_workflow_pays_only_for_what_changed_and_not_for_its_judge() {
    let mut rig = with_cache(Dialect::Chat, 2);
    rig.job(
        "job.agent = 'flow'
         agents.judge.model = 'mock/small'
         scores.mark = { agent = 'judge', prompt = 'Judge {{ input.prompt }}', value = 'verdict == \"done\"' }
         workflows.flow.steps.draft = { agent = 'main', prompt = 'Draft {{ prompt }}' }
         workflows.flow.steps.edit = { agent = 'main', needs = ['draft'], prompt = 'Edit {{ prompt }}' }",
    );
    rig.run("", 0);
    let rows = rig.job("workflows.flow.steps.edit.prompt = 'Trim {{ prompt }}'").run("--accept-changes --redo true", 0);
    assert!(rig.mock.requests()[6..].iter().all(|request| request.prompt().starts_with("Trim")));
    assert_eq!((rig.mock.requests().len(), &rows[0]["scores"]["mark"]), (8, &json!(1)));
}

#[test]
fn failures_and_replies_that_were_cut_off_are_not_kept() {
    let bad_replies = [
        Reply::say("No.").stop(Stop::Refusal),
        Reply::say("{\"a").stop(Stop::Length),
        Reply::error(400, "invalid_request_error", "Bad."),
        Reply::say("not JSON"),
    ];
    for reply in bad_replies {
        let mut rig = with_cache(Dialect::Chat, 1);
        rig.agent("output_schema.type = 'object'").mock.script(move |_| reply.clone());
        rig.fails();
        rig.mock.script(|_| Reply::say("{}"));
        assert_eq!(rig.run("--fresh", 0)[0].output(), &json!({}));
    }
}

#[test]
fn a_reply_above_the_output_limit_is_not_reused() {
    let mut rig = with_cache(Dialect::Chat, 1);
    rig.mock.script(|_| Reply::say("long").output_tokens(500));
    rig.completes();
    assert_eq!(rig.agent("max_output_tokens = 100").run("--fresh", 1)[0]["cached_replies"], 0);
}

#[test]
fn identical_requests_in_flight_go_out_once() {
    let mut rig = with_cache(Dialect::Chat, 8);
    rig.job(
        "job.agent = 'flow'
         workflows.flow.steps.rules = { agent = 'main', prompt = 'List the rules.' }
         workflows.flow.steps.own = { agent = 'main', prompt = '{{ prompt }}' }
         workflows.flow.output = '{{ steps.rules.output }}'",
    );
    let together = Gate::after(9);
    rig.mock.script(move |_| Reply::say("done").behind(&together));
    let rows = rig.run("", 0);
    assert_eq!(rig.mock.requests().len(), 9);
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
}

#[test]
fn two_processes_fill_one_cache_and_it_survives_a_kill() {
    let rig = with_cache(Dialect::Chat, 40);
    rig.mock
        .script(|request| if request.prompt() == "task 40" { Reply::never() } else { Reply::say(request.prompt()) });
    let lines = |output: &str| rig.read(output).lines().count();
    let runs =
        ["a.jsonl", "b.jsonl"].map(|output| (output, rig.regie(&format!("run job.toml tasks.jsonl -o {output}"))));
    for (output, run) in runs {
        run.until("all rows but one", || lines(output) == 39).kill();
    }

    let before = rig.mock.requests().len();
    rig.mock.script(|request| Reply::say(request.prompt()));
    assert!(rig.run("", 0).iter().all(|row| row.output() == row.prompt()));
    assert_eq!(rig.mock.requests().len(), before + 1);
}

#[test]
fn a_damaged_cache_is_an_error_and_never_a_wrong_answer() {
    let rig = with_cache(Dialect::Chat, 1);
    rig.mock.script(|_| Reply::say("the answer is 42"));
    rig.completes();
    // Opening and closing it folds its log into the file.
    rig.json(&format!("cache {CACHE}"));
    let mut bytes = fs::read(rig.path(CACHE)).unwrap();
    let place = memchr::memmem::find(&bytes, b"is 42").unwrap();
    bytes[place + 4] = b'3';
    rig.write(CACHE, bytes);

    assert_contains(rig.regie(&format!("cache {CACHE}")).exits(2).stderr, "damaged");
    assert_contains(rig.start("--fresh").exits(3).stderr, "damaged");
    assert_eq!((rig.rows().len(), rig.mock.requests().len()), (0, 1));

    for other_file in [STORE, "job.toml"] {
        let before = fs::read(rig.path(other_file)).unwrap();
        let refusal = rig.regie(&format!("run job.toml tasks.jsonl -o new.jsonl --cache {other_file}")).exits(2);
        assert_contains(refusal.stderr, "not a Regie cache");
        assert_eq!(fs::read(rig.path(other_file)).unwrap(), before);
    }
}

#[test]
fn it_holds_no_key_and_no_request() {
    let mut rig = with_cache(Dialect::Chat, 0);
    rig.prompts(["a private question"]).mock.script(|_| Reply::say("An answer.").set("model", KEY));
    rig.completes();
    let text = rig.read(CACHE) + &rig.read(&format!("{CACHE}-wal"));
    assert_contains(&text, "An answer.");
    assert_lacks(&text, KEY);
    assert_lacks(&text, "private");
}

#[test]
fn its_size_is_shown_and_old_replies_are_pruned() {
    let rig = with_cache(Dialect::Chat, 3);
    rig.run("", 0);
    let size = rig.json(&format!("cache {CACHE} --prune 1h"));
    assert_eq!(size["replies"], 3);
    assert_dollars(size["cost_usd"].as_f64().unwrap(), rig.mock.bill());

    let cache = rusqlite::Connection::open(rig.path(CACHE)).unwrap();
    cache.execute("UPDATE replies SET stored_at = stored_at - 7200000 WHERE rowid < 3", []).unwrap();
    assert_eq!(rig.json(&format!("cache {CACHE} --prune 1h"))["replies"], 1);
    rig.run("--fresh", 0);
    assert_eq!(rig.mock.requests().len(), 5);
    assert_contains(rig.regie("cache missing.db").exits(2).stderr, "missing.db");
}

#[test]
fn an_identical_row_that_is_inserted_is_a_sample_of_its_own() {
    let rig = with_cache(Dialect::Chat, 0);
    number_the_replies(&rig);
    for ids in [&["c"][..], &["b", "c"], &["a", "b", "c"]] {
        rig.write(
            "tasks.jsonl",
            ids.iter().map(|id| json!({"id": id, "prompt": "same"}).to_string() + "\n").collect::<String>(),
        );
        rig.run("", 0);
    }
    assert_eq!(outputs(&rig.rows()), ["reply 3", "reply 2", "reply 1"]);
}
