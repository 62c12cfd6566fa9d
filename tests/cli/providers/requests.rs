//! Requests in the form that each provider takes.

use crate::support::*;

/// A job whose agent uses this model, which the mock plays.
fn rig_for(provider: &str, model: &str, dialect: Dialect) -> Rig {
    let mut rig = Rig::new();
    rig.model(provider, model, dialect).agent(&format!("model = '{provider}/{model}'"));
    rig
}

#[test]
fn a_built_in_provider_needs_only_its_key_to_take_a_budget() {
    let models = [
        "anthropic/claude-opus-4-7",
        "openai/gpt-4.1",
        "gemini/gemini-3.5-flash-lite",
        "openrouter/anthropic/claude-sonnet-4.6",
        "groq/openai/gpt-oss-120b",
        "mistral/mistral-small-latest",
        "deepseek/deepseek-flash",
        "xai/grok-4.7",
    ];
    each(models, |model| {
        let prefix = model.split_once('/').unwrap().0.to_uppercase();
        let mut rig = Rig::new();
        rig.env(&format!("{prefix}_API_KEY"), KEY);
        rig.env(&format!("{prefix}_BASE_URL"), if prefix == "ANTHROPIC" { "$URL" } else { "$URL/v1" });
        rig.agent(&format!("model = '{model}'")).job("job.budget_usd = 5");
        assert!(rig.completes().cost() > 0.0);
    });
}

#[test]
fn a_price_can_be_looked_up_and_a_misspelt_model_is_told_the_nearest() {
    let mut rig = Rig::new();
    assert_contains(rig.regie("prices haiku-4-5").exits(0).stdout, "anthropic/claude-haiku-4-5");

    rig.env("ANTHROPIC_API_KEY", KEY).env("ANTHROPIC_BASE_URL", "$URL");
    rig.agent("model = 'anthropic/claude-hiaku-4-5'").job("job.budget_usd = 5");
    assert_contains(rig.is_refused(), "did you mean anthropic/claude-haiku-4-5?");
}

#[test]
fn only_claude_is_marked_for_the_cache_at_openrouter() {
    let cases = [("anthropic/big", true, true), ("anthropic/big", false, false), ("other/big", true, false)];
    each(cases, |(model, prompt_cache, is_marked)| {
        let mut rig = rig_for("openrouter", model, Dialect::Chat).with_work();
        rig.agent("system = 'Be brief.'").job(&format!("providers.openrouter.prompt_cache = {prompt_cache}"));
        rig.completes();
        let body = &rig.mock.last_request().body;
        assert_eq!(body["cache_control"].is_object(), is_marked);
        assert_eq!(body["messages"][0]["content"][0]["cache_control"].is_object(), is_marked);
    });
}

#[test]
fn an_ordinary_schema_is_enforced_and_its_answer_checked_as_written() {
    let formats = ["/output_config/format", "/response_format/json_schema", "/text/format"];
    each(Dialect::ALL.into_iter().zip(formats), |(dialect, format)| {
        let mut rig = Rig::on(dialect);
        rig.job(
            "[agents.main.output_schema]
             type = 'object'
             required = ['age']
             properties = { age = { type = 'integer', minimum = 1 }, mood.enum = ['calm', 'cross'] }",
        );
        // OpenAI's strict mode has no optional properties, so there the model writes null.
        let rest = if dialect == Dialect::Messages { "" } else { r#", "mood": null"# };
        rig.mock.script(move |request| Reply::say(format!(r#"{{"age": {}{rest}}}"#, request.turn())));
        assert_eq!(rig.completes().output(), &json!({"age": 1}));

        let format = rig.mock.last_request().body.pointer(format).unwrap().clone();
        assert_eq!(format["schema"]["additionalProperties"], false);
        if dialect == Dialect::Messages {
            assert_eq!(format["schema"]["properties"]["age"], json!({"type": "integer"}));
        } else {
            assert_eq!((&format["strict"], &format["schema"]["required"]), (&json!(true), &json!(["age", "mood"])));
        }
    });
}

#[test]
fn a_tools_schema_loses_what_openai_refuses_and_still_holds() {
    each([Dialect::Chat, Dialect::Responses], |dialect| {
        let mut rig = Rig::on(dialect).with_work();
        rig.job(
            r"[tools.work.input_schema]
              properties = { tags.type = 'array', name = { type = 'string', pattern = '^\p{L}+$' } }
              anyOf = [{ required = ['name'] }, { required = ['zip'], properties.zip.type = 'string' }]",
        );
        let calls = Reply::call("work", json!({"name": "Åsa"})).and_call("work", json!({"name": "7"}));
        rig.mock.script(in_turn([calls.and_call("work", "{}")]));
        rig.completes();
        assert_eq!(rig.outcomes().map(|outcome| outcome.is_ok()), [true, false, false]);

        let request = rig.mock.last_request();
        let properties = json!({
            "tags": {"type": "array", "items": {}},
            "name": {"type": "string", "description": r"Must match ^\p{L}+$"},
            "zip": {"type": "string"},
        });
        let schema: Value = serde_json::from_str(&request.tools[0].schema).unwrap();
        assert_eq!(schema, json!({"type": "object", "properties": properties}));
        assert_contains(&request.tools[0].description, "anyOf");
    });
}

#[test]
fn a_parameter_that_anthropic_refuses_goes_under_another_name() {
    let mut rig = Rig::on(Dialect::Messages).with_work();
    rig.job(
        "[tools.work.input_schema]
         properties = { '$filter'.type = 'string', _filter.type = 'integer' }
         required = ['$filter']",
    );
    let arguments = json!({"_filter_2": "red", "_filter": 3});
    rig.mock.script(in_turn([Reply::call("work", &arguments).reasoned()]));
    rig.completes();
    assert_eq!(rig.outcomes(), [Ok(json!({"$filter": "red", "_filter": 3}))]);

    let request = rig.mock.last_request();
    assert_eq!(request.body["tools"][0]["input_schema"]["required"], json!(["_filter_2"]));
    assert_contains(request.transcript(), &arguments.to_string());
}

#[test]
fn a_tool_whose_name_starts_with_a_digit_gets_another_for_gemini() {
    let mut rig = rig_for("gemini", "flash", Dialect::Chat);
    rig.http_tool("1vault", "", Answer::echo).agent("tool_choice = '1vault'");
    rig.mock.script(in_turn([Reply::call("_1vault", "{}")]));
    rig.completes();
    assert_eq!(rig.mock.hits("1vault").len(), 1);

    let requests = rig.mock.requests();
    assert_eq!(requests[0].body["tool_choice"]["function"]["name"], "_1vault");
    assert_eq!(requests[1].tool_names(), ["_1vault"]);
    assert!(matches!(&requests[1].items[1], Item::Call { name, .. } if name == "_1vault"));
}

#[test]
fn a_job_overrides_what_a_provider_or_one_model_supports() {
    let mut rig = Rig::on(Dialect::Responses);
    rig.agent("system = 'Be brief.'").provider("supports.cache_marks = 'breakpoint'");
    let is_marked = |rig: &Rig| {
        rig.run("--fresh", 0);
        rig.mock.last_request().body.to_string().contains("prompt_cache_breakpoint")
    };
    assert!(is_marked(&rig));
    assert!(!is_marked(rig.job("models.'mock/small'.supports.cache_marks = 'none'")));
    assert_contains(rig.provider("supports.batchs = true").is_refused(), "batchs");
}

#[test]
fn a_setting_that_the_first_model_refuses_is_warned_of_before_the_run() {
    let mut rig = rig_for("anthropic", "claude-sonnet-5-6", Dialect::Messages);
    assert_lacks(rig.regie("check job.toml").exits(0).stderr, "known to refuse");
    rig.agent("temperature = 0\nreasoning_effort = 'minimal'");
    let said = rig.regie("check job.toml").exits(0).stderr;
    assert_contains(
        said,
        "asks for `temperature`, `reasoning_effort = \"minimal\"`, which anthropic/claude-sonnet-5-6",
    );
}

#[test]
fn the_batch_tier_is_refused_where_batches_have_another_shape() {
    each([("xai", "grok-4.3"), ("azure", "gpt-5.4")], |(provider, model)| {
        let mut rig = rig_for(provider, model, Dialect::Chat);
        rig.agent("tier = 'batch'").job(&format!("models.'{provider}/{model}'.tiers.batch = 0.5"));
        assert_contains(rig.is_refused(), "`tier` is batch");
    });
}
