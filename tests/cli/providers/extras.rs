//! A provider refuses a part of the request that Regie has added on its own.

use crate::support::*;

const SCHEMA: &str = "output_schema = { type = 'object', properties.n.type = 'integer' }";

/// The provider refuses with `message` each request that holds `part`.
fn refusing(dialect: Dialect, part: &'static str, message: &'static str) -> Rig {
    let mut rig = Rig::on(dialect);
    rig.tasks(30).agent(SCHEMA).agent("system = 'Count.'").job("job.concurrency = 3\njob.budget_usd = 5");
    rig.mock.script(move |request| match request.body.to_string().contains(part) {
        true => Reply::error(400, "invalid_request_error", message),
        false => Reply::say(r#"{"n": 1}"#),
    });
    rig
}

#[test]
fn the_run_continues_without_it_and_says_so_once() {
    let cases = [
        (Dialect::Messages, "output_config", "output_config.format: Extra inputs are not permitted"),
        (Dialect::Messages, "output_config", "Constraint constraints/vertexai.allowedPartnerModelFeatures violated"),
        (Dialect::Messages, "cache_control", "system.0.cache_control: Extra inputs are not permitted"),
        (Dialect::Messages, "output_config", "'small' does not support output format."),
        (Dialect::Chat, "response_format", "Request contains an invalid argument."),
        (Dialect::Chat, "response_format", "This response_format type is unavailable now"),
        (Dialect::Chat, "\"max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        (Dialect::Responses, "json_schema", "Invalid parameter: 'text.format' is not supported with this model"),
        (Dialect::Messages, "\"stream\"", "Streaming is not supported for this model."),
        (Dialect::Responses, "prompt_cache_", "prompt_cache_breakpoint is not supported on this model"),
        (Dialect::Responses, "\"stream\"", "Your organization must be verified to stream this model."),
    ];
    each(cases, |(dialect, part, message)| {
        let mut rig = refusing(dialect, part, message);
        if part == "prompt_cache_" {
            rig.provider("supports.cache_marks = 'breakpoint'");
        }
        let said = rig.start("").exits(0).stderr;
        assert_eq!(said.matches(message).count(), 1, "{said}");
        assert_eq!(rig.mock.billed(), 30);
        assert!(rig.mock.requests().len() <= 36, "only the first requests should be refused");
        assert_dollars(rig.rows().iter().map(Row::cost).sum(), rig.mock.bill());
    });
}

#[test]
fn a_refused_moving_mark_leaves_the_system_prompt_cached() {
    let rig = Rig::on(Dialect::Messages).with_work();
    rig.mock.script(|request| match request.body.get("cache_control") {
        Some(_) => Reply::error(400, "invalid_request_error", "cache_control: Extra inputs are not permitted"),
        None => work(request, 1),
    });
    rig.completes();
    assert!(rig.mock.last_request().body["tools"][0]["cache_control"].is_object());
}

#[test]
fn a_bad_row_whose_refusal_quotes_the_format_does_not_turn_it_off() {
    let cases = [("task 1", 1), ("task 9", 1), ("task 1: response_format", 20), ("task 20: response_format", 1)];
    each(cases, |(bad, concurrency)| {
        let mut rig = Rig::new();
        let prompts =
            (1..=20).map(|n| if bad.starts_with(&format!("task {n}:")) { bad.to_owned() } else { format!("task {n}") });
        rig.prompts(prompts).agent(SCHEMA).job(&format!("job.concurrency = {concurrency}"));
        rig.mock.script(move |request| match request.prompt() == bad {
            true => Reply::error(400, "invalid_request_error", "cannot read `response_format`"),
            false => Reply::say(r#"{"n": 1}"#),
        });
        assert_lacks(rig.start("").exits(1).stderr, "continues without");
        let served = rig.mock.requests_where(|request| request.cost > 0.0 && request.prompt() != "Say OK.");
        assert!(served.len() >= 19 && served.iter().all(|request| request.body["response_format"].is_object()));
    });
}

#[test]
fn a_batch_goes_again_without_it() {
    each([(Dialect::Messages, "output_config"), (Dialect::Responses, "json_schema")], |(dialect, part)| {
        let mut rig = refusing(dialect, part, "structured outputs are not available");
        rig.agent("tier = 'batch'").provider("batch_poll = '50ms'\nbatch_gather = '500ms'");
        rig.job("models.'mock/small'.tiers.batch = 0.5");
        assert_contains(rig.start("").exits(0).stderr, "refuses the native output format");
        assert_eq!(rig.mock.billed(), 30);
    });
}
