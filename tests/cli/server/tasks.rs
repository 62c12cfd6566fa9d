//! Submitting, reading, listing and cancelling tasks.

use super::task;
use crate::support::*;

#[test]
fn a_caller_can_wait_for_the_result() {
    let rig = Rig::new().with_work();
    rig.mock.script(|request| work(request, 1));
    let server = rig.serve("");
    let row = server.run(json!({"input": "the picnic"}));
    assert_eq!(row.output(), "finished the picnic");
    assert_eq!(json!([row["agent"], row["turns"], row["tool_calls"]]), json!(["main", 2, 1]));
    row.assert_costs(rig.mock.bill());
    assert_eq!(server.task(row.id()), row);
}

#[test]
fn an_accepted_task_has_no_result_until_it_ends() {
    let rig = Rig::new();
    let gate = Gate::closed();
    rig.mock.script(in_turn([Reply::say("at last").behind(&gate)]));
    let server = rig.serve("");
    let accepted = server.post("/v1/tasks", task("slow")).json(202);
    assert_eq!(json!([accepted["status"], accepted["output"], accepted["cost_usd"]]), json!(["running", null, null]));
    gate.open();
    assert_eq!(server.result("slow").output(), "at last");
}

#[test]
fn a_task_names_its_agent_and_fills_its_template() {
    let mut rig = Rig::new();
    rig.job("agents.guide = { model = 'mock/small', prompt = 'Show me {{ city }}.' }");
    let server = rig.serve("");
    assert_eq!(server.run(json!({"agent": "guide", "input": {"city": "Bonn"}}))["agent"], "guide");
    assert_eq!(rig.mock.last_request().prompt(), "Show me Bonn.");
    assert_contains(server.post("/v1/tasks", json!({"agent": "guide", "input": {"town": "Bonn"}})).error(400), "city");
}

#[test]
fn the_same_id_runs_once_with_its_first_input() {
    let rig = Rig::new();
    let gate = Gate::closed();
    rig.mock.script(in_turn([Reply::say("done").behind(&gate)]));
    let server = rig.serve("");
    server.post("/v1/tasks", json!({"id": "order", "input": "first"})).json(202);
    server.post("/v1/tasks", json!({"id": "order", "input": "while it runs"})).json(202);
    gate.open();
    let row = server.result("order");
    assert_eq!(row.prompt(), "first");
    let mut marked = (*row).clone();
    marked["input_differs"] = true.into();
    assert_eq!(*server.run(json!({"id": "order", "input": "once it has ended"})), marked);

    server.kill();
    assert_eq!(*rig.serve("").run(json!({"id": "order", "input": "after a restart"})), marked);
    assert_eq!(rig.mock.requests().len(), 1);
}

#[test]
fn tasks_are_listed_oldest_first_by_filter_and_by_page() {
    let rig = Rig::new();
    rig.mock.script(|request| match request.prompt() {
        "cut" => Reply::say("Well,").stop(Stop::Length),
        "hangs" => Reply::never(),
        "pear" => Reply::say("ripe"),
        _ => Reply::say("done"),
    });
    let server = rig.serve("");
    for id in ["pear", "cut", "apple"] {
        server.run(task(id));
    }
    server.submit(task("hangs"));

    assert_eq!(server.ids(""), ["pear", "cut", "apple", "hangs"]);
    assert_eq!(server.ids("state=completed"), ["pear", "apple"]);
    assert_eq!(server.ids("state=failed"), ["cut"]);
    assert_eq!(server.ids("state=truncated"), ["cut"]);
    assert_eq!(server.ids("state=open"), ["hangs"]);
    assert_eq!(server.ids("q=ripe"), ["pear"]);

    assert_eq!(server.ids("limit=2"), ["pear", "cut"]);
    let first_page = server.get("/v1/tasks?limit=2").json(200);
    let rest = format!("limit=2&after={}", first_page["next"]);
    assert_eq!(server.ids(&rest), ["apple", "hangs"]);
    assert_eq!(server.get(&format!("/v1/tasks?{rest}")).json(200)["next"], Value::Null);
}

#[test]
fn cancelling_ends_an_open_task_and_leaves_an_ended_one() {
    let mut rig = Rig::new();
    rig.job("job.concurrency = 1");
    rig.mock.script(|request| if request.prompt() == "hangs" { Reply::never() } else { Reply::say("done") });
    let server = rig.serve("");
    let cancel = |id: &str| Row::from(server.post(&format!("/v1/tasks/{id}/cancel"), json!({})).json(200));
    server.submit(task("hangs"));
    wait_until("the request", || rig.mock.billed() == 1);
    server.submit(task("queued"));

    assert_eq!(cancel("queued").kind(), "cancelled");
    let cancelled = cancel("hangs");
    assert_eq!(cancelled.kind(), "cancelled");
    cancelled.assert_covers(rig.mock.bill());

    // It runs only if the task slot was given back.
    server.run(task("next"));
    assert_eq!(cancel("next").output(), "done");
    assert!(rig.mock.requests_where(|request| request.prompt() == "queued").is_empty());
}

#[test]
fn a_full_queue_turns_new_tasks_away_until_there_is_room() {
    let rig = Rig::new();
    let gate = Gate::closed();
    rig.mock.script(in_turn([Reply::say("done").behind(&gate)]));
    let server = rig.serve("--concurrency 1 --max-queue 1");
    server.submit(task("runs"));
    server.submit(task("queued"));

    let refused = server.post("/v1/tasks", task("extra"));
    assert!(refused.header("retry-after").parse::<u32>().unwrap() >= 1);
    assert_contains(refused.error(429), "queue");
    server.get("/v1/tasks/extra").error(404);
    // Repeating an open task takes no room.
    server.post("/v1/tasks", task("queued")).json(202);

    gate.open();
    server.result("queued");
    assert_eq!(server.run(task("extra")).output(), "done");
}

#[test]
fn a_bad_request_is_explained_and_starts_nothing() {
    let rig = Rig::new();
    let server = rig.serve("");
    let cases = [
        (json!({"input": 7}), 400, "input"),
        (json!({"input": "hello", "id": ""}), 400, "id"),
        (json!({"input": "hello", "session": "s".repeat(201)}), 400, "session"),
        (json!({"input": "hello", "agent": "nobody"}), 404, "nobody"),
        (json!({"input": "hello", "colour": "red"}), 422, "colour"),
        (json!({}), 422, "input"),
    ];
    for (body, status, word) in cases {
        assert_contains(server.post("/v1/tasks", body).error(status), word);
    }
    assert_contains(server.get("/v1/tasks?colour=red").error(400), "colour");
    assert_contains(server.get("/v1/tasks?state=asleep").error(400), "state");
    assert_contains(server.get("/v1/tasks/missing").error(404), "missing");
    assert_eq!((server.ids("").len(), rig.mock.requests().len()), (0, 0));
}

#[test]
fn the_model_is_told_that_a_failed_sub_agent_may_have_had_an_effect() {
    let mut rig = Rig::new();
    rig.http_tool("refund", "", Answer::echo).agent("subagents = ['aide']");
    rig.job("agents.aide = { model = 'mock/small', tools = ['refund'] }");
    rig.mock.script(|request| match (request.prompt(), request.turn()) {
        ("claim", 0) => Reply::call("aide", json!({"prompt": "pay"})),
        ("pay", 0) => Reply::call("refund", "{}"),
        ("pay", _) => Reply::say("No.").stop(Stop::Refusal),
        _ => Reply::say("done"),
    });
    rig.serve("").run(json!({"input": "claim"}));
    let [outcome] = rig.outcomes();
    assert_contains(outcome.unwrap_err(), "may have taken effect");
}

#[test]
fn an_id_that_is_repeated_in_another_session_says_that_it_differs() {
    let rig = Rig::new();
    let server = rig.serve("");
    let send = |session| server.run(json!({"id": "a", "input": "Hello.", "session": session}));
    send("one");
    assert!(send("one").get("input_differs").is_none());
    assert_eq!(send("two")["input_differs"], true);
}
