//! Tokens, and what each user may see and do.

use super::{ADMIN, ANN, BOB, message, task, with_users};
use crate::support::*;

#[test]
fn only_the_health_route_answers_without_a_valid_token() {
    let rig = with_users();
    let server = rig.serve("");
    for stranger in [Client::clone(&server), server.with_token("token-of-nobody-0123456789")] {
        for path in ["/v1/tasks", "/v1/sessions", "/v1/approvals", "/v1/overview", "/v1/models", "/metrics"] {
            stranger.get(path).error(401);
        }
        stranger.post("/v1/tasks", task("hello")).error(401);
        assert_eq!(stranger.get("/healthz").status, 200);
    }
    assert_eq!(rig.mock.requests().len(), 0);
}

#[test]
fn a_user_cannot_reach_anothers_task() {
    let rig = with_users();
    rig.mock.script(|_| Reply::never());
    let server = rig.serve("");
    let ann = server.with_token(ANN);
    let bob = server.with_token(BOB);
    ann.submit(message("diary", "private"));

    for id in ["private", "ann%2Fprivate"] {
        for route in ["", "/steps", "/events"] {
            bob.get(&format!("/v1/tasks/{id}{route}")).error(404);
        }
        bob.post(&format!("/v1/tasks/{id}/cancel"), json!({})).error(404);
    }
    bob.delete("/v1/sessions/diary").error(404);
    assert_eq!(bob.ids("").len(), 0);
    assert_eq!(bob.get("/v1/sessions").json(200)["sessions"], json!([]));
    assert_eq!(ann.task("private")["status"], "running");
}

#[test]
fn users_may_use_the_same_names_and_an_admin_sees_them_all() {
    let rig = with_users();
    rig.mock.script(|request| Reply::say(request.transcript()));
    let server = rig.serve("");
    for (token, input) in [(ANN, "I am Ann."), (BOB, "I am Bob.")] {
        let user = server.with_token(token);
        assert_eq!(user.run(json!({"id": "intro", "session": "chat", "input": input})).output(), input);
        assert_eq!(user.ids(""), ["intro"]);
    }
    let admin = server.with_token(ADMIN);
    assert_eq!(admin.ids(""), ["ann/intro", "bob/intro"]);
    assert_eq!(admin.task("bob%2Fintro")["session"], "bob/chat");
}

#[test]
fn the_totals_are_for_an_admin_alone() {
    let rig = with_users();
    let server = rig.serve("");
    let ann = server.with_token(ANN);
    ann.run(task("hello"));
    ann.get("/metrics").error(403);
    assert_eq!(ann.get("/v1/overview").json(200)["report"], Value::Null);

    let admin = server.with_token(ADMIN);
    assert_eq!(admin.get("/metrics").status, 200);
    assert_eq!(admin.get("/v1/overview").json(200)["report"]["completed"], 1);
}

#[test]
fn a_users_rate_holds_back_that_user_alone() {
    let mut rig = with_users();
    let server = rig.job("users.ann.rate = '1/h'").serve("");
    let ann = server.with_token(ANN);
    ann.run(task("first"));
    let refused = ann.post("/v1/tasks", task("second"));
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 60);
    assert_contains(refused.error(429), "rate");
    assert_eq!(server.with_token(BOB).run(task("second")).output(), "done");
}

#[test]
fn without_users_a_foreign_host_or_origin_is_refused() {
    let rig = Rig::new();
    let server = rig.serve("");
    for (header, value) in [("host", "elsewhere.test"), ("origin", "http://elsewhere.test")] {
        server.with_header(header, value).post("/v1/tasks", task("hello")).error(403);
    }
    assert_eq!(server.ids("").len(), 0);
}
