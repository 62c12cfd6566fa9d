//! Tools that are down, lose their answers, or meet the limits of this process.

use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::*;

/// Every kind of tool has this name here, and takes a `word` that says how to behave: `missing` gets an
/// error answer, `hang` no answer, and `lose` an answer that is lost. Any other is repeated.
const TOOL: &str = "shop__repeat";
const SECRET: &str = "plum-4711";

const COMMAND: &str = r#"#!/bin/sh
read -r line
echo "$line" >>calls.log
case $line in
*missing*) seq 20000 >&2; echo "LookupError with $GRANTED: no such thing" >&2; exit 1 ;;
*hang*) sleep 600 ;;
*lose*) kill -9 $$ ;;
esac
echo "$line"
"#;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Http,
    Command,
    Mcp,
    McpOverHttp,
}

const KINDS: [Kind; 4] = [Kind::Http, Kind::Command, Kind::Mcp, Kind::McpOverHttp];

struct Shop {
    rig: Rig,
    kind: Kind,
}

impl Shop {
    fn new(kind: Kind, settings: &str) -> Self {
        let mut rig = Rig::new();
        rig.env("GRANTED", SECRET);
        let down = rig.path("down");
        match kind {
            Kind::Http => {
                rig.http_tool(TOOL, settings, move |hit| {
                    if down.exists() {
                        return Answer::text(503, "down");
                    }
                    match hit.arguments["word"].as_str() {
                        Some("missing") => Answer::text(404, "no such thing"),
                        Some("hang") => Answer::never(),
                        Some("lose") => Answer::text(504, ""),
                        _ => Answer::echo(hit),
                    }
                });
            }
            Kind::Command => {
                rig.write("tool.sh", COMMAND);
                rig.tool(TOOL, &format!("command = ['./tool.sh']\nenv = ['GRANTED']\n{settings}"));
            }
            Kind::Mcp => {
                rig.write("server.sh", include_str!("support/mcp_server.sh"));
                rig.agent("tools = ['shop__*']");
                rig.job(&format!("[mcp.shop]\ncommand = ['sh', 'server.sh']\nenv = ['GRANTED']\n{settings}"));
            }
            Kind::McpOverHttp => {
                rig.mock.endpoint(TOOL, move |hit| if down.exists() { Answer::text(503, "") } else { mcp_answer(hit) });
                rig.agent("tools = ['shop__*']").job(&format!("[mcp.shop]\nurl = '$URL/tools/{TOOL}'\n{settings}"));
            }
        }
        let shop = Self { rig, kind };
        shop.set_down(false);
        shop
    }

    fn set_down(&self, is_down: bool) {
        match self.kind {
            Kind::Command => {
                let mode = if is_down { 0o644 } else { 0o755 };
                fs::set_permissions(self.rig.path("tool.sh"), fs::Permissions::from_mode(mode)).unwrap();
            }
            _ if is_down => self.rig.write("down", ""),
            _ => {
                let _ = fs::remove_file(self.rig.path("down"));
            }
        }
    }

    /// How many calls with this word have reached the tool.
    fn calls(&self, word: &str) -> usize {
        let received = match self.kind {
            Kind::Command => self.rig.read("calls.log"),
            Kind::Mcp => self.rig.read("mcp.log"),
            _ => self.rig.mock.hits(TOOL).iter().map(|hit| hit.arguments.to_string()).collect(),
        };
        received.matches(&format!("\"word\":\"{word}\"")).count()
    }

    fn unknown_outcomes(&self) -> Vec<Value> {
        let report = self.rig.json(&format!("report {STORE}"));
        report["unknown_outcomes"].as_array().unwrap().iter().map(|call| call["arguments"]["word"].clone()).collect()
    }
}

fn mcp_answer(hit: &Hit) -> Answer {
    let result = match hit.arguments["method"].as_str() {
        None => return Answer::text(405, ""),
        Some(method) if method.starts_with("notifications/") => return Answer::text(202, ""),
        Some("initialize") => {
            let info = json!({"name": "shop", "version": "1"});
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info})
        }
        Some("tools/list") => {
            let tools = ["repeat", "echo"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
            json!({"tools": tools})
        }
        Some("tools/call") => match hit.arguments["params"]["arguments"]["word"].as_str() {
            Some("missing") => json!({"content": [{"type": "text", "text": "no such thing"}], "isError": true}),
            Some("hang" | "freeze") => return Answer::never(),
            Some("lose") => return Answer::text(502, ""),
            word => json!({"content": [{"type": "text", "text": word}]}),
        },
        Some(_) => json!({}),
    };
    Answer::json(json!({"jsonrpc": "2.0", "id": hit.arguments["id"], "result": result}))
}

fn call(word: &str) -> Reply {
    Reply::call(TOOL, json!({"word": word}))
}

/// Calls the tool once, and then says whether it had an answer.
fn look_up(request: &Request, word: &str) -> Reply {
    match request.outcomes().last() {
        None => call(word),
        Some(Ok(_)) => Reply::say("real"),
        Some(Err(_)) => Reply::say("sorry"),
    }
}

fn apologies(rows: &[Row]) -> usize {
    rows.iter().filter(|row| row["output"] == "sorry").count()
}

/// A job of 150 tasks, whose first requests wait at `gate`. By then its tool has been set up.
fn long_job(kind: Kind, settings: &str, gate: &Gate) -> Shop {
    let mut shop = Shop::new(kind, settings);
    let gate = gate.clone();
    shop.rig.tasks(150).job("job.concurrency = 12");
    shop.rig.mock.script(move |request| look_up(request, "pear").behind(&gate));
    shop
}

#[test]
fn an_outage_is_waited_for() {
    each(cross(KINDS, ["idempotent = true", ""]), |(kind, settings)| {
        let gate = Gate::closed();
        let shop = long_job(kind, settings, &gate);
        let run = shop.rig.start("").until("a request", || shop.rig.mock.billed() > 0);
        shop.set_down(true);
        gate.open();
        shop.rig.mock.wait_for_quiet(Duration::from_secs(2));
        shop.set_down(false);
        run.exits(0);
        let rows = shop.rig.rows();
        assert_eq!(rows.len(), 150);
        let most = if settings.is_empty() { 40 } else { 0 };
        assert!(apologies(&rows) <= most, "{} rows were answered without their tool", apologies(&rows));
    });
}

#[test]
fn a_lasting_outage_stops_the_run_and_the_same_command_goes_on() {
    each(KINDS, |kind| {
        let gate = Gate::closed();
        let mut shop = long_job(kind, "", &gate);
        shop.rig.job("job.outage_timeout = '2s'");
        let run = shop.rig.start("").until("a request", || shop.rig.mock.billed() > 0);
        shop.set_down(true);
        gate.open();
        assert_contains(run.exits(3).stderr, "shop");

        shop.set_down(false);
        let rows = shop.rig.run("", 0);
        assert_eq!(rows.len(), 150);
        assert!(apologies(&rows) <= 40, "{} rows were answered without their tool", apologies(&rows));
        let errors: u64 = rows.iter().map(|row| row["tool_errors"].as_u64().unwrap()).sum();
        assert_eq!(errors, apologies(&rows) as u64);
    });
}

/// A shop that answers each call with the status that `status` gives for its word, unless that is 200.
fn guarded_shop(kind: Kind, settings: &str, status: impl Fn(&str) -> u16 + Send + 'static) -> Shop {
    let shop = Shop::new(kind, settings);
    shop.rig.mock.endpoint(TOOL, move |hit| {
        let word = hit.arguments["word"].as_str().or(hit.arguments["params"]["arguments"]["word"].as_str());
        match (word.map_or(200, &status), kind) {
            (200, Kind::Http) => Answer::echo(hit),
            (200, _) => mcp_answer(hit),
            (status, _) => Answer::text(status, &format!("not for {}", word.unwrap_or_default())),
        }
    });
    shop.rig.mock.script(|request| look_up(request, request.prompt()));
    shop
}

#[test]
fn refused_credentials_stop_the_run_and_a_good_key_finishes_it() {
    let sizes = [(401, 1, 1), (403, 4, 1), (407, 5, 8), (401, 60, 1), (403, 80, 8)];
    each(cross([Kind::Http, Kind::McpOverHttp], sizes), |(kind, (refusal, tasks, concurrency))| {
        let status = Arc::new(AtomicU16::new(refusal));
        let seen = Arc::clone(&status);
        let mut shop = guarded_shop(kind, "", move |_| seen.load(Relaxed));
        shop.rig.tasks(tasks).job(&format!("job.concurrency = {concurrency}"));
        assert_contains(shop.rig.start("").exits(3).stderr, "refuses its credentials");
        assert_eq!((shop.rig.rows().len(), shop.unknown_outcomes().len()), (0, 0));
        assert!(shop.rig.mock.requests().len() <= 40);

        status.store(200, Relaxed);
        let rows = shop.rig.run("", 0);
        assert_eq!((rows.len(), apologies(&rows), shop.rig.mock.requests().len()), (tasks, 0, tasks * 2));
    });
}

fn number_of(task: &str) -> usize {
    task.strip_prefix("task ").unwrap().parse().unwrap()
}

#[test]
fn a_key_that_is_revoked_midway_spoils_no_row() {
    each([401, 403], |refusal| {
        let calls = AtomicU16::new(0);
        let mut shop =
            guarded_shop(Kind::Http, "", move |_| if calls.fetch_add(1, Relaxed) < 30 { 200 } else { refusal });
        shop.rig.tasks(80).job("job.concurrency = 8");
        assert_eq!(apologies(&shop.rig.run("", 3)), 0);
    });
}

#[test]
fn a_denial_that_only_some_rows_get_goes_to_the_model() {
    each(cross([401, 403], [1, 16]), |(refusal, concurrency)| {
        let mut shop = guarded_shop(Kind::Http, "", move |task| if number_of(task) % 3 == 2 { 200 } else { refusal });
        shop.rig.tasks(30).job(&format!("job.concurrency = {concurrency}"));
        assert_eq!(apologies(&shop.rig.run("", 0)), 20);
        assert!(refusal == 401 || shop.calls("task 1") == 1);
    });
}

#[test]
fn each_run_gets_further_into_a_stretch_of_forbidden_rows() {
    let mut shop = guarded_shop(Kind::Http, "idempotent = true", |task| if number_of(task) <= 30 { 403 } else { 200 });
    shop.rig.tasks(40).job("job.concurrency = 1");
    shop.rig.run("", 3);
    assert_eq!(apologies(&shop.rig.run("", 0)), 30);
}

#[test]
fn an_approved_call_that_was_denied_access_needs_no_second_approval() {
    let status = Arc::new(AtomicU16::new(401));
    let seen = Arc::clone(&status);
    let shop = guarded_shop(Kind::Http, "approval = true", move |_| seen.load(Relaxed));
    shop.rig.run("", 3);
    let waiting = shop.rig.json(&format!("approvals {STORE}"));
    shop.rig.regie(&format!("approve {STORE} {}", waiting[0]["id"].as_str().unwrap())).exits(0);
    assert_contains(shop.rig.start("").exits(3).stderr, "refuses its credentials");
    status.store(200, Relaxed);
    assert_eq!(shop.rig.completes().output(), "real");
}

#[test]
fn a_call_that_was_never_sent_waits_and_is_not_unknown_after_a_stop() {
    // A port that is bound, and not listened on, refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut shop = Shop::new(Kind::Http, "");
    shop.rig.job(&format!("tools.{TOOL}.http.url = 'http://{}/'", socket.local_addr().unwrap()));
    shop.rig.job("job.outage_timeout = '1s'").mock.script(|request| look_up(request, "pear"));
    assert_contains(shop.rig.start("").exits(3).stderr, "shop");
    assert_eq!((shop.rig.rows().len(), shop.unknown_outcomes().len()), (0, 0));
    assert_lacks(shop.rig.regie(&format!("show {STORE} 1")).exits(0).stdout, "unknown");

    shop.rig.job(&format!("tools.{TOOL}.http.url = '$URL/tools/{TOOL}'"));
    assert_eq!((apologies(&shop.rig.run("", 0)), shop.calls("pear")), (0, 1));
}

#[test]
fn a_call_that_waits_for_file_descriptors_is_not_unknown_after_a_stop() {
    let mut shop = Shop::new(Kind::Command, "");
    shop.rig.write("tool.sh", "#!/bin/sh\ncat >>calls.log; until [ -e go ]; do sleep 0.1; done");
    shop.rig.tasks(20).mock.script(|request| look_up(request, "pear"));
    let run = shop.rig.regie_with("ulimit -n 256", &format!("run job.toml tasks.jsonl -o {OUTPUT}"), "");
    let mut run = run.until("the calls", || shop.rig.mock.requests().len() == 20 && shop.calls("pear") > 0);
    shop.rig.mock.wait_for_quiet(Duration::from_secs(1));
    run.signal(rustix::process::Signal::TERM);
    shop.rig.write("go", "");
    run.finish();
    assert_eq!(shop.unknown_outcomes().len(), 0);
    assert_eq!((apologies(&shop.rig.run("", 0)), shop.calls("pear")), (0, 20));
}

#[test]
fn a_servers_task_never_quotes_the_error_of_another() {
    each([503, 401], |status| {
        let mut shop = guarded_shop(Kind::Http, "idempotent = true", move |_| status);
        let server = shop.rig.job("job.outage_timeout = '2s'").serve("");
        for number in 0..15 {
            server.submit(json!({"id": format!("t{number}"), "input": format!("private-{number}.")}));
        }
        let task = |number| server.get(&format!("/v1/tasks/t{number}")).json(200).to_string();
        wait_until("the failures", || (0..15).all(|number| task(number).contains(r#""kind":"tool""#)));
        for number in 0..15 {
            assert_lacks(task(number).replace(&format!("private-{number}."), ""), "private-");
        }
    });
}

#[test]
fn a_server_logs_the_standard_error_of_a_shared_process_and_shows_it_in_no_task() {
    let shop = Shop::new(Kind::Mcp, "");
    shop.rig.mock.script(in_turn([call("missing"), call("lose")]));
    let mut server = shop.rig.serve("");
    server.submit(json!({"id": "order", "input": "Buy it."}));
    wait_until("the task's end", || server.get("/v1/tasks/order").json(200).to_string().contains("completed"));
    server.process.signal(rustix::process::Signal::TERM);
    let log = server.process.finish().stderr;
    for cause in ["LookupError with ${GRANTED}", "MemoryError with ${GRANTED}"] {
        assert_contains(&log, cause);
        assert_lacks(shop.rig.json(&format!("show {STORE} order")), cause);
    }
}

#[test]
fn error_answers_are_no_outage() {
    each(KINDS, |kind| {
        let mut shop = Shop::new(kind, "");
        shop.rig.tasks(40).job("job = { concurrency = 4, outage_timeout = '1ms' }");
        shop.rig.mock.script(|request| look_up(request, "missing"));
        let rows = shop.rig.run("", 0);
        assert_eq!((apologies(&rows), shop.calls("missing")), (40, 40));
        assert!(rows.iter().all(|row| row["tool_errors"] == 1));
        assert_eq!(shop.unknown_outcomes().len(), 0);
    });
}

#[test]
fn a_failed_call_can_fail_its_task() {
    each(KINDS, |kind| {
        let shop = Shop::new(kind, "on_error = 'fail'");
        shop.rig.mock.script(|request| look_up(request, "missing"));
        assert_eq!(shop.rig.fails().kind(), "tool");
        assert_eq!(shop.rig.mock.requests().len(), 1);
    });
}

#[test]
fn a_misspelt_on_error_is_refused() {
    each([Kind::Http, Kind::Mcp], |kind| {
        assert_contains(Shop::new(kind, "on_error = 'stop'").rig.is_refused(), "tell, fail");
    });
}

#[test]
fn a_call_that_times_out_or_loses_its_answer_is_unknown() {
    each(cross(KINDS, [("hang", "timeout = '3s'"), ("lose", "")]), |(kind, (word, settings))| {
        let shop = Shop::new(kind, settings);
        shop.rig.mock.script(in_turn([call(word)]));
        shop.rig.completes();
        let [outcome] = shop.rig.outcomes();
        assert_contains(outcome.unwrap_err(), "unknown");
        assert_eq!((shop.unknown_outcomes(), shop.calls(word)), (vec![json!(word)], 1));
    });
}

#[test]
fn a_lost_answer_of_an_idempotent_call_is_a_plain_failure() {
    each(KINDS, |kind| {
        let shop = Shop::new(kind, "idempotent = true");
        shop.rig.mock.script(in_turn([call("lose")]));
        shop.rig.completes();
        let [outcome] = shop.rig.outcomes();
        assert_lacks(outcome.unwrap_err(), "unknown");
        assert_eq!(shop.unknown_outcomes().len(), 0);
    });
}

#[test]
fn a_connection_that_is_lost_after_sending_is_unknown() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut shop = Shop::new(Kind::Http, "");
    shop.rig.job(&format!("tools.{TOOL}.http.url = 'http://{}/'", listener.local_addr().unwrap()));
    thread::spawn(move || listener.accept().unwrap().0.read_exact(&mut [0]));
    shop.rig.mock.script(in_turn([call("pear")]));
    shop.rig.completes();
    let [outcome] = shop.rig.outcomes();
    assert_contains(outcome.unwrap_err(), "unknown");
    assert_eq!(shop.unknown_outcomes(), ["pear"]);
}

#[test]
fn the_sent_call_of_a_cancelled_task_is_unknown() {
    each(KINDS, |kind| {
        let shop = Shop::new(kind, "timeout = '1h'");
        shop.rig.mock.script(in_turn([call("hang")]));
        let mut server = shop.rig.serve("");
        server.submit(json!({"id": "order", "input": "Buy it."}));
        wait_until("the call", || shop.calls("hang") == 1);
        assert_eq!(Row::from(server.post("/v1/tasks/order/cancel", json!({})).json(200)).kind(), "cancelled");
        server.process.signal(rustix::process::Signal::TERM);
        wait_until("the server's exit", || server.process.has_exited());
        assert_eq!(shop.unknown_outcomes(), ["hang"]);
    });
}

#[test]
fn a_person_sees_the_end_of_standard_error_without_secrets() {
    let cases = [
        (Kind::Command, "missing", "LookupError with ${GRANTED}"),
        (Kind::Mcp, "missing", "LookupError with ${GRANTED}"),
        (Kind::Mcp, "lose", "MemoryError with ${GRANTED}"),
    ];
    each(cases, |(kind, word, cause)| {
        let shop = Shop::new(kind, "");
        shop.rig.mock.script(in_turn([call(word)]));
        shop.rig.completes();
        for line in [format!("show {STORE} 1"), format!("report {STORE}")] {
            let shown = shop.rig.regie(&line).exits(0).stdout;
            assert_contains(&shown, cause);
            assert_lacks(&shown, SECRET);
        }
        let told = shop.rig.mock.last_request().transcript();
        assert_eq!(told.contains(cause), matches!(kind, Kind::Command), "{told}");
    });
}

#[test]
fn a_server_that_cannot_start_says_why_without_secrets() {
    let mut shop = Shop::new(Kind::Mcp, "");
    shop.rig.job("mcp.shop.command = ['sh', '-c', 'seq 20000 >&2; echo bad key $GRANTED >&2; exit 1']");
    let message = shop.rig.is_refused();
    assert_contains(&message, "bad key ${GRANTED}");
    assert_lacks(&message, SECRET);
}

/// Makes `first`, and then other calls until one is answered.
fn call_until_answered(rig: &mut Rig, first: Reply) {
    rig.agent("max_turns = 200").mock.script(move |request| match request.outcomes().last() {
        None => first.clone(),
        Some(Err(_)) => call(&format!("knock {}", request.turn())),
        Some(Ok(data)) => Reply::say(data.to_string()),
    });
}

#[test]
fn a_server_that_has_stopped_answering_is_terminated_and_restarted() {
    let mut shop = Shop::new(Kind::Mcp, "timeout = '2s'");
    call_until_answered(&mut shop.rig, call("freeze"));
    assert_contains(shop.rig.completes().output(), "knock");
    let log = shop.rig.read("mcp.log");
    let (before, after) = log.split_once("terminated").expect("the server should get SIGTERM");
    assert_eq!((before.matches("\"initialize\"").count(), after.matches("\"initialize\"").count()), (1, 1));
}

#[test]
fn a_session_that_has_stopped_answering_is_replaced() {
    let mut shop = Shop::new(Kind::McpOverHttp, "timeout = '2s'");
    let mut is_frozen = false;
    shop.rig.mock.endpoint(TOOL, move |hit| {
        if hit.arguments["method"] == "initialize" {
            is_frozen = false;
        }
        if hit.arguments["params"]["arguments"]["word"] == "freeze" {
            is_frozen = true;
        }
        if is_frozen { Answer::never() } else { mcp_answer(hit) }
    });
    call_until_answered(&mut shop.rig, call("freeze"));
    assert_contains(shop.rig.completes().output(), "knock");
    assert_eq!(shop.rig.mock.hits(TOOL).iter().filter(|hit| hit.arguments["method"] == "initialize").count(), 2);
}

#[test]
fn a_slow_server_is_not_restarted() {
    // The server takes these in turn, so the ping waits far longer than a silent server is given.
    let backlog = (1..=5).fold(call("slow"), |reply, n| reply.and_call(TOOL, json!({"word": "slow", "n": n})));
    let mut shop = Shop::new(Kind::Mcp, "timeout = '1s'");
    call_until_answered(&mut shop.rig, backlog);
    assert_contains(shop.rig.completes().output(), "knock");
    let log = shop.rig.read("mcp.log");
    assert_contains(&log, "\"ping\"");
    assert_eq!(log.matches("\"initialize\"").count(), 1);
}

#[test]
fn a_servers_tools_share_its_concurrency() {
    let mut shop = Shop::new(Kind::McpOverHttp, "server_concurrency = 2");
    let full = Gate::after(2);
    shop.rig.mock.endpoint(TOOL, move |hit| match hit.arguments["method"].as_str() {
        Some("tools/call") => mcp_answer(hit).behind(&full).after_ms(30),
        _ => mcp_answer(hit),
    });
    shop.rig.tasks(6).mock.script(in_turn([call("pear").and_call("shop__echo", json!({"word": "pear"}))]));
    shop.rig.run("", 0);
    let hits = shop.rig.mock.hits(TOOL);
    assert_eq!((shop.calls("pear"), hits.iter().map(|hit| hit.in_flight).max()), (12, Some(2)));
}

#[test]
fn a_servers_tools_share_its_rate() {
    let mut shop = Shop::new(Kind::McpOverHttp, "server_rate = '2/s'");
    shop.rig.tasks(4).mock.script(in_turn([call("pear").and_call("shop__echo", json!({"word": "pear"}))]));
    let start = Instant::now();
    shop.rig.run("", 0);
    assert_eq!(shop.calls("pear"), 8);
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn calls_wait_for_file_descriptors() {
    each([Kind::Command, Kind::Http], |kind| {
        let mut shop = Shop::new(kind, "concurrency = 300");
        shop.rig.write("tool.sh", "#!/bin/sh\nsleep 0.1; cat");
        shop.rig.mock.endpoint(TOOL, |hit| Answer::echo(hit).after_ms(100));
        shop.rig.tasks(300).mock.script(|request| look_up(request, "pear").after_ms(200));
        shop.rig.regie_with("ulimit -n 256", &format!("run job.toml tasks.jsonl -o {OUTPUT}"), "").exits(0);
        let rows = shop.rig.rows();
        assert_eq!((rows.len(), apologies(&rows), shop.rig.mock.requests().len()), (300, 0, 600));
    });
}
