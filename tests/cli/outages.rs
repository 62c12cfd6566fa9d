//! A provider that fails: for one request, for a while, or for good.

use std::time::Duration;

use crate::support::*;

fn down() -> Reply {
    Reply::error(503, "server_is_overloaded", "no healthy upstream")
}

#[test]
fn a_refused_account_or_model_stops_the_job_and_fails_no_task() {
    let spend_limit = Reply::error(429, "rate_limit_error", "monthly limit").edit("message", |error| {
        drop(error.insert("details".into(), json!({"error_code": "enforced_spend_limit_reached"})))
    });
    let cases = [
        (Dialect::Messages, Reply::error(401, "authentication_error", "who are you")),
        (Dialect::Messages, Reply::error(402, "billing_error", "top up first")),
        (Dialect::Messages, Reply::error(404, "not_found_error", "model: small")),
        (
            Dialect::Messages,
            Reply::error(400, "invalid_request_error", "You have reached your specified API usage limits."),
        ),
        (Dialect::Messages, spend_limit),
        (Dialect::Chat, Reply::error(401, "invalid_api_key", "who are you")),
        (Dialect::Chat, Reply::error(402, "payment_required", "top up first")),
        (Dialect::Chat, Reply::error(404, "model_not_found", "never heard of it")),
        (Dialect::Chat, Reply::error(429, "insufficient_quota", "top up first")),
        (Dialect::Responses, Reply::error(429, "credit_balance_exhausted", "top up first")),
        (Dialect::Responses, Reply::error(429, "project_spend_limit_exceeded", "top up first")),
        (Dialect::Responses, Reply::error(429, "billing_not_active", "top up first")),
    ];
    each(cases, |(dialect, refusal)| {
        let mut rig = Rig::on(dialect);
        rig.tasks(300).job("job.concurrency = 16").mock.script(move |_| refusal.clone());
        assert_eq!(rig.run("", 3), []);
        assert!((1..=32).contains(&rig.mock.requests().len()), "{} requests", rig.mock.requests().len());
    });
}

#[test]
fn a_forbidden_row_fails_alone_and_a_forbidden_key_stops_the_job() {
    each([1, 5], |concurrency| {
        let mut rig = Rig::new();
        rig.prompts(["bad", "fine", "bad", "fine", "fine"]).mock.script(|request| match request.prompt() {
            "bad" => Reply::error(403, "forbidden", "not this one"),
            _ => Reply::say("done").after_ms(300),
        });
        let rows = rig.run(&format!("--concurrency {concurrency}"), 1);
        let failed = rows.iter().filter(|row| row["status"] == "failed").map(Row::id);
        assert_eq!(Vec::from_iter(failed), ["1", "3"]);

        rig.mock.script(|_| Reply::error(403, "forbidden", "not you"));
        assert_eq!(rig.run(&format!("--concurrency {concurrency} --fresh"), 3), []);
    });
}

#[test]
fn a_stopped_job_quotes_the_provider_and_goes_on_once_that_is_mended() {
    let mut rig = Rig::new();
    rig.tasks(5).mock.script(|_| Reply::error(402, "payment_required", "top up first"));
    assert_contains(rig.start("").exits(3).stderr, "top up first");
    rig.mock.script(|_| Reply::say("done"));
    assert_eq!(rig.run("", 0).len(), 5);
}

#[test]
fn every_wording_of_an_overflow_fails_its_task_as_context() {
    let cases = [
        Reply::error(400, "invalid_request_error", "prompt is too long: 9001 tokens > 9000 maximum"),
        Reply::error(400, "context_length_exceeded", "shorten your input"),
        Reply::error(400, "BadRequestError", "the maximum context length is 9000 tokens"),
        Reply::error(400, "exceed_context_size_error", "it does not fit"),
        Reply::error(400, "INVALID_ARGUMENT", "The input token count (9001) is too high")
            .tamper(|body| body[0] = json!([body[0]])),
    ];
    each(cases, |overflow| {
        let rig = Rig::new();
        rig.mock.script(move |_| overflow.clone());
        assert_eq!(rig.fails().kind(), "context");
    });
}

#[test]
fn the_provider_can_overrule_whether_a_status_is_retried() {
    each([(500, false), (400, true)], |(status, retry)| {
        let rig = Rig::new();
        rig.mock.script(at_first(Reply::error(status, "odd", "see the header").header("x-should-retry", retry)));
        assert_eq!(rig.ends()["status"], if retry { "completed" } else { "failed" });
    });
}

#[test]
fn a_request_that_keeps_failing_among_healthy_ones_fails_alone() {
    let (mut rig, mut failures) = (Rig::new().with_work(), Vec::new());
    rig.prompts(["poison", "busy"]).provider("max_retries = 1").agent("max_turns = 1000");
    // The other task keeps succeeding until well after the last retry.
    rig.mock.script(move |request| {
        if request.prompt() == "poison" {
            failures.push(request.at);
            return Reply::error(500, "server_error", "this one breaks us");
        }
        let is_over = failures.len() > 1 && failures[failures.len() - 1].elapsed() > Duration::from_secs(1);
        work(request, if is_over { 0 } else { usize::MAX }).after_ms(50)
    });
    let rows = rig.run("", 1);
    assert_eq!((rows[0].kind(), rows[1].output()), ("model", &json!("finished busy")));
    assert_contains(&rows[0]["error"]["message"], "this one breaks us");
}

#[test]
fn tasks_wait_out_an_outage_that_outlasts_their_retries() {
    let (mut rig, mut served, mut since) = (Rig::new(), 0, None);
    rig.tasks(50).job("job.concurrency = 10").provider("max_retries = 2");
    rig.mock.script(move |request| {
        served += 1;
        let is_down = served > 15 && since.get_or_insert(request.at).elapsed() < Duration::from_secs(2);
        if is_down { down() } else { Reply::say("done") }
    });
    assert_eq!((rig.run("", 0).len(), rig.mock.billed()), (50, 50));
    assert!(rig.mock.requests().len() <= 150, "it took {} requests", rig.mock.requests().len());
}

#[test]
fn an_outage_that_lasts_stops_the_job_and_fails_no_task() {
    let mut rig = Rig::new();
    rig.tasks(30).job("job.outage_timeout = '1s'").mock.script(|_| down());
    assert_eq!(rig.run("", 3), []);
}

#[test]
fn a_servers_task_is_not_answered_without_a_subagent_whose_model_stays_down() {
    let mut rig = Rig::new();
    rig.model("far", "large", Dialect::Chat).agent("subagents = ['aide']").job("job.outage_timeout = '1s'");
    rig.job("agents.aide = { model = 'far/large', description = 'Helps.' }");
    rig.mock.script(|request| match (request.prompt(), request.turn()) {
        ("Help.", _) => down(),
        (_, 0) => Reply::call("aide", json!({"prompt": "Help."})),
        _ => Reply::say("I had no help."),
    });
    let server = rig.serve("");
    server.submit(json!({"id": "t", "agent": "main", "input": "Go."}));
    let task = || server.get("/v1/tasks/t").json(200);
    wait_until("the task's end", || task()["status"] == "failed" || task()["status"] == "completed");
    assert_eq!(task()["error"]["kind"], "model", "{}", task());
}

#[test]
fn a_provider_that_cannot_be_reached_at_the_start_stops_the_job() {
    // Bound, so that nobody else gets the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut rig = Rig::new();
    rig.provider(&format!("base_url = 'http://{}/v1'", socket.local_addr().unwrap()));
    assert_eq!(rig.run("", 3), []);
}

#[test]
fn a_fallback_in_another_dialect_takes_over_in_mid_task() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect).with_work();
        rig.model("spare", "large", dialect.other()).agent("fallback = ['spare/large']").provider("max_retries = 1");
        rig.mock.script(|request| match (request.model.as_str(), request.turn()) {
            ("small", 1..) => down(),
            _ => work(request, 1).reasoned(),
        });
        let row = rig.completes();
        assert_eq!((&row["model"], rig.mock.hits("work").len()), (&json!("large"), 1));
        assert_eq!(rig.outcomes(), [Ok(json!({"task": "task 1", "turn": 0}))]);
        row.assert_costs(rig.mock.bill());
    });
}

#[test]
fn the_fallback_is_left_when_the_first_model_recovers() {
    let (mut rig, mut has_fallen_back) = (Rig::new(), false);
    rig.tasks(2000).job("job.concurrency = 2").provider("max_retries = 1");
    rig.model("spare", "large", Dialect::Messages).agent("fallback = ['spare/large']");
    rig.mock.script(move |request| {
        has_fallen_back |= request.model == "large";
        if has_fallen_back { Reply::say("done").after_ms(100) } else { down() }
    });
    let served = |model: &str| rig.mock.requests_where(|request| request.model == model && request.cost > 0.0).len();
    rig.start("").until("the first model's return", || served("small") >= 3).kill();
    assert!(served("large") > 0);
}
