//! The provider's limits, declared or found out.

use std::time::{Duration, Instant, SystemTime};

use crate::support::*;

fn too_many() -> Reply {
    Reply::error(429, "rate_limit_exceeded", "too many requests")
}

#[test]
fn requests_in_flight_reach_their_limit_and_keep_to_it() {
    each(
        ["job.concurrency = 3", "providers.mock.max_in_flight = 3", "models.'mock/small'.max_in_flight = 3"],
        |limit| {
            let (mut rig, full) = (Rig::new(), Gate::after(3));
            rig.tasks(12).job(limit).mock.script(move |_| Reply::say("done").behind(&full).after_ms(30));
            rig.run("", 0);
            assert_eq!(rig.mock.requests().iter().map(|request| request.in_flight).max(), Some(3));
        },
    );
}

#[test]
fn a_declared_rate_is_paced_and_waiting_for_it_times_nothing_out() {
    each(["providers.mock", "models.'mock/small'"], |table| {
        let (mut rig, start) = (Rig::new(), Instant::now());
        rig.tasks(14).job(&format!("{table}.requests_per_minute = 240")).agent("timeout = '3s'");
        assert_eq!(rig.run("", 0).len(), 14);
        assert!(rig.mock.last_request().at - start >= Duration::from_secs(3));
    });
}

#[test]
fn tokens_are_not_used_faster_than_declared() {
    let (mut rig, start) = (Rig::new(), Instant::now());
    rig.prompts(vec![noise(8000); 60]).provider("tokens_per_minute = 30000").agent("max_output_tokens = 10");
    let run = rig.start("").until("a request", || rig.mock.billed() > 0);
    let first = Instant::now();
    run.until("time to overrun", || first.elapsed() > Duration::from_secs(1)).kill();

    // A minute's worth may go at once.
    let allowed = 30_000.0 + 500.0 * start.elapsed().as_secs_f64();
    let used: u64 = rig.mock.requests().iter().map(|request| request.input_tokens()).sum();
    assert!(used as f64 <= allowed, "{used} tokens were used");
}

#[test]
fn a_request_larger_than_the_token_limit_still_runs() {
    assert_eq!(Rig::new().prompts([noise(8000)]).provider("tokens_per_minute = 500").completes().output(), "done");
}

#[test]
fn a_rate_is_learnt_from_the_headers_of_a_reply() {
    each([Dialect::Messages, Dialect::Chat], |dialect| {
        let mut rig = Rig::on(dialect);
        rig.tasks(3).job("job.concurrency = 1");
        rig.mock.script(move |_| match dialect {
            Dialect::Messages => {
                let refilled = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(2));
                Reply::say("done")
                    .header("anthropic-ratelimit-requests-limit", 60)
                    .header("anthropic-ratelimit-requests-remaining", 0)
                    .header("anthropic-ratelimit-requests-reset", refilled)
            }
            _ => Reply::say("done")
                .header("x-ratelimit-limit-requests", 60)
                .header("x-ratelimit-remaining-requests", 0)
                .header("x-ratelimit-reset-requests", "1s"),
        });
        rig.run("", 0);
        assert!(rig.mock.last_request().at - rig.mock.requests()[0].at >= Duration::from_millis(800));
    });
}

#[test]
fn an_undeclared_limit_loses_no_task_and_uses_up_no_retries() {
    each([too_many(), Reply::error(429, "slow_down", "ramp up more slowly")], |refusal| {
        let (mut rig, mut free_at) = (Rig::new(), Instant::now());
        rig.tasks(40).provider("max_retries = 1");
        // Forty a second, of which ten can be saved up.
        rig.mock.script(move |request| {
            if free_at > request.at + Duration::from_millis(250) {
                return refusal.clone().header("retry-after-ms", 200);
            }
            free_at = free_at.max(request.at) + Duration::from_millis(25);
            Reply::say("done")
        });
        assert_eq!((rig.run("", 0).len(), rig.mock.billed()), (40, 40));
        assert!(rig.mock.requests().len() <= 100, "it took {} requests", rig.mock.requests().len());
    });
}

#[test]
fn each_retry_after_is_waited_out_and_costs_nothing() {
    let mut rig = Rig::new();
    rig.provider("max_retries = 1").mock.script(|request| match request.attempt {
        0 => too_many().header("retry-after", 1),
        1 => too_many().header("retry-after-ms", 1200),
        _ => Reply::say("done"),
    });
    rig.completes().assert_costs(rig.mock.bill());
    let at: Vec<_> = rig.mock.requests().iter().map(|request| request.at).collect();
    assert!(at[1] - at[0] >= Duration::from_millis(1000) && at[2] - at[1] >= Duration::from_millis(1200), "{at:?}");
}

#[test]
fn one_retry_after_holds_back_every_task() {
    let (mut rig, both) = (Rig::new().with_work(), Gate::after(2));
    rig.prompts(["told", "bystander"]);
    rig.mock.script(move |request| match (request.prompt(), request.turn() + request.attempt) {
        ("told", 0) => too_many().header("retry-after", 2).behind(&both),
        (_, 0) => work(request, 1).behind(&both).after_ms(1200),
        _ => Reply::say("done"),
    });
    rig.run("", 0);
    let requests = rig.mock.requests();
    assert!(requests[2].at - requests[1].at >= Duration::from_secs(2), "`{}` did not wait", requests[2].prompt());
}

#[test]
fn one_request_warms_the_cache_for_a_long_shared_prefix() {
    let mut rig = Rig::on(Dialect::Messages);
    rig.tasks(8).agent(&format!("system = '{}'", noise(40_000))).mock.script(|_| Reply::say("done").after_ms(200));
    rig.run("", 0);
    let requests = rig.mock.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_millis(200));
}
