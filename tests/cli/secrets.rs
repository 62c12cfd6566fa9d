//! A key goes to its provider or its tool, and nowhere else.

use crate::support::*;

#[test]
fn a_command_inherits_only_basics_and_what_it_is_granted() {
    let mut rig = Rig::new();
    rig.env("GRANTED", "yes").env("WITHHELD", "no").shell_tool("work", "env = ['GRANTED']", "env");
    rig.mock.script(|request| work(request, 1));
    rig.completes();
    let [environment] = rig.outcomes().map(Result::unwrap);
    ["PATH=", "GRANTED=yes", "REGIE_IDEMPOTENCY_KEY="].iter().for_each(|part| assert_contains(&environment, part));
    [KEY, "WITHHELD"].iter().for_each(|part| assert_lacks(&environment, part));
}

#[test]
fn a_key_is_never_printed_stored_or_exported_even_if_the_provider_repeats_it() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect).with_work();
        rig.tasks(2).env("OTEL_EXPORTER_OTLP_ENDPOINT", "$URL").mock.script(|request| match request.prompt() {
            "task 1" => work(request, 1),
            _ => Reply::error(400, "invalid_request_error", &format!("bad request from {KEY}")),
        });
        let mut outputs = vec![rig.start("").exits(1)];
        let commands = ["check job.toml".to_owned(), format!("report {STORE}"), format!("show {STORE} 2")];
        outputs.extend(commands.iter().map(|command| rig.regie(command).exits(0)));
        assert_lacks(format!("{outputs:?}"), KEY);
        assert_lacks(rig.mock.exported(), KEY);
        assert_lacks(rig.all_text(|_| true), KEY);
    });
}

#[test]
fn no_part_of_a_key_is_left_where_a_tools_error_is_cut() {
    // One cut is for the message, and the other for the detail.
    each([1500, 8000], |kept| {
        let mut rig = Rig::new();
        rig.write("error.txt", format!("{KEY}{}", "y".repeat(kept - KEY.len() + 1)));
        rig.shell_tool("work", "", "cat error.txt >&2; exit 1").mock.script(|request| work(request, 1));
        rig.completes();
        let [error] = rig.outcomes().map(Result::unwrap_err);
        assert_contains(&error, "yyy");
        assert_lacks(error, &KEY[1..]);
        assert_lacks(rig.json(&format!("show {STORE} 1")), &KEY[1..]);
    });
}

#[test]
fn a_tools_data_loses_its_secrets_and_nothing_else() {
    const SECRET: &str = "sk-shop/9f8a7c1e";
    each(["command", "http", "mcp", "file"], |kind| {
        let mut rig = Rig::new();
        rig.env("SHOP_KEY", SECRET).env("TENANT", "acme-corp").env("OTEL_EXPORTER_OTLP_ENDPOINT", "$URL");
        rig.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
        let text = format!("acme-corp {SECRET} {}", SECRET.replace('/', "%2f"));
        let (mut tool, mut arguments) = ("work", json!({}));
        match kind {
            "command" => drop(rig.shell_tool("work", "env = ['SHOP_KEY', 'TENANT']", "cat data/page")),
            "http" => {
                let (settings, text) = ("http.url = '$URL/tools/work?t=${TENANT}&k=${SHOP_KEY}'", text.clone());
                rig.http_tool("work", settings, move |_| Answer::json(json!({&text: 1})));
            }
            "mcp" => {
                let server = include_str!("support/mcp_server.sh").replace("key=$MOCK_KEY", "$(cat data/page)");
                rig.write("data/server.sh", server);
                rig.agent("tools = ['shop__*']");
                rig.job("[mcp.shop]\ncommand = ['sh', 'data/server.sh']\nenv = ['SHOP_KEY', 'TENANT']");
                tool = "shop__secrets";
            }
            // The key is another tool's.
            _ => {
                rig.shell_tool("other", "env = ['SHOP_KEY']", "true")
                    .tool("work", "builtin = 'read_file'\nroot = 'data'");
                arguments = json!({"path": "page"});
            }
        }
        rig.write("data/page", text);
        rig.mock.script(in_turn([Reply::call(tool, arguments)]));
        rig.completes();
        assert_contains(rig.mock.last_request().latest(), "acme-corp ${SHOP_KEY} ${SHOP_KEY}");
        assert_lacks(rig.mock.exported(), "9f8a7c1e");
        assert_lacks(rig.all_text(|_| true), "9f8a7c1e");
    });
}

#[test]
fn a_secret_is_hidden_in_utf_16_output() {
    each([u16::to_le_bytes, u16::to_be_bytes], |bytes_of| {
        let mut rig = Rig::new();
        rig.env("SHOP_KEY", "sk-shop/9f8a7c1e").shell_tool("work", "env = ['SHOP_KEY']", "cat data/page");
        rig.write("data/page", Vec::from_iter("key=sk-shop/9f8a7c1e;".encode_utf16().flat_map(bytes_of)));
        rig.mock.script(in_turn([Reply::call("work", json!({}))]));
        rig.completes();
        assert_contains(rig.mock.last_request().latest().replace(r"\u0000", ""), "key=${SHOP_KEY};");
    });
}

#[test]
fn a_providers_redirect_is_not_followed() {
    let mut rig = Rig::on(Dialect::Messages);
    rig.job("job.outage_timeout = '1s'").mock.endpoint("elsewhere", Answer::echo);
    rig.mock.script(|_| Reply::error(307, "moved", "over there").header("location", "/tools/elsewhere"));
    assert!(matches!(rig.start("").finish().code, Some(1 | 3)));
    assert_eq!(rig.mock.hits("elsewhere").len(), 0);
}

#[test]
fn a_missing_key_is_named_before_any_request() {
    assert_contains(Rig::new().provider("api_key_env = 'UNSET_KEY'").is_refused(), "UNSET_KEY");
}

#[test]
fn built_in_providers_honour_the_variables_of_their_sdks() {
    let cases = [("anthropic", "$URL", Dialect::Messages), ("openai", "$URL/v1", Dialect::Responses)];
    each(cases, |(provider, url, dialect)| {
        let (mut rig, prefix) = (Rig::new(), provider.to_uppercase());
        rig.env(&format!("{prefix}_API_KEY"), KEY).env(&format!("{prefix}_BASE_URL"), url);
        rig.agent(&format!("model = '{provider}/small'")).completes();
        assert_eq!(rig.mock.last_request().dialect, dialect);
    });
}

#[test]
fn a_tool_that_comes_across_the_jobs_other_credentials_hides_them() {
    let mut rig = Rig::new();
    rig.env("GATE", "gate-9f8a7c1e").env("ANN", "anns-token-9f8a7c1e").env("TENANT", "acme-corp");
    rig.provider("headers = { X-Gate = '${GATE}', X-Other = 'lit9f8a7c1e', X-Tenant = '${TENANT}' }");
    rig.job("users.ann.token_env = 'ANN'").tool("other", "command = ['true', '-u', 'ann:pw-9f8a7c1e']");
    rig.shell_tool("work", "", "cat data/page");
    rig.write("data/page", "acme-corp gate-9f8a7c1e anns-token-9f8a7c1e lit9f8a7c1e pw-9f8a7c1e");
    rig.mock.script(|request| work(request, 1));
    rig.completes();
    assert_eq!(rig.outcomes(), [Ok(json!("acme-corp ${GATE} ${ANN} [redacted] [redacted]"))]);
}

#[test]
fn a_tool_hides_the_keys_that_a_providers_command_has_printed() {
    let mut rig = Rig::new();
    rig.shell_tool("work", "", "cat data/old data/key");
    rig.write("data/old", "expired-9f8a7c1e\n");
    rig.write("data/key", "renewed-9f8a7c1e");
    rig.write("data/fetch.sh", "if [ -e data/asked ]; then cat data/key; else touch data/asked; cat data/old; fi");
    rig.job("[providers.own]\nbase_url = '$URL/tools/own'\napi_key_command = ['sh', 'data/fetch.sh']");
    rig.agent("model = 'own/small'").mock.endpoint("own", |hit| {
        let call = json!({"id": "a", "type": "function", "function": {"name": "work", "arguments": "{}"}});
        let message = match hit.earlier {
            0 => return Answer::text(401, "expired"),
            1 => json!({"tool_calls": [call]}),
            _ => json!({"content": "done"}),
        };
        Answer::json(json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
    });
    rig.completes();
    let exported = rig.regie(&format!("export {STORE}")).exits(0);
    assert_contains(format!("{exported:?}"), "[redacted]");
    assert_lacks(format!("{exported:?}"), "9f8a7c1e");
}
