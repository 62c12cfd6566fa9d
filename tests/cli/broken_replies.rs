//! Replies that break off, stall, or are errors in disguise.

use crate::support::*;

fn partial() -> Reply {
    Reply::say("This sentence never")
}

/// Runs a task whose first attempt gets this reply, which must be dropped and asked for again.
fn retried(wire: impl Into<Wire>, settings: &str, reply: Reply) -> Row {
    let mut rig = Rig::on(wire);
    rig.provider(settings).mock.script(at_first(reply));
    let row = rig.completes();
    assert_eq!(row.output(), "done");
    let requests = rig.mock.requests();
    assert!(requests.len() > 1 && requests.iter().all(|request| request.items.len() == 1), "{requests:?}");
    row.assert_covers(rig.mock.bill());
    row
}

#[test]
fn a_stream_that_breaks_off_is_retried_and_its_cost_estimated() {
    each(cross(Dialect::ALL, [partial().halved(), partial().halved().then_reset()]), |(dialect, reply)| {
        assert_eq!(retried(dialect, "", reply)["cost_estimated"], true);
    });
}

#[test]
fn a_stream_that_stalls_is_given_up_despite_its_keep_alives() {
    each(cross(Dialect::ALL, ["", ": still here\n\n"]), |(dialect, filler)| {
        let row = retried(dialect, "idle_timeout = '700ms'", partial().halved().then_stall(filler));
        assert_eq!(row["cost_estimated"], true);
    });
}

#[test]
fn a_request_that_is_never_answered_times_out() {
    each(Dialect::Chat.both_ways(), |wire| {
        assert_eq!(retried(wire, "timeout = '1s'", Reply::never())["cost_estimated"], true);
    });
}

#[test]
fn a_passing_error_in_mid_stream_is_retried() {
    let error = json!({"code": "server_error", "message": "lost a node"});
    let cases = [
        (Dialect::Messages, json!({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}})),
        (Dialect::Chat, json!({"error": {"code": 503, "message": "busy"}})),
        (Dialect::Responses, json!({"type": "error", "code": "server_error", "message": "lost a node"})),
        (Dialect::Responses, json!({"type": "response.failed", "response": {"status": "failed", "error": error}})),
    ];
    each(cases, |(dialect, event)| {
        retried(dialect, "", partial().halved().tamper(move |events| events.push(event.clone())));
    });
}

#[test]
fn an_error_behind_status_200_is_treated_as_its_code_says() {
    retried(Dialect::Chat, "", Reply::error(200, "upstream", "slow down").set("code", 429));

    let rig = Rig::new();
    rig.mock.script(|_| Reply::error(200, "upstream", "no images, please").set("code", 400));
    let row = rig.fails();
    assert_eq!(row.kind(), "model");
    assert_contains(&row["error"]["message"], "no images, please");
}

#[test]
fn a_reply_that_is_no_answer_is_never_taken_for_one() {
    let body = |body: Value| partial().unstreamed().tamper(move |frames| frames[0] = body.clone());
    let stopped = |reason| partial().stop(Stop::Other(reason));
    let refusal = partial().unstreamed().edit("role", |message| message.extend([("refusal".into(), json!("No."))]));
    let cases = [
        (Dialect::Chat, body(json!({"choices": null}))),
        (Dialect::Chat, body(json!({"choices": []}))),
        (Dialect::Chat, refusal),
        (Dialect::Chat, stopped("error")),
        (Dialect::Chat, stopped("insufficient_system_resource")),
        (Dialect::Chat, stopped("aborted")),
        (Dialect::Messages, body(json!("<html>Please sign in</html>"))),
        (Dialect::Messages, stopped("server_timeout")),
        (Dialect::Messages, stopped("a_reason_from_next_year")),
        (Dialect::Responses, stopped("max_messages")),
        (Dialect::Responses, partial().unstreamed().set("status", "in_progress")),
        (Dialect::Responses, partial().unstreamed().set("status", "cancelled")),
    ];
    each(cases, |(dialect, reply)| {
        let rig = Rig::on(dialect);
        rig.mock.script(at_first(reply));
        let row = rig.ends();
        assert!(row["output"] == "done" || ["model", "refusal"].contains(&row.kind()), "{row:?}");
    });
}

#[test]
fn harmless_oddities_cost_no_retry() {
    let answer = || Reply::say("naïve 答え 🎉");
    let unknown_event = |events: &mut Vec<Value>| events.insert(1, json!({"type": "weather_report", "sunny": true}));
    let mut cases = cross(
        Dialect::ALL,
        [
            ("characters split between chunks", answer().trickled()),
            ("JSON instead of a stream", answer().unstreamed()),
            ("an unknown event", answer().tamper(unknown_event)),
            ("odd types in unneeded fields", answer().set("created", "noon").set("created_at", 1.5).set("id", 7)),
        ],
    );
    cases.push((Dialect::Chat, ("no finish reason", answer().set("finish_reason", Value::Null))));
    cases.push((Dialect::Chat, ("no [DONE]", answer().tamper(|chunks| drop(chunks.pop())))));
    each(cases, |(dialect, (_, reply))| {
        let rig = Rig::on(dialect);
        rig.mock.script(at_first(reply));
        let row = rig.completes();
        assert_eq!(row.output(), "naïve 答え 🎉");
        row.assert_costs(rig.mock.bill());
    });
}
