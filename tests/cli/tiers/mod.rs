//! Batches and flex: half the price, nothing paid for twice, and nothing in doubt after a kill.

mod crashes;
mod evidence;
mod flex;
mod money;
mod parking;
mod refusals;
mod reuse;

use std::collections::HashSet;

use axum::http::StatusCode;
use rustix::process::Signal;

use crate::support::*;

/// One for each provider's routes.
const INTERFACES: [Dialect; 2] = [Dialect::Messages, Dialect::Responses];

fn in_batches(dialect: Dialect, tasks: usize) -> Rig {
    let mut rig = Rig::on(dialect).with_work();
    rig.tasks(tasks).agent("tier = 'batch'").provider("batch_poll = '50ms'\nbatch_gather = '500ms'");
    rig.job("models.'mock/small'.tiers = { batch = 0.5, flex = 0.5 }");
    rig
}

/// Only the standard tier streams here.
fn bill(rig: &Rig) -> f64 {
    rig.mock.requests().iter().map(|request| if request.stream { request.cost } else { request.cost / 2.0 }).sum()
}

#[track_caller]
fn assert_each_paid_once(rig: &Rig) {
    let billed = rig.mock.requests_where(|request| request.cost > 0.0);
    let distinct: HashSet<_> = billed.iter().map(|request| (request.prompt(), request.turn())).collect();
    assert_eq!(distinct.len(), billed.len(), "a request was billed twice");
    let report = rig.json(&format!("report {STORE}"));
    assert_dollars(report["billed_usd"].as_f64().unwrap(), bill(rig));
    assert_eq!((report["estimated_usd"].as_f64(), report["reserved_usd"].as_f64()), (Some(0.0), Some(0.0)));
}

fn leave_open(rig: &Rig, tasks: usize, signal: Signal) -> String {
    rig.mock.batches().holds = true;
    let mut run = rig.start("").until("the batch", || rig.mock.batches().members() == tasks);
    run.signal(signal);
    run.finish().stderr
}

#[test]
fn a_row_that_gains_a_column_keeps_its_place_in_the_batch() {
    let rig = in_batches(Dialect::Messages, 1);
    leave_open(&rig, 1, Signal::TERM);
    let edited = json!({"prompt": "task 1", "team": "north"});
    rig.write("tasks.jsonl", edited.to_string());
    rig.mock.batches().holds = false;
    let row = rig.completes();
    assert_eq!((&row["input"], rig.mock.billed()), (&edited, 1));
    assert_dollars(row["answer_cost_usd"].as_f64().unwrap(), bill(&rig));
    assert_each_paid_once(&rig);
}

#[test]
fn a_tool_loop_runs_at_half_price_and_beyond_the_concurrency() {
    each(Dialect::ALL, |dialect| {
        let rig = in_batches(dialect, 20);
        rig.mock.script(|request| work(request, 2).reasoned());
        let rows = rig.run("--concurrency 2", 0);
        assert_eq!(rows[6].output(), "finished task 7");
        rows[6].assert_costs(rig.mock.bill_for("task 7") / 2.0);
        assert_each_paid_once(&rig);
        assert!(rig.mock.batches().all.len() < 30, "batches held no more than the concurrency");
        assert!(rig.mock.batches().files.is_empty());
        assert_dollars(rig.json(&format!("report {STORE}"))["tier_saving_usd"].as_f64().unwrap(), bill(&rig));
    });
}

#[test]
fn a_killed_runs_batch_is_reserved_and_is_collected_whatever_the_tier() {
    each(INTERFACES, |dialect| {
        let rig = in_batches(dialect, 5);
        leave_open(&rig, 5, Signal::KILL);
        let report = rig.json(&format!("report {STORE}"));
        assert!(report["estimated_usd"] == 0.0 && report["reserved_usd"].as_f64() > Some(0.0), "{report}");
        assert_eq!(report["open_batches"][0]["model"], "mock/small");

        rig.mock.batches().holds = false;
        assert_eq!(rig.run("--tier standard --write-off", 0).len(), 5);
        assert_eq!(rig.mock.requests_where(|request| request.stream).len(), 0);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn an_unacknowledged_batch_is_found_among_other_peoples() {
    each(INTERFACES, |dialect| {
        let mut rig = in_batches(dialect, 5);
        rig.provider("batch_size = 5\nbatch_gather = '1h'");
        rig.mock.batches().add_foreign(dialect, 5);
        rig.mock.batches().lost_acknowledgement = Some(StatusCode::GATEWAY_TIMEOUT);
        rig.run("", 0);
        assert_eq!(rig.mock.batches().all.len(), 2);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn only_what_an_expired_batch_lacks_goes_again_and_a_bad_member_fails_alone() {
    each(INTERFACES, |dialect| {
        let rig = in_batches(dialect, 12);
        rig.mock.batches().first_serves = Some(6);
        rig.mock.script(|request| match (request.prompt(), request.attempt) {
            ("task 3", _) => Reply::error(400, "invalid_request_error", "no such moon"),
            ("task 4", 0) => Reply::error(500, "api_error", "try again"),
            _ => Reply::say("done"),
        });
        let failed: Vec<_> = rig.run("", 1).into_iter().filter(|row| row["status"] == "failed").collect();
        assert_eq!(failed.iter().map(Row::id).collect::<Vec<_>>(), ["3"]);
        assert_contains(&failed[0]["error"], "no such moon");
        assert_each_paid_once(&rig);
    });
}

#[test]
fn a_batch_that_finds_no_room_is_split() {
    each(INTERFACES, |dialect| {
        let rig = in_batches(dialect, 20);
        rig.mock.batches().queue = Some(7);
        assert_eq!(rig.run("", 0).len(), 20);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn a_cap_holds_across_a_kill_and_buys_twice_as_much() {
    let mut rig = in_batches(Dialect::Chat, 40);
    rig.agent("max_output_tokens = 1000").job("job.budget_usd = 1.0").provider("batch_gather = '100ms'");
    rig.mock.script(|_| Reply::say("done").output_tokens(1000));
    rig.mock.batches().holds = true;
    rig.start("").until("a batch", || rig.mock.batches().members() > 0).kill();
    rig.mock.batches().holds = false;
    assert!(rig.run("", 3).len() >= 17, "at the standard price the cap covers 9");
    assert!(bill(&rig) <= 1.0);
    assert_each_paid_once(&rig);
}

#[test]
fn kills_at_any_moment_never_pay_twice() {
    each(INTERFACES, |dialect| {
        let mut rig = in_batches(dialect, 8);
        rig.provider("batch_gather = '30ms'\nbatch_size = 3");
        rig.mock.script(|request| work(request, 2));
        rig.job("tools.work.idempotent = true");
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..6 {
            let before = rig.mock.batches().all.len();
            let mut run = rig.start("");
            wait_until("a further batch", || rig.mock.batches().all.len() > before || run.has_exited());
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..40)));
            run.kill();
        }
        assert!(rig.run("", 0).iter().all(|row| row["turns"] == 3));
        assert_each_paid_once(&rig);
    });
}

#[test]
fn at_the_deadline_the_rest_goes_on_the_standard_tier() {
    each(INTERFACES, |dialect| {
        let mut rig = in_batches(dialect, 6);
        rig.provider("batch_size = 6\nbatch_gather = '1h'");
        leave_open(&rig, 6, Signal::KILL);
        rig.mock.batches().first_serves = Some(2);
        // Anthropic's batch cannot be told from other people's, and so not cancelled, if its id was lost.
        rig.mock.batches().all[0].is_cancelled = dialect == Dialect::Messages;
        rig.run("--deadline 200ms", 0);
        assert_eq!(rig.mock.requests_where(|request| request.stream).len(), 4);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn a_signal_leaves_a_batch_running_and_a_flag_cancels_it() {
    let mut rig = in_batches(Dialect::Chat, 6);
    rig.provider("batch_size = 6\nbatch_gather = '1h'");
    assert_contains(leave_open(&rig, 6, Signal::INT), "1 open batch with 6 requests");
    assert!(!rig.mock.batches().all[0].is_cancelled);
    assert_contains(rig.start("--fresh").exits(2).stderr, "--cancel-batches");

    rig.mock.batches().first_serves = Some(2);
    assert_eq!(rig.tasks(9).run("--cancel-batches", 3).len(), 2);
    assert_eq!((rig.mock.requests().len(), rig.mock.batches().members()), (2, 6));
    assert_each_paid_once(&rig);
}

#[test]
fn a_batch_that_cannot_be_found_stops_the_run_until_it_is_written_off() {
    let rig = in_batches(Dialect::Chat, 1);
    rig.mock.batches().denies = true;
    assert_contains(rig.start("").exits(3).stderr, "cannot be found");
    assert!(rig.json(&format!("report {STORE}"))["estimated_usd"].as_f64() > Some(0.0));
    assert_contains(rig.start("").exits(3).stderr, "cannot be found");
    assert_eq!(rig.mock.batches().all.len(), 1);

    rig.run("--write-off --tier standard", 0);
    assert_each_paid_once(&rig);
}

#[test]
fn a_long_loop_that_would_be_cheaper_live_is_warned_of() {
    each([(1, false), (5, true)], |(turns, is_warned)| {
        let mut rig = in_batches(Dialect::Chat, 1);
        rig.prompts([noise(20_000)]).provider("batch_gather = '1ms'").mock.script(move |request| work(request, turns));
        assert_eq!(rig.start("").exits(0).stderr.contains("on the standard tier"), is_warned);
    });
}

#[test]
fn a_tier_needs_its_price_and_a_batch_needs_a_store() {
    assert_contains(Rig::new().agent("tier = 'flex'").is_refused(), "tiers = { flex = 0.5 }");
    let rig = in_batches(Dialect::Chat, 1);
    assert_contains(rig.regie("run job.toml tasks.jsonl").exits(2).stderr, "needs a store");
    assert_contains(rig.start("--cluster nats://127.0.0.1:1").exits(2).stderr, "does not run on a cluster");
}

#[test]
fn flex_is_asked_for_and_billed_as_it_was_served() {
    let mut rig = in_batches(Dialect::Chat, 2);
    rig.agent("tier = 'flex'").provider("stream = false");
    rig.mock.script(|request| {
        let tier = if request.prompt() == "task 1" { "flex" } else { "default" };
        Reply::say("done").tamper(move |frames| frames[0]["service_tier"] = tier.into())
    });
    let rows = rig.run("", 0);
    assert_eq!(rig.mock.last_request().body["service_tier"], "flex");
    rows[0].assert_costs(rig.mock.bill_for("task 1") / 2.0);
    rows[1].assert_costs(rig.mock.bill_for("task 2"));
}

#[test]
fn flex_without_capacity_does_not_slow_the_standard_tier_after_the_deadline() {
    let rig = in_batches(Dialect::Chat, 30);
    rig.mock.script(|request| match request.body["service_tier"].as_str() {
        Some("flex") => Reply::error(429, "resource_unavailable", "No capacity.").header("retry-after", 3600),
        _ => Reply::say("done"),
    });
    assert_eq!(rig.run("--tier flex --deadline 1s", 0).len(), 30);
}

#[test]
fn the_simulated_model_serves_batches() {
    let rig = Rig::new().with_work();
    let standard = Row::parse_all(&rig.regie("run job.toml tasks.jsonl --model sim/any").exits(0).stdout);
    assert_dollars(rig.run("--model sim/any --tier batch", 0)[0].cost(), standard[0].cost() / 2.0);
}
