//! Tokens and dollars, however the provider reports them.

use crate::support::*;

const CACHED: Usage = Usage { input: 900, output: 40, cache_read: 500, cache_write: 300 };

/// The prompt is long enough for the counts in `CACHED` to be believable.
fn rig_on(wire: Wire) -> Rig {
    let mut rig = Rig::on(wire).with_work();
    rig.prompts([noise(3600)]).agent("max_output_tokens = 300");
    rig
}

#[test]
fn cached_tokens_are_counted_once_and_priced_apart() {
    each(Wire::all(), |wire| {
        let rig = rig_on(wire);
        rig.mock.script(|request| work(request, 1).usage(CACHED));
        let row = rig.completes();
        let counts =
            ["input", "output", "cache_read", "cache_write"].map(|kind| &row["usage"][format!("{kind}_tokens")]);
        assert_eq!(json!(counts), json!([1800, 80, 1000, 600]));
        row.assert_costs(2.0 * (100.0 * 4.0 + 40.0 * 100.0 + 500.0 * 0.4 + 300.0 * 5.0) / 1e6);
    });
}

#[test]
fn odd_but_complete_usage_gives_the_exact_cost() {
    let plain = || Reply::say("done").output_tokens(40);
    let running_total = plain().tamper(|chunks| {
        let total = chunks[chunks.len() - 2]["usage"].clone();
        chunks.iter_mut().filter(|chunk| chunk.is_object()).for_each(|chunk| chunk["usage"] = total.clone());
    });
    let on_the_finishing_chunk = plain().tamper(|chunks| {
        let last = chunks.len() - 2;
        chunks[last - 1]["usage"] = chunks.remove(last)["usage"].take();
    });
    let cases = [
        ("null details", Dialect::Chat, plain().set("prompt_tokens_details", Value::Null)),
        ("null details", Dialect::Responses, plain().set("input_tokens_details", Value::Null)),
        ("null count", Dialect::Chat, plain().set("cached_tokens", Value::Null)),
        ("null count", Dialect::Messages, plain().set("cache_read_input_tokens", Value::Null)),
        ("thinking only in the total", Dialect::Chat, plain().set("completion_tokens", 1)),
        ("a running total", Dialect::Chat, running_total),
        ("no chunk of its own", Dialect::Chat, on_the_finishing_chunk),
    ];
    each(cases, |(_, dialect, reply)| {
        let rig = Rig::on(dialect);
        rig.mock.script(in_turn([reply]));
        rig.completes().assert_costs(rig.mock.bill());
    });
}

#[test]
fn without_usage_the_reservation_stands() {
    let full = || Reply::say("done").output_tokens(300);
    each(cross(Wire::all(), [full().without("usage"), full().set("usage", Value::Null)]), |(wire, reply)| {
        let rig = rig_on(wire);
        rig.mock.script(in_turn([reply]));
        let row = rig.completes();
        assert_eq!(row["cost_estimated"], true);
        row.assert_covers(rig.mock.bill());
    });
}

#[test]
fn only_a_status_that_leaves_the_outcome_open_keeps_its_reservation() {
    each([(408, true), (409, false), (500, false), (503, false), (529, false), (502, true), (504, true)], |case| {
        let (rig, (status, is_open)) = (Rig::new(), case);
        rig.mock.script(at_first(Reply::error(status, "server_error", "try later")));
        let row = rig.completes();
        assert_eq!((&row["cost_estimated"], row.cost() > rig.mock.bill() + 1e-5), (&json!(is_open), is_open));
    });
}

#[test]
fn a_model_without_a_price_costs_null() {
    let row = Rig::new().agent("model = 'mock/unlisted'").completes();
    assert_eq!((row.get("cost_usd"), &row["model"]), (Some(&Value::Null), &json!("unlisted")));
}

#[test]
fn a_reply_from_another_model_is_reported_once() {
    let mut rig = Rig::new();
    rig.tasks(6).mock.script(|_| Reply::say("done").set("model", "impostor"));
    let log = rig.start("").exits(0).stderr;
    assert!(rig.rows().iter().all(|row| row["model"] == "impostor"));
    // The summary may name it as well.
    assert!((1..=2).contains(&log.lines().filter(|line| line.contains("impostor")).count()), "{log}");
}
