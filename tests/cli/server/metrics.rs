//! The Prometheus metrics.

use super::task;
use crate::support::*;

/// The value of one series, which is named with its labels and without the prefix.
#[track_caller]
fn metric(client: &Client, series: &str) -> f64 {
    let text = client.get("/metrics").text();
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("regie_{series} ")));
    value.unwrap_or_else(|| panic!("{series} is missing from:\n{text}")).parse().unwrap()
}

#[test]
fn counters_agree_with_what_the_provider_and_the_tool_saw() {
    let rig = Rig::new().with_work();
    rig.mock.script(|request| match request.prompt() {
        "cut" => Reply::say("Well,").stop(Stop::Length).output_tokens(10),
        _ => work(request, 1).output_tokens(10),
    });
    let server = rig.serve("");
    for id in ["one", "two", "cut"] {
        server.run(task(id));
    }
    wait_until("an idle server", || metric(&server, "open_tasks") + metric(&server, "requests_in_flight") == 0.0);
    let input_tokens: u64 = rig.mock.requests().iter().map(|request| request.input_tokens()).sum();
    let expected = [
        (r#"tasks_total{agent="main",outcome="completed"}"#, 2),
        (r#"tasks_total{agent="main",outcome="truncated"}"#, 1),
        (r#"requests_total{model="mock/small",outcome="replied"}"#, 5),
        (r#"tokens_total{model="mock/small",kind="input"}"#, input_tokens),
        (r#"tokens_total{model="mock/small",kind="output"}"#, 50),
        (r#"tool_calls_total{tool="work",outcome="success"}"#, 2),
        ("task_duration_seconds_count", 3),
    ];
    for (series, count) in expected {
        assert_eq!(metric(&server, series), count as f64, "{series}");
    }
    assert_dollars(metric(&server, "spent_usd"), rig.mock.bill());
}

#[test]
fn gauges_tell_live_queued_and_parked_tasks_apart() {
    let mut rig = Rig::new();
    let gate = Gate::closed();
    let held = Reply::say("done").behind(&gate);
    rig.http_tool("work", "approval = true", Answer::echo).mock.script(move |request| match request.prompt() {
        "parked" => work(request, 1),
        _ => held.clone(),
    });
    let server = rig.serve("--concurrency 1");
    let gauges =
        || ["open_tasks", "live_tasks", "parked_tasks", "requests_in_flight"].map(|name| metric(&server, name));
    for id in ["parked", "live", "queued"] {
        server.submit(task(id));
    }
    wait_until("one task of each kind", || gauges() == [3.0, 1.0, 1.0, 1.0]);
    gate.open();
    server.approve("parked");
    wait_until("an idle server", || gauges() == [0.0; 4]);
    assert_eq!(server.ids("state=completed").len(), 3);
}

#[test]
fn gauges_keep_the_money_apart_until_doubt_is_written_off() {
    let rig = Rig::new();
    rig.mock.script(at_first(Reply::never()));
    let money = |server: &Client| ["billed_usd", "in_doubt_usd", "reserved_usd"].map(|name| metric(server, name) > 0.0);
    let server = rig.serve("");
    server.submit(task("one"));
    wait_until("the request", || rig.mock.billed() == 1);
    assert_eq!(money(&server), [false, false, true]);

    server.kill();
    let server = rig.serve("");
    server.result("one");
    wait_until("a bill, and doubt", || money(&server) == [true, true, false]);

    server.kill();
    assert_eq!(money(&rig.serve("--write-off")), [true, false, false]);
}
