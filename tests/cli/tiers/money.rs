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

#[test]
fn a_judges_reply_that_no_score_wants_can_be_written_off() {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.provider("batch_gather = '200ms'").mock.script(|_| Reply::say("1"));
    rig.run("", 0);
    rig.job("agents.judge = { model = 'mock/small', tier = 'batch' }");
    rig.job("scores.mark = { agent = 'judge', prompt = 'Is {{ id }} good?' }");
    leave_open(&rig, 4, Signal::KILL);
    rig.mock.batches().holds = false;
    rig.job("scores.mark.prompt = 'Is {{ id }} right?'").run("", 0);
    let in_doubt = |rig: &Rig| rig.json(&format!("report {STORE}"))["estimated_usd"].as_f64().unwrap();
    assert!(in_doubt(&rig) > 0.0);
    assert!(rig.run("--write-off", 0).iter().all(|row| row["cost_estimated"] == false));
    assert_eq!((in_doubt(&rig), rig.mock.billed()), (0.0, 6));

    // With the first question back, its replies are taken after all.
    rig.job("scores.mark.prompt = 'Is {{ id }} good?'").run("", 0);
    assert_each_paid_once(&rig);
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
