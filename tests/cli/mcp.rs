//! Tools from MCP servers.

use crate::support::*;

fn with_server(settings: &str) -> Rig {
    let mut rig = Rig::on(Dialect::Messages);
    rig.write("server.sh", include_str!("support/mcp_server.sh"));
    rig.agent("tools = ['shop__*']")
        .job("mcp.shop.command = ['sh', 'server.sh']")
        .job(&format!("[mcp.shop]\n{settings}"));
    rig
}

fn repeat(word: &str) -> Reply {
    Reply::call("shop__repeat", json!({"word": word}))
}

/// How many of the messages that the server got contain this.
fn received(rig: &Rig, part: &str) -> usize {
    rig.read("mcp.log").lines().filter(|line| line.contains(part)).count()
}

#[test]
fn all_tasks_share_one_server_and_get_their_own_results() {
    each(["", "command = ['sh', 'server.sh', 'noisy']"], |settings| {
        let mut rig = with_server(settings);
        rig.tasks(15);
        rig.mock.script(
            |request| if request.turn() == 0 { repeat(request.prompt()) } else { Reply::say(request.latest()) },
        );
        for row in rig.run("", 0) {
            assert_contains(row.output().as_str().unwrap(), &format!("\"{}\"", row.prompt()));
        }
        assert_eq!((received(&rig, "\"initialize\""), received(&rig, "tools/call")), (1, 15));
    });
}

#[test]
fn a_call_has_one_span_and_the_server_is_told_of_it() {
    let mut rig = with_server("");
    rig.env("OTEL_EXPORTER_OTLP_ENDPOINT", "$URL").mock.script(in_turn([repeat("hello")]));
    rig.completes();
    let spans = rig.mock.spans();
    let calls: Vec<_> = spans.iter().filter(|span| span.attributes.get("mcp.method.name").is_some()).collect();
    assert_eq!(calls.iter().map(|span| &span.name).collect::<Vec<_>>(), ["execute_tool shop__repeat"]);
    assert_eq!(received(&rig, &format!("00-{}-{}-", calls[0].trace, calls[0].id)), 1);
}

#[test]
fn every_page_of_tools_is_offered_under_names_that_providers_accept() {
    let rig = with_server("");
    let listing = rig.regie("check job.toml").exits(0);
    assert_contains(listing.stdout + &listing.stderr, "shop__quit");

    rig.mock.script(|request| match request.tools.iter().find(|tool| tool.description == "The odd.name/here tool.") {
        Some(odd) if request.turn() == 0 => Reply::call(&odd.name, json!({"word": "reached"})),
        _ => Reply::say("done"),
    });
    rig.completes();
    assert_eq!(rig.mock.last_request().tools.len(), 6);
    assert_contains(rig.mock.last_request().latest(), "reached");
}

#[test]
fn a_server_sees_only_granted_calls_with_valid_arguments() {
    let mut rig = with_server("");
    rig.agent("tools = ['shop__repeat', 'shop__refuse']");
    let reply =
        Reply::call("shop__quit", "{}").and_call("shop__repeat", json!({"word": 1})).and_call("shop__refuse", "{}");
    rig.mock.script(in_turn([reply]));
    rig.completes();
    let [ungranted, invalid, refused] = rig.outcomes().map(Result::unwrap_err);
    assert_contains(ungranted, "unknown tool");
    assert_contains(invalid, "string");
    assert_contains(refused, "out of stock");
    assert_eq!((rig.mock.last_request().tools.len(), received(&rig, "tools/call")), (2, 1));
}

#[test]
fn a_server_inherits_only_what_it_is_granted() {
    let mut rig = with_server("env = ['GRANTED']");
    rig.env("GRANTED", "yes").mock.script(in_turn([Reply::call("shop__secrets", "{}")]));
    rig.completes();
    assert_contains(rig.mock.last_request().latest(), "key= granted=yes");
}

#[test]
fn a_call_that_hangs_is_cancelled_and_holds_up_no_other() {
    let (rig, gate) = (with_server("timeout = '2s'"), Gate::closed());
    let calls = Reply::call("shop__stall", "{}").and_call("shop__repeat", json!({"word": "awake"}));
    rig.mock.script(in_turn([calls, Reply::say("done").behind(&gate)]));
    let run = rig.start("").until("the cancellation", || received(&rig, "notifications/cancelled") > 0);
    gate.open();
    run.exits(0);
    let [stalled, repeated] = rig.outcomes();
    assert!(stalled.is_err());
    assert_contains(repeated.unwrap(), "awake");
}

#[test]
fn a_server_that_dies_fails_its_call_and_comes_back() {
    let mut rig = with_server("timeout = '1h'");
    rig.agent("max_turns = 200").mock.script(|request| match request.outcomes().last() {
        None => Reply::call("shop__quit", "{}"),
        Some(Err(_)) => repeat(&format!("knock {}", request.turn())).after_ms(200),
        Some(Ok(data)) => Reply::say(data.to_string()),
    });
    assert_contains(rig.completes().output(), "knock");
    assert_eq!((received(&rig, "\"initialize\""), received(&rig, "\"quit\"")), (2, 1));
}

#[test]
fn approval_can_be_required_for_some_of_a_servers_tools() {
    let rig = with_server("approval = ['quit']");
    rig.mock.script(in_turn([repeat("free"), Reply::call("shop__quit", "{}")]));
    rig.run("", 3);
    assert_eq!(rig.json(&format!("approvals {STORE}"))[0]["tool"], "shop__quit");
    assert_eq!(received(&rig, "tools/call"), 1);
}

#[test]
fn a_server_that_does_not_start_refuses_the_job() {
    assert_contains(with_server("command = ['sh', '-c', 'exit 1']").is_refused(), "shop");
}

#[test]
fn a_server_is_reached_over_http_with_its_headers() {
    let mut rig = Rig::new();
    rig.env("TOKEN", "t0ken").agent("tools = ['far__*']");
    rig.job("mcp.far = { url = '$URL/tools/mcp', headers.X-Token = '${TOKEN}' }");
    rig.mock.endpoint("mcp", |hit| {
        let (outcome, value) = match hit.arguments["method"].as_str() {
            None => return Answer::text(405, ""),
            Some(method) if method.starts_with("notifications/") => return Answer::text(202, ""),
            Some("initialize") => {
                let info = json!({"name": "far", "version": "1"});
                ("result", json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}))
            }
            Some("tools/list") => ("result", json!({"tools": [{"name": "time", "inputSchema": {"type": "object"}}]})),
            Some("tools/call") => ("result", json!({"content": [{"type": "text", "text": "teatime"}]})),
            Some(_) => ("error", json!({"code": -32601, "message": "no such method"})),
        };
        Answer::json(json!({"jsonrpc": "2.0", "id": hit.arguments["id"], outcome: value}))
    });
    rig.mock.script(in_turn([Reply::call("far__time", "{}")]));
    rig.completes();
    assert_contains(rig.mock.last_request().latest(), "teatime");
    assert!(rig.mock.hits("mcp").iter().all(|hit| hit.header("x-token") == "t0ken"));
}
