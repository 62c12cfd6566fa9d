//! Batches under a cap that is tight, or that has been lowered.

use rustix::process::Signal;

use super::{assert_each_paid_once, bill, in_batches, leave_open};
use crate::support::*;

/// Thirty first turns are in a batch, each with $0.40 reserved. The first ten tasks need a second turn.
fn left_in_a_batch() -> Rig {
    let mut rig = in_batches(Dialect::Chat, 30);
    rig.provider("batch_gather = '200ms'");
    rig.mock.script(|request| {
        let number: usize = request.prompt()["task ".len()..].parse().unwrap();
        work(request, usize::from(number <= 10)).output_tokens(10)
    });
    leave_open(&rig, 30, Signal::KILL);
    rig.mock.batches().holds = false;
    rig.start("--limit 1").exits(0);
    rig
}

#[test]
fn outcomes_are_claimed_under_a_cap_below_their_reservations() {
    let rig = left_in_a_batch();
    assert_eq!(rig.run("--budget 1 --concurrency 2", 0).len(), 30);
    assert_each_paid_once(&rig);
}

#[test]
fn answers_that_are_paid_for_finish_although_the_cap_is_spent() {
    let rig = left_in_a_batch();
    assert_eq!(rig.run("--budget 0.001 --concurrency 2", 3).len(), 21);
    assert_each_paid_once(&rig);
}

#[test]
fn a_tight_cap_is_spent_in_a_few_batches() {
    const CAP: f64 = 4.0;
    let mut rig = in_batches(Dialect::Chat, 600);
    rig.job(&format!("job.budget_usd = {CAP}")).mock.script(|request| work(request, 1).output_tokens(100));
    let finished: f64 = rig.run("", 3).iter().map(Row::cost).sum();
    assert!(finished >= 0.9 * CAP && bill(&rig) <= CAP, "{finished} went to finished rows");
    let batches = rig.mock.batches().all.len();
    assert!(batches <= 18, "it took {batches} batches");
}

#[test]
fn replies_that_no_row_wants_count_at_their_cost() {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.job("job.budget_usd = 1").provider("batch_gather = '200ms'").agent("max_turns = 1");
    leave_open(&rig, 2, Signal::KILL);
    rig.mock.batches().holds = false;
    let rows = rig.prompts(["edited 1", "edited 2"]).run("--accept-changes", 0);
    assert_dollars(rows.iter().map(Row::cost).sum(), bill(&rig));
    assert_dollars(rig.json(&format!("report {STORE}"))["cost_usd"].as_f64().unwrap(), bill(&rig));
}

#[test]
fn the_summary_shows_what_is_reserved_for_rows_left_out() {
    let rig = left_in_a_batch();
    assert_contains(rig.start("--limit 1").exits(0).stderr, "reserved for requests in batches");
}

/// Runs the job, and checks that the summary, the report and each model have the provider's bill and nothing else.
fn assert_all_billed(rig: &Rig, flags: &str) -> Value {
    let summary = rig.start(flags).exits(0).stderr;
    assert_lacks(&summary[summary.find("Cost:").unwrap()..], "in doubt");
    assert_lacks(&summary, "more than was reserved");
    let report = rig.json(&format!("report {STORE}"));
    let of_models = report["models"].as_object().unwrap().values().map(|model| model["billed_usd"].as_f64().unwrap());
    for billed in [report["billed_usd"].as_f64().unwrap(), report["cost_usd"].as_f64().unwrap(), of_models.sum()] {
        assert_dollars(billed, bill(rig));
    }
    assert!(rig.rows().iter().all(|row| row["cost_estimated"] == false));
    report
}

fn total(rig: &Rig, field: &str) -> f64 {
    rig.rows().iter().map(|row| row[field].as_f64().unwrap()).sum()
}

#[test]
fn a_judges_reply_that_no_score_wants_stays_in_the_bill() {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.provider("batch_gather = '200ms'").mock.script(|_| Reply::say("1"));
    rig.run("", 0);
    let answers = bill(&rig);
    rig.job("agents.judge = { model = 'mock/small', tier = 'batch' }");
    rig.job("scores.mark = { agent = 'judge', prompt = 'Is {{ id }} good?' }");
    leave_open(&rig, 4, Signal::KILL);
    rig.mock.batches().holds = false;
    // With the first question back, its replies are taken after all.
    for (word, flags) in [("right", ""), ("right", "--write-off"), ("good", ""), ("good", "--write-off")] {
        rig.job(&format!("scores.mark.prompt = 'Is {{{{ id }}}} {word}?'"));
        let report = assert_all_billed(&rig, flags);
        assert_dollars(total(&rig, "cost_usd"), bill(&rig));
        assert_dollars(total(&rig, "judge_cost_usd"), bill(&rig) - answers);
        assert_dollars(report["judge_billed_usd"].as_f64().unwrap(), bill(&rig) - answers);
        assert_eq!(rig.mock.billed(), 6);
    }
    assert_each_paid_once(&rig);
}

#[test]
fn the_reply_for_an_edited_row_stays_in_the_bill_and_out_of_the_answers_cost() {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.provider("batch_gather = '200ms'").mock.script(|_| Reply::say("1"));
    leave_open(&rig, 2, Signal::KILL);
    rig.mock.batches().holds = false;
    rig.prompts(["edited 1", "edited 2"]);
    for flags in ["--accept-changes", "--write-off"] {
        assert_all_billed(&rig, flags);
        assert_dollars(total(&rig, "cost_usd"), bill(&rig));
        assert_dollars(total(&rig, "answer_cost_usd"), bill(&rig) / 2.0);
    }
}

/// A job whose second row has been removed while its reply was not yet taken.
fn with_a_removed_row() -> Rig {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.provider("batch_gather = '200ms'").mock.script(|_| Reply::say("1"));
    leave_open(&rig, 2, Signal::KILL);
    rig.mock.batches().holds = false;
    rig.start("--limit 1").exits(0);
    rig.tasks(1);
    rig
}

#[test]
fn the_reply_for_a_row_that_left_the_file_stays_reserved_at_its_cost() {
    let mut rig = with_a_removed_row();
    rig.run("--write-off", 0);
    let report = rig.json(&format!("report {STORE}"));
    assert_dollars(report["cost_usd"].as_f64().unwrap(), bill(&rig));
    assert_eq!(report["estimated_usd"], 0.0);
    assert_all_billed(rig.tasks(2), "");
}

#[test]
fn the_reply_for_a_shelved_task_stays_in_the_bill_and_is_taken_when_its_row_is_back() {
    // A write-off that comes first cannot know the reply's cost, which the same run then adds again.
    each([["", "--write-off"], ["--write-off", ""]], |runs| {
        let mut rig = with_a_removed_row();
        // As `regie.run` does with a task whose row is gone.
        let shelve = "UPDATE tasks SET id = char(31) || 'shelved:' || key || ':2', state = 'deleted' WHERE id = '2'";
        rusqlite::Connection::open(rig.path(STORE)).unwrap().execute(shelve, []).unwrap();
        for flags in runs {
            assert_all_billed(&rig, flags);
        }
        assert_all_billed(rig.tasks(2), "");
        assert_dollars(total(&rig, "answer_cost_usd"), bill(&rig));
        assert_eq!(rig.mock.billed(), 2);
    });
}

#[test]
fn long_tasks_in_batches_finish_before_others_spend_the_cap() {
    const CAP: f64 = 3.0;
    let mut rig = in_batches(Dialect::Chat, 400);
    rig.job(&format!("job.budget_usd = {CAP}")).agent("max_turns = 20");
    rig.provider("batch_gather = '100ms'\nbatch_poll = '10ms'")
        .mock
        .script(|request| work(request, if request.prompt().ends_with('0') { 19 } else { 1 }).output_tokens(100));
    let finished: f64 = rig.run("", 3).iter().map(Row::cost).sum();
    assert!(finished >= 0.85 * CAP, "{finished} went to finished rows");
}
