//! Tool calls as servers really send them.

use crate::support::*;

/// After this reply, the tool has run with exactly these arguments and the task has gone on.
fn assert_runs(wire: Wire, reply: Reply, arguments: &[Value]) {
    let rig = Rig::on(wire).with_work();
    rig.mock.script(in_turn([reply]));
    assert_eq!(rig.completes().output(), "done");
    assert_eq!(rig.mock.last_request().outcomes(), arguments.iter().cloned().map(Ok).collect::<Vec<_>>());
    assert_eq!(rig.mock.hits("work").len(), arguments.len());
}

fn pair() -> (Reply, [Value; 2]) {
    let arguments = [json!({"side": "left"}), json!({"side": "right"})];
    (Reply::call("work", &arguments[0]).and_call("work", &arguments[1]), arguments)
}

#[test]
fn no_arguments_in_any_spelling_are_an_empty_object() {
    let bare = || Reply::call("work", "");
    each(Wire::all(), |wire| assert_runs(wire, bare(), &[json!({})]));
    let spellings = [bare().set("arguments", " \n"), bare().set("arguments", Value::Null), bare().without("arguments")];
    each(cross([Dialect::Chat, Dialect::Responses], spellings), |(dialect, reply)| {
        assert_runs(dialect.plain(), reply, &[json!({})]);
    });
}

#[test]
fn arguments_may_be_an_object_instead_of_text() {
    each([Dialect::Chat.plain(), Dialect::Chat.into(), Dialect::Responses.plain()], |wire| {
        assert_runs(wire, Reply::call("work", "").set("arguments", json!({"n": 1})), &[json!({"n": 1})]);
    });
}

#[test]
fn calls_with_empty_missing_or_equal_ids_are_told_apart() {
    each(cross(Wire::all(), [json!(""), Value::Null, json!("same")]), |(wire, id)| {
        let (reply, arguments) = pair();
        let key = if wire.dialect == Dialect::Responses { "call_id" } else { "id" };
        assert_runs(wire, reply.set(key, id), &arguments);
    });
}

#[test]
fn an_id_that_returns_in_a_later_turn_is_a_new_call() {
    each(Dialect::ALL, |dialect| {
        let rig = Rig::on(dialect).with_work();
        let key = if dialect == Dialect::Responses { "call_id" } else { "id" };
        rig.mock.script(move |request| work(request, 3).set(key, "call_0"));
        rig.completes();
        assert_eq!(rig.outcomes(), [0, 1, 2].map(|turn| Ok(json!({"task": "task 1", "turn": turn}))));
    });
}

#[test]
fn a_call_that_is_delivered_twice_runs_once() {
    each(Dialect::Chat.both_ways(), |wire| {
        let arguments = json!({"pay": 5});
        assert_runs(wire, Reply::call("work", &arguments).and_call("work", &arguments).set("id", "c1"), &[arguments]);
    });
}

#[test]
fn deltas_are_joined_without_a_useful_index() {
    let (reply, arguments) = pair();
    each([reply.clone().set("index", 0), reply.without("index")], |reply| {
        assert_runs(Dialect::Chat.into(), reply, &arguments);
    });
}

#[test]
fn calls_run_whatever_the_ordinary_stop_reason() {
    let (reply, arguments) = pair();
    let mut cases = cross(Dialect::Chat.both_ways(), [Stop::End, Stop::Other("function_call")]);
    cases.push((Dialect::Messages.into(), Stop::End));
    each(cases, |(wire, stop)| assert_runs(wire, reply.clone().stop(stop), &arguments));
}

#[test]
fn no_call_runs_from_a_reply_that_was_cut_off_or_withdrawn() {
    let whole = |stop| Reply::call("work", r#"{"to":"all"}"#).stop(stop);
    let mut cases = cross(
        Dialect::ALL,
        [
            (Reply::call("work", "").stop(Stop::Length), "truncated"),
            (Reply::call("work", r#"{"to":"a"#).stop(Stop::Length), "truncated"),
            (Reply::call("work", r#"{"to":"a"#).output_tokens(64), "truncated"),
            (whole(Stop::Refusal), "refusal"),
        ],
    );
    cases.extend([
        (Dialect::Messages, (whole(Stop::Other("schema_enforcement_failed")), "")),
        (Dialect::Messages, (whole(Stop::Other("model_context_window_exceeded")), "")),
        (Dialect::Responses, (whole(Stop::Other("steered")), "")),
    ]);
    each(cases, |(dialect, (reply, kind))| {
        let mut rig = Rig::on(dialect).with_work();
        rig.agent("max_output_tokens = 64").mock.script(at_first(reply));
        let row = rig.ends();
        assert_eq!(rig.mock.hits("work").len(), 0);
        // Asking again is as good as giving up.
        if row["output"] != "done" {
            assert_contains(row.kind(), kind);
        }
        row.assert_covers(rig.mock.bill());
    });
}
