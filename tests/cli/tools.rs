//! What is done around command and HTTP tools.

use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;

use crate::support::*;

/// Has the model call these tools in one turn, without arguments, and returns what it is told.
fn call<const N: usize>(rig: &Rig, tools: [&str; N]) -> [Result<Value, String>; N] {
    rig.mock.script(in_turn([tools.iter().fold(Reply::say(""), |reply, tool| reply.and_call(tool, "{}"))]));
    rig.completes();
    rig.outcomes()
}

#[test]
fn a_timeout_fails_only_its_call_and_ends_the_descendants_of_a_command() {
    let mut rig = Rig::new().with_work();
    rig.http_tool("deaf", "timeout = '1s'", |_| Answer::never());
    rig.shell_tool("spawner", "timeout = '1s'", "sleep 200 & echo $! >child; wait");
    let [deaf, spawner, sound] = call(&rig, ["deaf", "spawner", "work"]);
    assert!(deaf.is_err() && spawner.is_err() && sound.is_ok(), "{deaf:?} {spawner:?} {sound:?}");
    assert!(rig.mock.hits("deaf").len() <= 1);
    if cfg!(target_os = "linux") {
        // A zombie, which has no command line, is as good as gone.
        let command_line = format!("/proc/{}/cmdline", rig.read("child").trim());
        wait_until("the child's end", || !std::fs::read(&command_line).unwrap_or_default().starts_with(b"sleep"));
    }
}

#[test]
fn all_tasks_share_a_rate_and_waiting_for_it_is_no_timeout() {
    let (mut rig, start) = (Rig::new(), Instant::now());
    rig.tasks(14)
        .http_tool("work", "rate = '4/s'\ntimeout = '3s'", Answer::echo)
        .mock
        .script(|request| work(request, 1));
    rig.run("", 0);
    assert!(rig.mock.requests().iter().flat_map(|request| request.outcomes()).all(|outcome| outcome.is_ok()));
    assert!(rig.mock.hits("work")[13].at - start >= Duration::from_secs(3));
}

#[test]
fn all_tasks_share_a_limit_on_calls_at_once() {
    let (mut rig, full) = (Rig::new(), Gate::after(2));
    rig.tasks(10).http_tool("work", "concurrency = 2", move |hit| Answer::echo(hit).behind(&full).after_ms(30));
    rig.mock.script(|request| work(request, 1));
    rig.run("", 0);
    let hits = rig.mock.hits("work");
    assert_eq!((hits.len(), hits.iter().map(|hit| hit.in_flight).max()), (10, Some(2)));
}

#[test]
fn only_a_passing_failure_of_an_idempotent_tool_is_retried() {
    let retrying = "idempotent = true\nmax_retries = 2";
    let cases = [
        (retrying, Answer::text(503, "warming up"), true),
        (retrying, Answer::text(429, "slow down"), true),
        ("http.method = 'GET'\nmax_retries = 2\ntimeout = '1s'", Answer::never(), true),
        (retrying, Answer::text(404, "no such thing"), false),
        ("", Answer::text(503, "warming up"), false),
    ];
    each(cases, |(settings, first, is_retried)| {
        let mut rig = Rig::new();
        rig.http_tool("flaky", settings, move |hit| if hit.earlier == 0 { first.clone() } else { Answer::json(1) });
        let [outcome] = call(&rig, ["flaky"]);
        assert_eq!((outcome.is_ok(), rig.mock.hits("flaky").len() > 1), (is_retried, is_retried));
    });
}

#[test]
fn a_retry_waits_as_told_and_keeps_its_idempotency_key() {
    let mut rig = Rig::new().with_work();
    rig.http_tool("busy", "idempotent = true\nmax_retries = 1", |_| {
        Answer::text(429, "later").header("retry-after", 1)
    });
    let [busy, _] = call(&rig, ["busy", "work"]);
    assert_contains(busy.unwrap_err(), "later");
    let [first, second] = rig.mock.hits("busy").try_into().unwrap();
    assert!(second.at - first.at >= Duration::from_secs(1));
    assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));
    assert_ne!(first.header("idempotency-key"), rig.mock.hits("work")[0].header("idempotency-key"));
}

#[test]
fn a_long_result_is_cut_by_characters_and_says_so() {
    let mut rig = Rig::new();
    rig.http_tool("dump", "max_result_chars = 100", |_| Answer::json("é".repeat(5000)));
    let kept = format!("\"{}", "é".repeat(99));
    assert_eq!(call(&rig, ["dump"]), [Ok(json!({"truncated": true, "chars_omitted": 4902, "content": kept}))]);
    assert_contains(&rig.mock.last_request().envelopes()[0]["error"], "truncated");
}

#[test]
fn a_command_that_floods_is_cut_short() {
    let mut rig = Rig::new();
    let [flood] = call(rig.shell_tool("flood", "timeout = '1h'", "exec cat /dev/zero"), ["flood"]);
    assert!(flood.is_err() || flood.is_ok_and(|data| data["truncated"] == true));
}

#[test]
fn a_long_result_can_be_summarised_at_the_expense_of_its_task() {
    let mut rig = Rig::new();
    let settings = "max_result_chars = 200\non_overflow = 'summarize'\nsummarize_model = 'spare/large'";
    rig.model("spare", "large", Dialect::Messages);
    rig.http_tool("work", settings, |_| Answer::json(format!("{} the butler did it", noise(3000))));
    rig.mock.script(|request| if request.is_summary() { Reply::say("It was the butler.") } else { work(request, 1) });
    let row = rig.completes();
    let [_, summary, last] = rig.mock.requests().try_into().unwrap();
    assert_eq!((summary.model.as_str(), summary.tools.len()), ("large", 0));
    assert_contains(summary.transcript(), "the butler did it");
    assert_contains(last.latest(), "It was the butler.");
    row.assert_costs(rig.mock.bill());
}

#[test]
fn data_is_checked_then_selected_then_measured() {
    let settings = "output_schema.required = ['etag']\nselect = ['total', 'lines.sku']\nmax_result_chars = 60";
    let invoice = json!({"etag": noise(500), "total": 9, "lines": [{"sku": "a", "tax": 1}, {"sku": "b"}]});
    let mut rig = Rig::new();
    rig.http_tool("sound", settings, move |_| Answer::json(invoice.clone()));
    rig.http_tool("unsound", settings, |_| Answer::json(json!({"total": 9})));
    rig.http_tool("sly", "error_when = 'data.ok == false'", |_| Answer::json(json!({"ok": false, "why": "expired"})));
    let [sound, unsound, sly] = call(&rig, ["sound", "unsound", "sly"]);
    assert_eq!(sound, Ok(json!({"total": 9, "lines": [{"sku": "a"}, {"sku": "b"}]})));
    assert_contains(unsound.unwrap_err(), "etag");
    assert_contains(sly.unwrap_err(), "expired");
}

#[test]
fn a_command_reads_its_arguments_as_data_and_answers_in_json_or_text() {
    let (mut rig, arguments) = (Rig::new(), json!({"note": "`touch ran`; \"$HOME\" ü"}));
    rig.shell_tool("mirror", "", "cat").shell_tool("greet", "", "printf 'good morning'");
    rig.mock.script(in_turn([Reply::call("mirror", &arguments).and_call("greet", "{}")]));
    rig.completes();
    assert_eq!(rig.outcomes(), [Ok(arguments), Ok(json!("good morning"))]);
    assert!(!rig.path("ran").exists());
}

#[test]
fn an_argument_cannot_change_the_shape_of_a_url() {
    let term = "../x?y=1&z#frag 50% ß ${TOKEN} {{ 1 + 1 }}";
    let http =
        "http = { method = 'GET', url = '$URL/tools/find/{{ term }}?again={{ term }}', headers.X-Token = '${TOKEN}' }";
    let mut rig = Rig::new();
    rig.env("TOKEN", "t0ken").http_tool("find", http, |_| Answer::json(1));
    rig.mock.script(in_turn([Reply::call("find", json!({"term": term}))]));
    rig.completes();

    let [hit] = rig.mock.hits("find").try_into().unwrap();
    let target = hit.http.uri.to_string();
    let parts: Vec<_> =
        target.split(['/', '?', '&', '=']).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    assert_eq!(parts, ["", "tools", "find", term, "again", term]);
    assert_eq!((hit.http.method.as_str(), hit.header("x-token")), ("GET", "t0ken"));
}

#[test]
fn a_commands_numbers_keep_their_digits() {
    let cases = [
        ("", "3.10", json!("3.10")),
        ("", "1234e56", json!("1234e56")),
        ("", "[1.123456789012345678, 0.30000000000000004]", json!(["1.123456789012345678", 0.1 + 0.2])),
        ("output_schema = { type = 'number' }", "12.50", json!(12.5)),
    ];
    each(cases, |(settings, printed, data)| {
        let mut rig = Rig::new();
        rig.shell_tool("work", settings, "cat data/page").write("data/page", printed);
        rig.mock.script(|request| work(request, 1));
        rig.completes();
        assert_eq!(rig.outcomes(), [Ok(data)]);
    });
}
