//! A server is stopped or killed, and the next one goes on with its tasks.

use rustix::process::Signal;

use super::{ANN, BOB, message, task, with_users};
use crate::support::*;

#[test]
fn a_signal_turns_new_tasks_away_and_lets_running_ones_end() {
    each([(Signal::INT, 130), (Signal::TERM, 143)], |(signal, code)| {
        let rig = Rig::new().with_work();
        let gate = Gate::closed();
        rig.mock.script(in_turn([Reply::call("work", "{}").behind(&gate)]));
        let mut server = rig.serve("");
        server.submit(task("running"));
        wait_until("the request", || rig.mock.billed() == 1);
        let events = server.get("/v1/tasks/running/events").events();

        server.process.signal(signal);
        wait_until("the server to say that it stops", || server.get("/healthz").status == 503);
        server.post("/v1/tasks", task("late")).error(503);
        gate.open();
        // It took a call and another request after the signal.
        assert_eq!(Row::from(events.last().unwrap().json()).output(), "done");
        server.process.exits(code);

        let server = rig.serve("");
        assert_eq!(server.ids(""), ["running"]);
        server.task("running").assert_costs(rig.mock.bill());
    });
}

#[test]
fn a_parked_task_is_kept_for_the_next_start_and_its_reader_is_told() {
    let mut rig = Rig::new();
    rig.http_tool("work", "approval = true", Answer::echo).mock.script(|request| work(request, 1));
    let mut server = rig.serve("");
    server.submit(task("parked"));
    let path = server.approval_path("parked");
    let events = server.get("/v1/tasks/parked/events").events();
    server.process.signal(Signal::TERM);
    assert_eq!(events.last().unwrap().name, "error");
    server.process.exits(143);

    let server = rig.serve("");
    assert_eq!(server.approval_path("parked"), path);
    server.approve("parked");
    assert_eq!(server.result("parked").output(), "finished parked");
    assert_eq!((rig.mock.billed(), rig.mock.hits("work").len()), (2, 1));
}

#[test]
fn a_kill_loses_no_accepted_task_and_repeats_no_effect() {
    let mut rig = Rig::new();
    rig.job("job.concurrency = 2");
    rig.http_tool(
        "work",
        "",
        |hit| if hit.arguments["task"] == "calling" { Answer::never() } else { Answer::echo(hit) },
    );
    rig.mock.script(|request| match (request.prompt(), request.turn(), request.attempt) {
        ("asking", 1, 0) => Reply::never(),
        _ => work(request, 1),
    });
    let server = rig.serve("");
    let ended = server.run(task("ended"));
    server.submit(task("asking"));
    server.submit(task("calling"));
    wait_until("a request and a call that hang", || rig.mock.billed() == 5 && rig.mock.hits("work").len() == 3);
    server.submit(task("queued"));
    server.kill();

    let server = rig.serve("");
    for id in ["asking", "calling", "queued"] {
        let row = server.result(id);
        assert_eq!(row.output(), &format!("finished {id}"));
        assert_eq!(row["cost_estimated"], id == "asking");
        row.assert_covers(rig.mock.bill_for(id));
    }
    assert_eq!(server.task("ended"), ended);
    // Two requests and one call for each task, and the request that was lost.
    assert_eq!((rig.mock.billed(), rig.mock.hits("work").len()), (9, 4));
    let after_the_call = rig.mock.requests_where(|request| request.prompt() == "calling").pop().unwrap();
    assert_contains(after_the_call.outcomes().remove(0).unwrap_err(), "unknown");
}

#[test]
fn a_kill_keeps_a_sessions_order_and_its_owner() {
    let rig = with_users();
    rig.mock.script(at_first(Reply::never()));
    let server = rig.serve("");
    for id in ["one", "two", "three"] {
        server.with_token(ANN).submit(message("trip", id));
    }
    wait_until("the request", || rig.mock.billed() == 1);
    server.kill();

    let server = rig.serve("");
    assert_eq!(server.with_token(ANN).result("three").output(), "done");
    assert_eq!(rig.mock.last_request().transcript(), "one\ndone\ntwo\ndone\nthree");
    assert_eq!(server.with_token(BOB).ids("").len(), 0);
}
