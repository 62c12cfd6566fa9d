//! The caps of users and of the job.

use std::time::UNIX_EPOCH;

use super::{ANN, BOB, task, with_users};
use crate::support::*;

/// Each reply costs five cents.
fn set_price(rig: &mut Rig) {
    rig.agent("max_output_tokens = 500").mock.script(|_| Reply::say("done").output_tokens(500));
}

#[track_caller]
fn spend_ten_cents(client: &Client) {
    for id in ["first", "second"] {
        assert_eq!(client.run(task(id)).output(), "done");
    }
}

/// A cap of twelve cents covers it, but the last two cents do not cover even its prompt.
fn long_task(id: &str) -> Value {
    json!({"id": id, "input": noise(8000)})
}

/// Users' caps start anew at midnight, which must not fall within a test.
fn avoid_midnight() {
    const DAY: u64 = 24 * 3600;
    wait_until("the next day", || UNIX_EPOCH.elapsed().unwrap().as_secs() % DAY < DAY - 60);
}

#[test]
fn a_users_cap_stops_that_user_alone_and_outlasts_a_restart() {
    avoid_midnight();
    each(["daily_budget_usd", "monthly_budget_usd"], |cap| {
        let mut rig = with_users();
        set_price(rig.job(&format!("users.ann.{cap} = 0.12\nusers.bob.{cap} = 0.12")));
        let server = rig.serve("");
        spend_ten_cents(&server.with_token(ANN));
        assert_eq!(server.with_token(ANN).run(long_task("before")).kind(), "budget");

        server.kill();
        let server = rig.serve("");
        assert_eq!(server.with_token(ANN).run(long_task("after")).kind(), "budget");
        assert_eq!(server.with_token(BOB).run(long_task("after")).output(), "done");
        assert_eq!(rig.mock.requests().len(), 3);
    });
}

#[test]
fn a_users_cap_holds_over_tasks_that_run_at_once() {
    avoid_midnight();
    let mut rig = with_users();
    rig.job("users.ann.daily_budget_usd = 0.3").agent("max_output_tokens = 500");
    let gate = Gate::closed();
    rig.mock.script(in_turn([Reply::say("done").output_tokens(500).behind(&gate)]));
    let server = rig.serve("");
    let ann = server.with_token(ANN);
    for n in 0..12 {
        ann.submit(task(&n.to_string()));
    }
    gate.open();
    wait_until("the end of all tasks", || ann.ids("state=open").is_empty());
    assert!((0.2..=0.3).contains(&rig.mock.bill()), "the bill is ${}", rig.mock.bill());
}

#[test]
fn users_caps_lie_within_the_jobs() {
    let mut rig = with_users();
    set_price(rig.job("job.budget_usd = 0.12\nusers.bob.daily_budget_usd = 100"));
    let server = rig.serve("");
    spend_ten_cents(&server.with_token(ANN));
    assert_eq!(server.with_token(BOB).run(long_task("late")).kind(), "budget");
}

#[test]
fn the_jobs_cap_fails_tasks_for_good_and_leaves_the_server_up() {
    let mut rig = Rig::new();
    set_price(rig.job("job.budget_usd = 0.12"));
    let server = rig.serve("");
    spend_ten_cents(&server);
    assert_eq!(server.run(long_task("unpaid")).kind(), "budget");
    assert_eq!(server.get("/healthz").status, 200);

    server.kill();
    assert_eq!(rig.serve("").run(long_task("restarted")).kind(), "budget");

    let server = rig.serve("--budget 1");
    assert_eq!(server.run(long_task("unpaid")).kind(), "budget");
    assert_eq!(server.run(long_task("paid")).output(), "done");
    assert_eq!(rig.mock.requests().len(), 3);
}

#[test]
fn a_users_cap_is_refused_unless_the_model_has_a_price() {
    let mut rig = with_users();
    rig.job("users.ann.daily_budget_usd = 1").agent("model = 'mock/unlisted'");
    assert_contains(rig.regie("serve job.toml --listen 127.0.0.1:0").exits(2).stderr, "unlisted");
}

#[test]
fn a_cap_that_is_lowered_over_the_api_outlasts_a_kill() {
    let mut rig = Rig::new();
    let set = |server: &Client, usd: f64| server.post("/v1/controls", json!({"budget_usd": usd})).status;
    let server = rig.job("job.budget_usd = 10").serve("");
    assert_eq!(set(&server, 0.001), 204);
    server.kill();

    let server = rig.serve("");
    assert_eq!((server.run(task("unpaid")).kind(), rig.mock.requests().len()), ("budget", 0));
    assert_eq!(set(&server, 10.0), 204);
    server.kill();
    assert_eq!(rig.serve("").run(task("paid")).output(), "done");
}
