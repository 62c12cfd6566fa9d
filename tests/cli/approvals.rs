//! Calls and questions that wait for a person.

use crate::support::*;

fn with_delete() -> Rig {
    let mut rig = Rig::new();
    rig.http_tool("delete", "approval = true\npreview = 'Removes {{ file }} for good'", Answer::echo);
    rig
}

fn delete(file: &str) -> Reply {
    Reply::call("delete", json!({"file": file}))
}

fn waiting(rig: &Rig) -> Vec<Value> {
    serde_json::from_value(rig.json(&format!("approvals {STORE}"))).unwrap()
}

/// Runs `regie VERB STORE ID REST` on a waiting call.
fn decide(rig: &Rig, verb: &str, call: &Value, rest: &str) {
    rig.regie(&format!("{verb} {STORE} {} {rest}", call["id"])).exits(0);
}

#[test]
fn each_call_is_shown_and_decided_by_itself() {
    let rig = with_delete();
    rig.mock.script(in_turn([delete("a.tmp").and_call("delete", json!({"file": "thesis.tex"}))]));
    assert_eq!((rig.run("", 3).len(), rig.mock.hits("delete").len()), (0, 0));

    let mut calls = waiting(&rig);
    calls.sort_by_key(|call| call["arguments"].to_string());
    let shown = ["task", "tool", "arguments", "preview"].map(|key| &calls[0][key]);
    assert_eq!(json!(shown), json!(["1", "delete", {"file": "a.tmp"}, "Removes a.tmp for good"]));
    decide(&rig, "approve", &calls[0], "");
    decide(&rig, "deny", &calls[1], "--reason 'I still need that'");

    rig.completes();
    let [approved, denied] = rig.outcomes();
    assert_eq!(approved, Ok(json!({"file": "a.tmp"})));
    assert_contains(denied.unwrap_err(), "I still need that");
    assert_eq!((rig.mock.hits("delete").len(), rig.mock.billed(), waiting(&rig).len()), (1, 2, 0));
}

#[test]
fn an_approval_covers_no_twin_in_another_task_or_turn() {
    let mut rig = with_delete();
    rig.tasks(2).mock.script(|_| delete("a.tmp").set("id", "always-the-same"));
    rig.run("", 3);
    decide(&rig, "approve", &waiting(&rig)[0], "");
    rig.run("", 3);
    assert_eq!((rig.mock.hits("delete").len(), waiting(&rig).len()), (1, 2));
}

#[test]
fn a_parked_task_frees_its_place_and_a_live_run_picks_up_the_decision() {
    let (mut rig, gate) = (with_delete(), Gate::closed());
    let held = Reply::say("done").behind(&gate);
    rig.prompts(["parks", "passes", "lingers"]).job("job.concurrency = 1");
    rig.mock.script(move |request| match (request.prompt(), request.turn()) {
        ("parks", 0) => delete("a.tmp"),
        ("lingers", _) => held.clone(),
        _ => Reply::say("done"),
    });
    rig.run("--limit 2", 3);
    assert_eq!(rig.rows().iter().map(Row::prompt).collect::<Vec<_>>(), ["passes"]);

    let run = rig.start("--concurrency 2").until("the third task", || rig.mock.bill_for("lingers") > 0.0);
    decide(&rig, "approve", &waiting(&rig)[0], "");
    let run = run.until("the approved call", || rig.mock.hits("delete").len() == 1);
    gate.open();
    run.exits(0);
    assert_eq!(rig.rows().len(), 3);
}

#[test]
fn nobody_is_asked_about_invalid_arguments() {
    let mut rig = with_delete();
    rig.job("tools.delete.input_schema.required = ['file']").mock.script(in_turn([Reply::call("delete", "{}")]));
    rig.completes();
    assert!(matches!(rig.outcomes(), [Err(_)]));
}

#[test]
fn deciding_a_call_that_does_not_wait_is_an_error() {
    let rig = with_delete();
    rig.mock.script(in_turn([delete("a.tmp")]));
    rig.run("", 3);
    assert_ne!(rig.regie(&format!("approve {STORE} 987654")).finish().code, Some(0));
    assert_eq!(waiting(&rig).len(), 1);
}

#[test]
fn a_job_with_no_way_to_ask_is_refused() {
    let rig = with_delete();
    assert_contains(rig.start("--no-store").exits(2).stderr, "approval");
    assert_eq!(rig.mock.requests().len(), 0);
}

#[test]
fn a_question_parks_its_task_until_it_is_answered() {
    let mut rig = Rig::new();
    rig.agent("ask_user = true").mock.script(in_turn([Reply::call("ask_user", json!({"question": "Which floor?"}))]));
    rig.run("", 3);
    let [question] = waiting(&rig).try_into().unwrap();
    assert_eq!(question["tool"], "ask_user");
    assert_contains(&question["arguments"], "Which floor?");
    decide(&rig, "answer", &question, "'The third one'");
    rig.completes();
    let [answer] = rig.outcomes();
    assert_contains(answer.unwrap(), "The third one");
}
