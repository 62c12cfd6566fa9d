//! A task's journal as server-sent events.

use super::task;
use crate::support::*;

const EVENTS: &str = "/v1/tasks/watched/events";

/// A job whose task makes one call, which waits at the gate.
fn with_call_behind(gate: &Gate) -> Rig {
    let mut rig = Rig::new();
    let answer = Answer::json("worked").behind(gate);
    rig.http_tool("work", "", move |_| answer.clone()).mock.script(|request| work(request, 1));
    rig
}

fn is_step(event: &Event, kind: &str) -> bool {
    event.name == "step" && event.json()["type"] == kind
}

/// Checks that these are all of the task's steps, once each and in order, and then its result.
#[track_caller]
fn assert_whole(client: &Client, mut events: Vec<Event>) {
    events.retain(|event| event.name != "text");
    let result = events.pop().unwrap();
    assert_eq!(result.name, "result");
    assert_eq!(Row::from(result.json()).output(), "finished watched");
    for (position, event) in events.iter().enumerate() {
        assert_eq!((event.name.as_str(), &event.id), ("step", &position.to_string()));
    }
    let steps: Value = events.iter().map(Event::json).collect();
    assert_eq!(steps, client.get("/v1/tasks/watched/steps").json(200)["steps"]);
}

#[test]
fn a_reader_gets_past_steps_then_new_ones_then_the_result() {
    let gate = Gate::closed();
    let rig = with_call_behind(&gate);
    let server = rig.serve("");
    server.submit(task("watched"));
    wait_until("the call", || rig.mock.hits("work").len() == 1);
    let events = server.get(EVENTS).events();
    gate.open();
    assert_whole(&server, events.collect());
    // The task has ended, so this comes from the store.
    assert_whole(&server, server.get(EVENTS).events().collect());
}

#[test]
fn a_reader_that_left_goes_on_after_its_last_event() {
    let gate = Gate::closed();
    let rig = with_call_behind(&gate);
    let server = rig.serve("");
    server.submit(task("watched"));
    let mut seen: Vec<_> = server.get(EVENTS).events().take_while(|event| !is_step(event, "call_started")).collect();
    seen.retain(|event| event.name == "step");

    let returning = server.with_header("last-event-id", &seen.last().unwrap().id);
    let rest = returning.get(EVENTS).events();
    gate.open();
    let rest: Vec<_> = rest.filter(|event| event.name != "text").collect();
    assert_eq!(returning.get(EVENTS).events().collect::<Vec<_>>(), rest);
    seen.extend(rest);
    assert_whole(&server, seen);

    assert_contains(server.with_header("last-event-id", "latest").get(EVENTS).error(400), "Last-Event-ID");
}

#[test]
fn no_reader_misses_a_step_of_a_task_that_parks() {
    let mut rig = Rig::new();
    let gate = Gate::closed();
    let held = gate.clone();
    rig.http_tool("work", "approval = true", Answer::echo).mock.script(move |request| work(request, 1).behind(&held));
    let server = rig.serve("");
    server.submit(task("watched"));
    let mut early = server.get(EVENTS).events();
    gate.open();
    let mut seen = Vec::new();
    while !seen.last().is_some_and(|event| is_step(event, "asked")) {
        seen.push(early.next().unwrap());
    }
    let late = server.get(EVENTS).events();

    server.approve("watched");
    seen.extend(early);
    assert_whole(&server, seen);
    assert_whole(&server, late.collect());
}

#[test]
fn text_arrives_while_the_reply_is_being_written() {
    let rig = Rig::new();
    // The stream stops before its finish reason, its usage and `[DONE]`.
    let unfinished = Reply::say("Once upon a time").tamper(|frames| frames.truncate(frames.len() - 3));
    rig.mock.script(in_turn([unfinished.then_stall(": waiting\n\n")]));
    let server = rig.serve("");
    server.submit(task("watched"));
    let mut pieces = server.get(EVENTS).events().filter(|event| event.name == "text");
    let mut text = String::new();
    while !text.ends_with("time") {
        text += pieces.next().unwrap().json()["text"].as_str().unwrap();
    }
    assert_eq!(text, "Once upon a time");
    assert_eq!(server.task("watched")["status"], "running");
}
