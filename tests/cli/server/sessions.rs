//! Conversations that callers continue by name.

use super::message;
use crate::support::*;

/// Answers each message by its text. The answer to "one" waits at the gate.
fn with_first_reply_behind(gate: &Gate) -> Rig {
    let rig = Rig::new();
    let gate = gate.clone();
    rig.mock.script(move |request| {
        let reply = Reply::say(format!("heard {}", request.latest()));
        if request.latest() == "one" { reply.behind(&gate) } else { reply }
    });
    rig
}

fn sessions(client: &Client) -> Vec<Value> {
    serde_json::from_value(client.get("/v1/sessions").json(200)["sessions"].take()).unwrap()
}

#[test]
fn a_sessions_tasks_run_in_order_and_hold_up_no_other_session() {
    let gate = Gate::closed();
    let rig = with_first_reply_behind(&gate);
    let server = rig.serve("");
    for id in ["one", "two", "three"] {
        server.submit(message("trip", id));
    }
    assert_eq!(server.run(message("other", "aside")).output(), "heard aside");
    assert_eq!(server.ids("state=open"), ["one", "two", "three"]);

    gate.open();
    server.result("three");
    assert_eq!(rig.mock.last_request().transcript(), "one\nheard one\ntwo\nheard two\nthree");
    assert_eq!(server.ids("session=trip"), ["one", "two", "three"]);

    let listed = sessions(&server);
    let trip = listed.iter().find(|session| session["name"] == "trip").unwrap();
    assert_eq!((listed.len(), &trip["tasks"]), (2, &json!(3)));
    assert_dollars(trip["cost_usd"].as_f64().unwrap(), rig.mock.bill_for("one"));
}

#[test]
fn an_erased_session_is_forgotten_but_for_its_cost() {
    let gate = Gate::closed();
    let rig = with_first_reply_behind(&gate);
    let server = rig.serve("");
    server.submit(message("trip", "one"));
    assert_contains(server.delete("/v1/sessions/trip").error(409), "open");

    gate.open();
    server.result("one");
    assert_eq!(server.delete("/v1/sessions/trip").status, 204);
    assert_eq!(sessions(&server).len(), 0);
    server.get("/v1/tasks/one").error(404);
    server.delete("/v1/sessions/trip").error(404);

    server.run(message("trip", "anew"));
    assert_eq!(rig.mock.last_request().transcript(), "anew");
    assert_dollars(rig.json(&format!("report {STORE}"))["cost_usd"].as_f64().unwrap(), rig.mock.bill());
    assert_contains(rig.regie(&format!("report {STORE}")).exits(0).stdout, "erased sessions");
}

#[test]
fn a_message_that_is_cancelled_before_it_ran_is_left_out_also_after_a_restart() {
    let gate = Gate::closed();
    let rig = with_first_reply_behind(&gate);
    let server = rig.serve("");
    for id in ["one", "two", "three"] {
        server.submit(message("trip", id));
    }
    server.post("/v1/tasks/two/cancel", json!({})).json(200);
    gate.open();
    server.result("three");
    assert_eq!(rig.mock.last_request().transcript(), "one\nheard one\nthree");

    server.kill();
    rig.serve("").run(message("trip", "four"));
    assert_eq!(rig.mock.last_request().transcript(), "one\nheard one\nthree\nheard three\nfour");
}

#[test]
fn the_user_and_the_model_are_told_that_a_cancelled_call_may_have_run() {
    each(["refund", "aide"], |first_call| {
        let mut rig = Rig::new();
        rig.http_tool("refund", "", |_| Answer::never()).agent("subagents = ['aide']");
        rig.job("agents.aide = { model = 'mock/small', tools = ['refund'] }");
        rig.mock.script(move |request| match request.latest() {
            "claim" if first_call == "aide" => Reply::call("aide", json!({"prompt": "pay"})),
            "claim" | "pay" => Reply::call("refund", json!({"order": 7})),
            _ => Reply::say("done"),
        });
        let server = rig.serve("");
        server.submit(message("trip", "claim"));
        wait_until("the call", || rig.mock.hits("refund").len() == 1);
        let cancelled = server.post("/v1/tasks/claim/cancel", json!({})).json(200);
        assert_contains(&cancelled["error"]["message"], "`refund` was running, and its outcome is unknown");
        let key = rig.mock.hits("refund")[0].header("idempotency-key").to_owned();
        let call = json!({"tool": "refund", "arguments": {"order": 7}, "idempotency_key": key});
        assert_eq!(server.task("claim")["unknown_outcomes"], json!([call]));

        server.run(message("trip", "next"));
        assert_contains(rig.mock.last_request().transcript(), "its outcome is unknown");
    });
}

/// A server whose task `book` waits with the first of two questions.
fn asking(rig: &mut Rig) -> Server {
    let ask = |question| Reply::call("ask_user", json!({"question": question}));
    rig.agent("ask_user = true").job("agents.other.model = 'mock/small'");
    rig.mock.script(in_turn([ask("Where to?"), ask("When?")]));
    let server = rig.serve("");
    server.submit(message("trip", "book"));
    server.approval_path("book");
    server
}

#[test]
fn an_answer_with_more_than_text_is_refused() {
    let mut rig = Rig::new();
    let server = asking(&mut rig);
    let image = "data:image/gif;base64,R0lGODlhAQABAAAAADs=";
    let with_image = json!({"session": "trip", "input": "Here.", "attachments": [image]});
    assert_contains(server.post("/v1/tasks", with_image).error(409), "attachments");
    let to_other = json!({"session": "trip", "input": "Here.", "agent": "other"});
    assert_contains(server.post("/v1/tasks", to_other).error(409), "another agent");
    assert_eq!(server.approvals()[0]["question"], "Where to?");
}

#[test]
fn an_answer_with_an_id_is_safe_to_repeat_even_after_its_session_is_erased() {
    let mut rig = Rig::new();
    let server = asking(&mut rig);
    server.submit(message("trip", "Oslo"));
    wait_until("the second question", || server.approvals().iter().any(|call| call["question"] == "When?"));
    server.kill();

    let server = rig.serve("");
    assert_eq!(server.post("/v1/tasks", message("trip", "Oslo")).json(202)["id"], "book");
    let changed = json!({"id": "Oslo", "session": "trip", "input": "Rome"});
    assert_eq!(server.post("/v1/tasks", changed).json(202)["input_differs"], true);
    assert_eq!(server.approvals()[0]["question"], "When?");
    assert_eq!(server.run(message("trip", "Sunday")).id(), "book");
    assert_eq!(server.run(message("trip", "Sunday")).id(), "book");
    assert_eq!(server.ids(""), ["book"]);

    assert_eq!(server.delete("/v1/sessions/trip").status, 204);
    server.post("/v1/tasks", message("trip", "Oslo")).error(410);
    assert_eq!(server.post("/v1/tasks", message("other", "Oslo")).json(202)["id"], "Oslo");
}
