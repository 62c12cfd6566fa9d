//! Models that go in circles, take too long or answer in the wrong shape.

use crate::support::*;

const SEATS: &str = "output_schema = { type = 'object', required = ['seats'], properties.seats.type = 'integer' }";

#[test]
fn a_model_that_repeats_itself_is_warned_and_then_stopped() {
    let mut rig = Rig::new();
    rig.http_tool("poll", "", |_| Answer::json("not yet")).agent("stuck_after = 3\nmax_turns = 20");
    // Another spelling of the same arguments is no progress.
    rig.mock.script(|request| Reply::call("poll", [r#"{"a":1,"b":2}"#, r#"{ "b": 2, "a": 1 }"#][request.turn() % 2]));
    assert_eq!(rig.fails().kind(), "stuck");

    let last = rig.mock.last_request();
    assert!((2..8).contains(&last.turn()), "stopped in turn {}", last.turn());
    let envelopes = last.envelopes();
    let was_told = last.items[1..].iter().any(|item| matches!(item, Item::User(_)));
    assert!(was_told || envelopes.first() != envelopes.last(), "there is no warning in {:?}", last.items);
}

#[test]
fn polling_is_fine_while_the_results_change_or_when_it_is_allowed() {
    each([(3, true), (0, false)], |(stuck_after, changes)| {
        let mut rig = Rig::new();
        rig.http_tool("poll", "", move |hit| Answer::json(if changes { hit.earlier } else { 0 }));
        rig.agent(&format!("stuck_after = {stuck_after}\nmax_turns = 20"));
        rig.mock.script(|request| if request.turn() < 9 { Reply::call("poll", "{}") } else { Reply::say("ready") });
        assert_eq!(rig.completes().output(), "ready");
        assert_eq!(rig.mock.hits("poll").len(), 9);
    });
}

#[test]
fn a_task_times_out_whatever_it_is_waiting_for() {
    let mut rig = Rig::new();
    rig.prompts(["model", "tool"]).agent("timeout = '1s'").http_tool("hang", "timeout = '1h'", |_| Answer::never());
    rig.mock.script(|request| if request.prompt() == "tool" { Reply::call("hang", "{}") } else { Reply::never() });
    let rows = rig.run("", 1);
    assert_eq!(rows.iter().map(Row::kind).collect::<Vec<_>>(), ["timeout"; 2]);
    rows.iter().for_each(|row| row.assert_covers(rig.mock.bill_for(row.prompt())));
}

#[test]
fn an_answer_that_breaks_the_schema_is_sent_back_for_repair() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect);
        rig.agent(SEATS).mock.script(in_turn([Reply::say(r#"{"seats": "two"}"#), Reply::say(r#"{"seats": 2}"#)]));
        let row = rig.completes();
        assert_eq!((row.output(), &row["turns"]), (&json!({"seats": 2}), &json!(2)));
        assert_contains(&rig.mock.requests()[0].body, "seats");
        assert_contains(rig.mock.last_request().latest(), "integer");
    });
}

#[test]
fn repairs_are_bounded() {
    let mut rig = Rig::new();
    rig.agent(SEATS).agent("max_turns = 5");
    rig.mock.script(|request| Reply::say(format!("About {} seats.", request.turn())));
    assert_eq!(rig.fails().kind(), "output_invalid");
    assert!((2..=5).contains(&rig.mock.requests().len()));
}

#[test]
fn a_job_whose_tasks_mostly_fail_is_stopped() {
    let mut rig = Rig::new();
    rig.tasks(200).job("job = { max_failure_rate = 0.5, concurrency = 2 }");
    rig.mock.script(|_| Reply::say("No.").stop(Stop::Refusal).after_ms(10));
    let ended = rig.run("", 3).len();
    assert!((20..200).contains(&ended), "{ended} tasks ended");
}

#[test]
fn a_few_early_failures_do_not_stop_a_job() {
    let (mut rig, mut served) = (Rig::new(), 0);
    rig.tasks(30).job("job = { max_failure_rate = 0.5, concurrency = 1 }");
    rig.mock.script(move |_| {
        served += 1;
        Reply::say("Maybe.").stop(if served <= 6 { Stop::Refusal } else { Stop::End })
    });
    assert_eq!(rig.run("", 1).len(), 30);
}
