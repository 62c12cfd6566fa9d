//! `--dedupe`: rows that would send the same thing run once.

use crate::cache::{number_the_replies, outputs};
use crate::support::*;

/// The rows `a` and `c` ask the same, with other labels.
fn with_twins() -> Rig {
    let mut rig = Rig::new().with_work();
    let row = |id, prompt, gold| format!("{}\n", json!({"id": id, "prompt": prompt, "gold": gold}));
    rig.write("tasks.jsonl", row("a", "x", "finished x") + &row("b", "y", "finished y") + &row("c", "x", "other"));
    rig.job("scores.correct.value = 'output == input.gold'").mock.script(|request| work(request, 1));
    rig
}

fn originals(rows: &[Row]) -> Value {
    rows.iter().map(|row| row["duplicate_of"].clone()).collect()
}

#[test]
fn a_duplicate_has_its_own_line_and_scores_and_costs_nothing() {
    each(["", "--no-store", "--concurrency 1"], |options| {
        let rig = with_twins();
        let said = rig.start(&format!("--dedupe {options}")).exits(0).stderr;
        let rows = rig.rows();
        assert_eq!((rig.mock.requests().len(), rig.mock.hits("work").len()), (4, 2));
        assert_eq!(originals(&rows), json!([null, null, "a"]));
        assert_eq!((rows[2].output(), &rows[2]["input"]["gold"]), (rows[0].output(), &json!("other")));
        assert_eq!((&rows[0]["scores"]["correct"], &rows[2]["scores"]["correct"]), (&json!(1), &json!(0)));
        assert_eq!((rows[2].cost(), &rows[2]["answer_cost_usd"]), (0.0, &rows[0]["answer_cost_usd"]));
        assert_contains(said, "1 duplicate");
    });
}

#[test]
fn without_the_option_every_row_runs_and_check_says_what_it_would_save() {
    let rig = with_twins();
    let said = rig.regie("check job.toml tasks.jsonl").exits(0).stdout;
    assert_contains(said, "Duplicates: 1 row would send the same as an earlier one; --dedupe would save 33");
    assert_eq!((originals(&rig.run("", 0)), rig.mock.requests().len()), (json!([null, null, null]), 6));
}

#[test]
fn rows_from_standard_input_are_deduplicated() {
    let rig = with_twins();
    let lines = rig.regie_with("", "run job.toml - --dedupe", &rig.read("tasks.jsonl")).exits(0).stdout;
    assert_eq!((lines.lines().count(), rig.mock.requests().len()), (3, 4));
}

#[test]
fn a_field_that_a_workflow_reads_tells_rows_apart() {
    let mut rig = with_twins();
    rig.job("job.agent = 'flow'\nworkflows.flow.steps.note = { tool = 'work', arguments.label = '{{ gold }}' }");
    assert_eq!(originals(&rig.run("--dedupe", 0)), json!([null, null, null]));
}

#[test]
fn repeats_of_a_row_stay_independent() {
    let rig = with_twins();
    number_the_replies(&rig);
    let rows = rig.run("--dedupe --repeat 2", 0);
    assert_eq!(originals(&rows), json!([null, null, null, null, "a", "a"]));
    assert_eq!((outputs(&rows[4..]), rig.mock.requests().len()), (outputs(&rows[..2]), 4));
}

#[test]
fn a_kill_or_a_later_run_pays_for_no_duplicate() {
    let rig = with_twins();
    rig.mock.script(|request| if request.turn() == 1 { Reply::never() } else { work(request, 1) });
    rig.start("--dedupe").until("the second turns", || rig.mock.requests().len() == 4).kill();
    rig.mock.script(|request| work(request, 1));
    rig.run("--dedupe --limit 2", 0);
    assert_eq!(originals(&rig.run("--dedupe", 0)), json!([null, null, "a"]));
    assert_eq!((rig.mock.requests().len(), rig.mock.hits("work").len()), (6, 2));
}

#[test]
fn a_failure_is_shared_and_so_is_its_retry() {
    let rig = with_twins();
    rig.mock.script(|_| Reply::say("No.").stop(Stop::Refusal));
    assert_eq!(rig.run("--dedupe", 1)[2].kind(), "refusal");
    number_the_replies(&rig);
    let rows = rig.run("--dedupe --retry all", 0);
    assert_eq!((rows[2].output(), rig.mock.requests().len()), (rows[0].output(), 4));
}

#[test]
fn a_duplicate_waits_for_the_approval_of_its_original() {
    let mut rig = with_twins();
    assert_eq!(rig.job("tools.work.approval = true").run("--dedupe", 3).len(), 0);
    let calls = rig.json(&format!("approvals {STORE}"));
    for call in calls.as_array().unwrap() {
        rig.regie(&format!("approve {STORE} {}", call["id"])).exits(0);
    }
    assert_eq!((originals(&rig.run("--dedupe", 0)), rig.mock.hits("work").len()), (json!([null, null, "a"]), 2));
}

#[test]
fn a_duplicate_is_exported_with_the_conversation_of_its_original() {
    let rig = with_twins();
    rig.run("--dedupe", 0);
    let lines = Row::parse_all(&rig.regie(&format!("export {STORE}")).exits(0).stdout);
    assert_eq!((lines[2].id(), &lines[2]["messages"]), ("c", &lines[0]["messages"]));
}

#[test]
fn a_judge_that_is_added_later_is_asked_each_question_once() {
    let mut rig = Rig::new();
    rig.prompts(["same"; 20]).run("--dedupe", 0);
    rig.job("agents.judge.model = 'mock/small'");
    rig.job("scores.mark = { agent = 'judge', prompt = 'Judge {{ output }}', value = 'verdict == \"done\"' }");
    assert!(rig.run("--dedupe --concurrency 4", 0).iter().all(|row| row["scores"]["mark"] == 1));
    assert_eq!(rig.mock.requests().len(), 2);
}

#[test]
fn at_the_cap_duplicates_count_as_free_and_get_their_results() {
    let mut rig = Rig::new();
    rig.prompts((0..100).map(|n| format!("task {}", n % 10)))
        .agent("max_output_tokens = 1000")
        .job("job.budget_usd = 0.45");
    rig.mock.script(|_| Reply::say("done").output_tokens(1000));
    let said = rig.start("--dedupe --concurrency 1").exits(3).stderr;
    assert_contains(said, "raise --budget to about $1.");
    assert_eq!((rig.run("--dedupe --concurrency 1", 3).len(), rig.mock.requests().len()), (40, 4));
}
