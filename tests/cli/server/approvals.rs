//! Calls and questions that are decided over HTTP.

use super::{ADMIN, ANN, BOB, task, with_users};
use crate::support::*;

fn add_refund(rig: &mut Rig) {
    rig.http_tool("refund", "approval = true\npreview = 'Refunds order {{ order }}'", Answer::echo);
    rig.mock.script(in_turn([Reply::call("refund", json!({"order": 7}))]));
}

#[test]
fn a_call_waits_until_it_is_approved_and_is_decided_once() {
    let mut rig = Rig::new();
    add_refund(&mut rig);
    let server = rig.serve("");
    server.submit(task("claim"));
    let path = server.approval_path("claim");
    let [call] = server.approvals().try_into().unwrap();
    assert_eq!(
        json!([call["tool"], call["arguments"], call["preview"]]),
        json!(["refund", {"order": 7}, "Refunds order 7"])
    );
    assert_eq!(server.task("claim")["status"], "waiting");
    assert_eq!(server.ids("state=waiting"), ["claim"]);
    assert_eq!(rig.mock.hits("refund").len(), 0);

    server.approve("claim");
    server.post(&path, json!({"decision": "deny"})).error(404);
    assert_eq!(server.result("claim").output(), "done");
    assert_eq!(rig.outcomes(), [Ok(json!({"order": 7}))]);
    assert_eq!((rig.mock.hits("refund").len(), server.approvals().len()), (1, 0));
}

#[test]
fn a_denied_call_does_not_run_and_the_model_is_told_why() {
    let mut rig = Rig::new();
    add_refund(&mut rig);
    let server = rig.serve("");
    server.submit(task("claim"));
    let denial = json!({"decision": "deny", "text": "Already refunded."});
    assert_eq!(server.post(&server.approval_path("claim"), denial).status, 204);
    server.result("claim");
    let [outcome] = rig.outcomes();
    assert_contains(outcome.unwrap_err(), "Already refunded.");
    assert_eq!(rig.mock.hits("refund").len(), 0);
}

#[test]
fn a_cancelled_task_takes_its_waiting_call_with_it() {
    let mut rig = Rig::new();
    add_refund(&mut rig);
    let server = rig.serve("");
    server.submit(task("claim"));
    let path = server.approval_path("claim");
    assert_eq!(Row::from(server.post("/v1/tasks/claim/cancel", json!({})).json(200)).kind(), "cancelled");
    server.post(&path, json!({"decision": "approve"})).error(404);
    assert_eq!((rig.mock.hits("refund").len(), server.approvals().len()), (0, 0));
}

#[test]
fn approving_needs_the_right_and_sight_of_the_task() {
    let mut rig = with_users();
    add_refund(rig.job("users.bob.approve = true"));
    let server = rig.serve("");
    let ann = server.with_token(ANN);
    let bob = server.with_token(BOB);
    ann.submit(task("claim"));
    let path = ann.approval_path("claim");
    ann.post(&path, json!({"decision": "approve"})).error(403);
    bob.post(&path, json!({"decision": "approve"})).error(404);
    assert_eq!((bob.approvals().len(), rig.mock.hits("refund").len()), (0, 0));

    server.with_token(ADMIN).approve("ann/claim");
    ann.result("claim");
    assert_eq!(rig.mock.hits("refund").len(), 1);
}

#[test]
fn a_user_answers_their_own_question_without_any_right() {
    let mut rig = with_users();
    rig.agent("ask_user = true").mock.script(in_turn([Reply::call("ask_user", json!({"question": "Which floor?"}))]));
    let server = rig.serve("");
    let ann = server.with_token(ANN);
    ann.submit(task("visit"));
    let path = ann.approval_path("visit");
    assert_eq!(ann.approvals()[0]["question"], "Which floor?");
    ann.post(&path, json!({"decision": "approve"})).error(400);
    assert_eq!(ann.post(&path, json!({"decision": "answer", "text": "The third one"})).status, 204);
    ann.result("visit");
    let [answer] = rig.outcomes();
    assert_contains(answer.unwrap(), "The third one");
}

#[test]
fn an_approved_call_runs_before_its_slow_sibling_ends() {
    let mut rig = Rig::new();
    let gate = Gate::closed();
    let slow = Answer::json("at last").behind(&gate);
    rig.http_tool("pay", "approval = true", Answer::echo).http_tool("slow", "timeout = '1h'", move |_| slow.clone());
    rig.mock.script(in_turn([Reply::call("pay", "{}").and_call("slow", "{}")]));
    let server = rig.serve("");
    server.submit(task("both"));
    wait_until("the slow call", || rig.mock.hits("slow").len() == 1);
    server.approve("both");
    wait_until("the approved call", || rig.mock.hits("pay").len() == 1);

    gate.open();
    server.result("both");
    assert_eq!(rig.outcomes(), [Ok(json!({})), Ok(json!("at last"))]);
}

#[test]
fn an_approval_with_a_condition_is_refused() {
    let mut rig = Rig::new();
    add_refund(&mut rig);
    let server = rig.serve("");
    server.submit(task("claim"));
    let conditional = json!({"decision": "approve", "text": "Only half of it."});
    assert_contains(server.post(&server.approval_path("claim"), conditional).error(400), "no `text`");
    assert_eq!(server.approvals().len(), 1);
}

#[test]
fn every_waiting_call_can_be_reached_by_those_who_may_see_it() {
    let mut rig = with_users();
    rig.http_tool("refund", "approval = true", Answer::echo).agent("max_output_tokens = 20000");
    rig.mock.script(|request| {
        let add =
            |reply: Reply, number| reply.and_call("refund", json!({"order": format!("{}-{number}", request.prompt())}));
        (0..220).fold(Reply::default(), add)
    });
    let server = rig.serve("");
    let [ann, bob, admin] = [ANN, BOB, ADMIN].map(|token| server.with_token(token));
    let page = |user: &Client, query: &str| user.get(&format!("/v1/approvals?{query}")).json(200);
    let length = |page: &Value| page["approvals"].as_array().unwrap().len();
    for id in ["a", "b", "c", "d", "e"] {
        ann.submit(task(id));
    }
    wait_until("Ann's calls", || page(&ann, "limit=1")["waiting"] == 1100);
    bob.submit(task("late"));
    wait_until("Bob's calls", || page(&admin, "limit=1")["waiting"] == 1320);

    for (user, rest) in [(&ann, 100), (&admin, 320)] {
        let first = page(user, "");
        let second = page(user, &format!("after={}", first["next"]));
        assert_eq!((length(&first), length(&second), &second["next"]), (1000, rest, &Value::Null));
        assert_eq!(page(user, "offset=1000"), second);
    }
    assert_eq!(length(&page(&bob, "")), 220);
    assert_eq!(page(&admin, "q=LATE-219")["approvals"][0]["task"], "bob/late");
    assert_eq!(length(&page(&ann, "q=late")), 0);
    assert_eq!(rig.json(&format!("approvals {STORE}")).as_array().unwrap().len(), 1320);
}
