//! Running ended rows again.

use rustix::process::Signal;

use crate::scores::{answer_rightly, quiz};
use crate::support::*;

fn outputs(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(|row| row.output().as_str().unwrap()).collect()
}

#[test]
fn rows_are_redone_by_a_condition_and_keep_what_they_cost() {
    let mut rig = Rig::new();
    rig.tasks(3).http_tool("work", "", |hit| match hit.arguments["task"] == "task 2" && hit.earlier < 3 {
        true => Answer::text(404, "no such thing"),
        false => Answer::echo(hit),
    });
    rig.mock.script(|request| work(request, 1));
    let first = rig.run("", 0);
    rig.mock.endpoint("work", Answer::echo);
    let rows = rig.run("--redo 'tool_errors > 0'", 0);
    assert_eq!((&first[1]["tool_errors"], &rows[1]["tool_errors"]), (&json!(1), &json!(0)));
    assert_eq!((&rows[0], &rows[2], rig.mock.requests().len()), (&first[0], &first[2], 8));
    rows[1].assert_costs(rig.mock.bill_for("task 2"));

    let steps = rig.json(&format!("show {STORE} 2"))["steps"].take();
    let steps = steps.as_array().unwrap();
    assert_eq!((&steps[0]["attempt"], &steps.last().unwrap()["attempt"]), (&json!(1), &json!(2)));
}

#[test]
fn a_redo_that_is_cut_off_goes_on_and_once_finished_starts_anew() {
    each(["--redo-ids ids.txt", "--redo 'id != \"1\"'"], |redo| {
        let mut rig = Rig::new();
        rig.tasks(4).job("job.concurrency = 1").run("", 0);
        rig.write("ids.txt", "\u{feff}2\r\n\r\n 3 \r\n4");
        rig.mock.script(|request| if request.prompt() == "task 3" { Reply::never() } else { Reply::say("again") });
        rig.start(redo).until("the second row", || rig.mock.requests().len() == 6).kill();

        rig.mock.script(|_| Reply::say("later"));
        assert_eq!(outputs(&rig.run(redo, 0)), ["done", "again", "later", "later"]);
        assert_eq!(rig.mock.requests().len(), 8);
        rig.mock.script(|_| Reply::say("anew"));
        assert_eq!(outputs(&rig.run(redo, 0)), ["done", "anew", "anew", "anew"]);
        assert!(!rig.files().iter().any(|file| file.ends_with(".bak")));
    });
}

#[test]
fn a_redo_spends_from_the_same_cap_and_keeps_the_rows_that_it_does_not_reach() {
    let mut rig = Rig::new();
    rig.tasks(10).agent("max_output_tokens = 500").mock.script(|_| Reply::say("done").output_tokens(500));
    rig.run("--budget 0.8", 0);
    let rows = rig.run("--budget 0.8 --redo true", 3);
    assert!(rig.mock.bill() <= 0.8 && rig.mock.billed() > 10 && rows.len() == 10, "{} rows", rows.len());
    assert_eq!((rig.run("--budget 2 --redo true", 0).len(), rig.mock.billed()), (10, 20));
}

#[test]
fn changed_rows_are_redone_even_after_the_change_was_accepted() {
    let mut rig = Rig::new();
    rig.mock.script(|request| Reply::say(request.prompt()));
    rig.prompts(["a", "b", "c"]).run("", 0);
    assert_contains(rig.prompts(["a", "mended", "c"]).is_refused(), "--accept-changes --redo changed");
    assert_contains(rig.start("--redo changed").exits(2).stderr, "--redo changed --accept-changes");
    assert_eq!(outputs(&rig.run("--accept-changes", 0)), ["a", "b", "c"]);
    assert_eq!(outputs(&rig.run("--redo changed", 0)), ["a", "mended", "c"]);
    rig.run("--redo changed", 0);
    assert_eq!(rig.mock.requests().len(), 4);
}

#[test]
fn a_changed_job_is_offered_each_remedy() {
    let settings = [
        "temperature = 0.5",
        "reasoning_effort = 'low'",
        "tool_choice = 'none'",
        "extra_body.seed = 1",
        "system = 'Hi.'",
    ];
    each(settings, |setting| {
        let mut rig = Rig::new();
        rig.run("", 0);
        let message = rig.agent(setting).is_refused();
        for part in [setting.split([' ', '.']).next().unwrap(), "a new output", "--redo", "--accept-changes"] {
            assert_contains(&message, part);
        }
        rig.run("--accept-changes --redo true", 0);
        assert_eq!(rig.mock.requests().len(), 2);
    });
}

#[test]
fn a_condition_sees_the_scores_as_they_are_now_defined() {
    let mut rig = quiz(4);
    answer_rightly(&rig, |n| n > 0);
    rig.job("scores.correct.value = 'false'").run("", 0);
    answer_rightly(&rig, |_| true);
    let rows = rig.job("scores.correct.value = 'output == input.gold'").run("--redo 'scores.correct == 0'", 0);
    assert!(rows.iter().all(|row| row["scores"]["correct"] == 1));
    assert_eq!(rig.mock.requests().len(), 5);
}

#[test]
fn a_mistaken_redo_is_refused() {
    let rig = quiz(2);
    assert_contains(rig.start("--redo true").exits(2).stderr, "nothing to redo");
    let first = rig.run("", 0);
    rig.write("ids.txt", "q1\nq7\n");
    for (redo, why) in [
        ("--redo 'tool_error > 0'", "did you mean `tool_errors`"),
        ("--redo 'scores.corect == 0'", "did you mean `correct`"),
        ("--redo 'id =='", "not valid"),
        ("--redo 'output + 1 > 0'", "fails on task \"q0\""),
        ("--redo-ids ids.txt", "ids to redo: q7"),
        ("--redo-ids none.txt", "none.txt"),
    ] {
        assert_contains(rig.start(redo).exits(2).stderr, why);
    }
    assert_eq!((rig.rows(), rig.mock.requests().len()), (first, 2));
}

#[test]
fn rows_from_standard_input_are_redone() {
    let mut rig = Rig::new();
    let tasks = rig.tasks(3).read("tasks.jsonl");
    rig.regie_with("", &format!("run job.toml - -o {OUTPUT}"), &tasks).exits(0);
    rig.mock.script(|_| Reply::say("again"));
    rig.regie_with("", &format!("run job.toml - -o {OUTPUT} --redo 'id == \"2\"'"), &tasks).exits(0);
    assert_eq!(outputs(&rig.rows()), ["done", "again", "done"]);
}

#[test]
fn a_redo_starts_no_row_that_has_never_run() {
    each(["--redo true", "--redo-ids ids.txt"], |redo| {
        for (repeat, more, ended, left) in [("", "", 2, "3 tasks"), ("--repeat 2", "--repeat 3", 4, "11 tasks")] {
            let mut rig = Rig::new();
            rig.tasks(5).write("ids.txt", "1\n2\n5");
            rig.run(&format!("{repeat} --limit 2"), 0);
            let said = rig.start(&format!("{more} {redo}")).exits(0).stderr;
            assert_contains(said, &format!("Left to run: {left}"));
            assert_eq!((rig.rows().len(), rig.mock.billed()), (ended, 2 * ended));
        }
    });
}

#[test]
fn a_redo_continues_no_task_that_it_does_not_choose() {
    let mut rig = Rig::new();
    rig.tasks(2).job("job.concurrency = 1");
    rig.mock.script(|request| if request.prompt() == "task 1" { Reply::say("done") } else { Reply::never() });
    rig.start("").until("the second row", || rig.mock.requests().len() == 2).kill();
    rig.mock.script(|_| Reply::say("again"));
    assert_eq!(outputs(&rig.run("--redo 'id == \"1\"'", 0)), ["again"]);
    assert_eq!((rig.run("", 0).len(), rig.mock.requests().len()), (2, 4));
}

#[test]
fn a_new_row_counts_as_changed_and_a_new_repeat_does_not() {
    let mut rig = Rig::new();
    rig.tasks(1).run("--repeat 1", 0);
    rig.tasks(3).run("--repeat 2 --redo 'changed and status == \"failed\"'", 0);
    assert_eq!(rig.mock.billed(), 1);
    let rows = rig.run("--repeat 2 --redo 'tool_errors > 0 or changed and input.prompt != \"task 3\"'", 0);
    assert_eq!(rows.iter().map(Row::id).collect::<Vec<_>>(), ["1#1", "2#1", "2#2"]);
}

#[test]
fn a_retry_after_a_sample_stays_within_it() {
    let mut rig = Rig::new();
    rig.tasks(10).mock.script(|_| Reply::say("No.").stop(Stop::Refusal));
    rig.run("--sample 2", 1);
    assert_contains(rig.start("--retry all").exits(1).stderr, "Left to run: 8 tasks");
    rig.mock.script(|_| Reply::say("done"));
    assert_eq!((rig.run("--retry all", 0).len(), rig.mock.billed()), (2, 6));
    rig.run("", 0);
    assert_eq!(rig.tasks(11).run("--retry all", 0).len(), 11);
}

#[test]
fn a_row_keeps_its_result_in_every_view_until_its_new_attempt_has_ended() {
    each([Signal::INT, Signal::KILL], |signal| {
        let mut rig = Rig::new();
        rig.tasks(3).job("job = { concurrency = 1, grace = '50ms' }\nscores.old.value = 'output == \"done\"'");
        let first = rig.run("", 0);
        rig.regie("run job.toml tasks.jsonl -o other.jsonl").exits(0);
        rig.mock.script(|request| if request.prompt() == "task 1" { Reply::say("again") } else { Reply::never() });
        let is_at_second_row = || rig.mock.requests().len() == 8 && rig.read(OUTPUT).contains("again");
        let mut run = rig.start("--redo true").until("the second row", is_at_second_row);
        run.signal(signal);
        run.finish();

        let rows = rig.rows();
        assert_eq!((rows[0].output(), &rows[1..]), (&json!("again"), &first[1..]));
        let report = rig.json(&format!("report {STORE}"));
        assert_eq!(json!([report["completed"], report["redoing"], report["scores"]["old"]["rows"]]), json!([3, 1, 3]));
        assert!(report["stop_reason"].is_string());
        assert_eq!(rig.json(&format!("compare {STORE} other.jsonl.db"))["rows"], 3);
        assert_eq!(rig.json(&format!("show {STORE} 2"))["result"]["output"], "done");
        assert_eq!(rig.regie(&format!("export {STORE}")).exits(0).stdout.matches("\"done\"").count(), 2);

        // Another redo leaves the open attempt alone, and its earlier result follows the scores.
        let rows = rig.job("scores.old.value = '7'").run("--redo false", 0);
        assert!(rows.len() == 3 && rows.iter().all(|row| row["scores"]["old"] == 7));
        rig.mock.script(|_| Reply::say("later"));
        assert_eq!(outputs(&rig.run("", 0)), ["again", "later", "done"]);
        assert_eq!(rig.json(&format!("report {STORE}"))["stop_reason"], Value::Null);
        assert!(!rig.files().iter().any(|file| file.ends_with(".bak")));
    });
}

#[test]
fn a_stopped_redo_prints_each_row_once() {
    let mut rig = Rig::new();
    rig.tasks(10).agent("max_output_tokens = 500").mock.script(|_| Reply::say("done").output_tokens(500));
    let command = "run job.toml tasks.jsonl --store job.db --budget 0.8";
    rig.regie(command).exits(0);
    let rows = Row::parse_all(&rig.regie(&format!("{command} --redo true")).exits(3).stdout);
    let ids: std::collections::BTreeSet<_> = rows.iter().map(Row::id).collect();
    assert_eq!((rows.len(), ids.len()), (10, 10));
}

#[test]
fn each_attempt_has_the_whole_budget_of_a_task() {
    each(["budget_usd = 0.04", "max_total_tokens = 600"], |cap| {
        let mut rig = Rig::new();
        rig.agent("max_output_tokens = 200").agent(cap).mock.script(|_| Reply::say("done").output_tokens(100));
        rig.completes();
        for _ in 0..6 {
            rig.run("--redo true", 0)[0].assert_costs(rig.mock.bill());
        }
        assert_eq!(rig.mock.billed(), 7);
    });
}
