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

fn session_names(client: &Client) -> Vec<String> {
    let listed = client.get("/v1/sessions").json(200);
    let names = listed["sessions"].as_array().unwrap().iter().map(|session| session["name"].as_str().unwrap().into());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[test]
fn a_name_means_one_thing_to_an_admin() {
    let mut rig = with_users();
    rig.job("users.bob.admin = true").mock.script(|request| Reply::say(request.latest()));
    let server = rig.serve("");
    let [ann, bob, admin] = [ANN, BOB, ADMIN].map(|token| server.with_token(token));
    let say = |user: &Client, name, input| user.run(json!({"id": name, "session": name, "input": input}));
    say(&ann, "trip", "Ann's");
    say(&bob, "trip", "Bob's");
    say(&admin, "trip", "mine");
    assert_eq!(say(&admin, "ann/trip", "also mine").id(), "admin/ann/trip");

    let names = ["ann/trip", "bob/trip", "trip", "admin/ann/trip"];
    assert_eq!(admin.ids(""), names);
    for (name, output) in names.into_iter().zip(["Ann's", "Bob's", "mine", "also mine"]) {
        let task = admin.task(&name.replace('/', "%2F"));
        assert_eq!(json!([task["id"], task["session"], task["output"]]), json!([name, name, output]));
    }

    // Erasing twice must not reach the other admin's session of that name.
    assert_eq!(admin.delete("/v1/sessions/trip").status, 204);
    admin.delete("/v1/sessions/trip").error(404);
    admin.post("/v1/tasks/trip/cancel", json!({})).error(404);
    assert_eq!(admin.delete("/v1/sessions/ann%2Ftrip").status, 204);
    assert_eq!(session_names(&ann).len(), 0);
    assert_eq!(session_names(&admin), ["admin/ann/trip", "bob/trip"]);
    assert_eq!(admin.delete("/v1/sessions/bob%2Ftrip").status, 204);
    assert_eq!(session_names(&bob), ["admin/ann/trip"]);
}

#[test]
fn a_new_user_does_not_inherit_what_was_named_like_theirs() {
    let mut rig = with_users();
    rig.http_tool("pay", "approval = true", Answer::echo).mock.script(in_turn([Reply::call("pay", "{}")]));
    let server = rig.serve("");
    server.with_token(ADMIN).submit(message("cat/diary", "cat/secret"));
    let approval = server.with_token(ADMIN).approval_path("cat/secret");
    server.kill();

    let token = "token-of-cat-0123456789";
    let server = rig.env("CAT_TOKEN", token).job("users.cat = { token_env = 'CAT_TOKEN', approve = true }").serve("");
    let cat = server.with_token(token);
    cat.post("/v1/tasks", message("diary", "hello")).error(409);
    cat.post("/v1/tasks", task("secret")).error(409);
    cat.post("/v1/tasks/secret/cancel", json!({})).error(404);
    cat.post(&approval, json!({"decision": "approve"})).error(404);
    cat.delete("/v1/sessions/diary").error(404);
    assert_eq!(server.with_token(ADMIN).task("cat%2Fsecret")["status"], "waiting");
}
