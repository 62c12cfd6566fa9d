//! A task that waits for a batch is parked, and loses nothing by that.

use super::{assert_each_paid_once, bill, in_batches};
use crate::support::*;

#[test]
fn outcomes_are_taken_while_every_slot_waits_for_the_money_that_they_free() {
    let mut rig = in_batches(Dialect::Chat, 12);
    // A request holds $0.40 of the cap, and costs a fraction of a cent.
    rig.agent("max_output_tokens = 8000\nmax_turns = 2").job("job.budget_usd = 1.7").provider("batch_gather = '20ms'");
    rig.mock.script(|request| work(request, 1).output_tokens(if request.prompt() == "task 1" { 4000 } else { 10 }));
    assert_eq!(rig.run("--concurrency 1", 0).len(), 12);
    assert_each_paid_once(&rig);
}

#[test]
fn a_task_that_finds_no_slot_after_its_outcome_goes_on_later() {
    let mut rig = in_batches(Dialect::Chat, 3);
    rig.shell_tool("slow", "", "sleep 0.4; echo 1");
    rig.mock.script(|request| if request.turn() == 0 { Reply::call("slow", json!({})) } else { Reply::say("done") });
    assert!(rig.run("--concurrency 1", 0).iter().all(|row| row["tool_calls"] == 1));
    assert_each_paid_once(&rig);
}

#[test]
fn a_tasks_own_budget_gets_its_reservation_back_over_a_park() {
    let mut rig = in_batches(Dialect::Chat, 1);
    rig.agent("max_output_tokens = 1000\nbudget_usd = 0.14").provider("batch_gather = '1ms'");
    rig.mock.script(|request| work(request, 4).output_tokens(10));
    assert_eq!(rig.completes()["turns"], 5);
    assert!(rig.mock.requests().iter().all(|request| request.max_output == 1000));
}

#[test]
fn a_request_that_keeps_failing_counts_its_attempts_over_parks() {
    let mut rig = in_batches(Dialect::Chat, 40);
    rig.provider("batch_gather = '1ms'\nmax_retries = 1");
    rig.mock.script(|request| match request.prompt() {
        "task 1" => Reply::error(500, "api_error", "never"),
        _ => work(request, 8),
    });
    assert_contains(&rig.run("", 1)[0]["error"], "never (tried ");
}

#[test]
fn spans_have_the_cost_of_batched_replies() {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.env("OTEL_EXPORTER_OTLP_ENDPOINT", "$URL").provider("batch_gather = '20ms'");
    rig.mock.script(|request| work(request, 1));
    rig.run("", 0);
    let spans = rig.mock.spans();
    let chats: Vec<_> = spans.iter().filter(|span| span.name.starts_with("chat")).collect();
    assert_eq!(chats.len(), 4);
    assert_dollars(chats.iter().map(|span| span.attributes["regie.cost_usd"].as_f64().unwrap()).sum(), bill(&rig));
}
