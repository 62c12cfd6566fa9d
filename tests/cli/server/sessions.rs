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
}
