//! Replies and errors that particular providers give.

use crate::support::*;

#[test]
fn a_key_that_comes_back_as_the_models_name_is_hidden() {
    each(cross([Dialect::Messages, Dialect::Responses], ["standard", "batch"]), |(dialect, tier)| {
        let mut rig = Rig::on(dialect);
        rig.provider("batch_poll = '50ms'\nbatch_gather = '50ms'").job("models.'mock/small'.tiers.batch = 0.5");
        rig.mock.script(|_| Reply::say("done").set("model", format!("small for {KEY}")));
        assert_lacks(rig.start(&format!("--tier {tier}")).exits(0).stderr, KEY);
        assert_eq!(rig.rows()[0]["model"], "small for [hidden]");
        assert_lacks(rig.all_text(|_| true), KEY);
    });
}

const LABEL: &str = "output_schema = { type = 'object', properties.label.type = 'string', required = ['label'] }";

/// A 200 that holds nothing but this error.
fn error_in_a_200(wire: Wire, code: &str) -> Reply {
    let error = json!({"type": code, "code": code, "message": "Please try again in 20ms."});
    let frame = match (wire.dialect, wire.stream) {
        (Dialect::Responses, true) => json!({"type": "response.failed", "response": {"error": error, "usage": null}}),
        (Dialect::Responses, false) => json!({"status": "failed", "output": [], "error": error}),
        (Dialect::Messages, _) => json!({"type": "error", "error": error}),
        (Dialect::Chat, _) => json!({"error": error}),
    };
    Reply::say("").usage(Usage::default()).tamper(move |frames| *frames = vec![frame.clone()])
}

#[test]
fn a_refusal_inside_a_200_is_free_and_a_server_error_is_in_doubt() {
    let codes = [("rate_limit_exceeded", false), ("overloaded_error", false), ("server_error", true)];
    each(cross(Wire::all(), codes), |(wire, (code, is_in_doubt))| {
        let rig = Rig::on(wire);
        rig.mock.script(at_first(error_in_a_200(wire, code)));
        let row = rig.completes();
        assert_eq!(row["cost_estimated"], is_in_doubt);
        if !is_in_doubt {
            row.assert_costs(rig.mock.bill());
        }
    });
}

#[test]
fn a_402_that_names_a_wait_is_waited_for() {
    let rig = Rig::new();
    rig.mock.script(at_first(Reply::error(402, "", "too much is in flight").header("retry-after", "0.1")));
    rig.completes().assert_costs(rig.mock.bill());
}

#[test]
fn reasoning_in_tags_is_not_the_answer() {
    let answers =
        ["<think>\nIt is {odd}.\n</think>\n\n{\"label\": \"spam\"}", "It is odd.</think>{\"label\": \"spam\"}"];
    each(cross(Wire::all(), answers), |(wire, answer)| {
        let mut rig = Rig::on(wire);
        rig.agent(LABEL).mock.script(move |_| Reply::say(answer));
        assert_eq!(rig.completes().output(), &json!({"label": "spam"}));
        assert_eq!(rig.mock.requests().len(), 1);
    });
}

#[test]
fn commentary_alone_does_not_complete_a_task() {
    each(Dialect::Responses.both_ways(), |wire| {
        let rig = Rig::on(wire);
        let commentary = Reply::say("Let me see.").edit("role", |message| {
            message.insert("phase".into(), "commentary".into());
        });
        rig.mock.script(move |request| if request.items.len() == 1 { commentary.clone() } else { Reply::say("Oslo") });
        assert_eq!(rig.completes().output(), "Oslo");
    });
}

#[test]
fn a_call_that_the_provider_could_not_read_gets_another_try() {
    let gemini = Reply::say("").stop(Stop::Other("function_call_filter: MALFORMED_FUNCTION_CALL"));
    let groq = Reply::error(400, "tool_use_failed", "Failed to call a function.");
    let groq_streamed = error_in_a_200(Dialect::Chat.into(), "tool_use_failed");
    each([gemini, groq, groq_streamed], |reply| {
        let rig = Rig::new().with_work();
        rig.mock.script(at_first(reply));
        let row = rig.completes();
        assert_eq!(row.output(), "done");
        row.assert_costs(rig.mock.bill());
    });
}

#[test]
fn comments_keep_a_slow_start_alive_but_only_up_to_the_timeout() {
    let mut rig = Rig::new();
    rig.provider("idle_timeout = '1s'").mock.script(|_| Reply::say("done").after_comments(60));
    rig.completes().assert_costs(rig.mock.bill());
    assert_eq!(rig.mock.requests().len(), 1);

    let mut rig = Rig::new();
    rig.provider("timeout = '2s'").mock.script(at_first(Reply::say("late").after_comments(usize::MAX)));
    assert_eq!(rig.completes().output(), "done");
}

#[test]
fn a_bill_above_what_was_reserved_is_counted_and_warned_of_once() {
    each([("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")], |(reported, counted)| {
        let mut rig = Rig::new();
        rig.tasks(3).agent("max_output_tokens = 16").mock.script(move |_| Reply::say("done").set(reported, 5000));
        let log = rig.start("").exits(0).stderr;
        assert_eq!(log.matches("billed more than was reserved").count(), 1, "{log}");
        assert_eq!(rig.rows()[0]["usage"][counted], 5000);
    });
}
