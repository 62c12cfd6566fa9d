//! What a cap buys when something goes wrong, and how billed, doubtful and reserved money are told apart.

use std::time::Duration;

use crate::support::*;

/// It costs a cent. With the default output limit, its worst case is 82 cents.
fn short_reply() -> Reply {
    Reply::say("done").output_tokens(100)
}

/// Answers 502 for a second, once this many requests have had the reply.
fn gateway_fails_after(answered: usize, reply: Reply) -> impl FnMut(&Request) -> Reply + Send {
    let mut served = 0;
    let mut down_since = None;
    move |request| {
        served += 1;
        if served > answered && down_since.get_or_insert(request.at).elapsed() < Duration::from_secs(1) {
            Reply::error(502, "bad_gateway", "Bad gateway")
        } else {
            reply.clone()
        }
    }
}

/// The three figures of `regie report`, in dollars.
struct Money {
    billed: f64,
    in_doubt: f64,
    reserved: f64,
}

#[track_caller]
fn money(rig: &Rig) -> Money {
    let report = rig.json(&format!("report {STORE}"));
    let dollars = |key: &str| report[key].as_f64().unwrap_or_else(|| panic!("`{key}` is missing from {report}"));
    Money { billed: dollars("billed_usd"), in_doubt: dollars("estimated_usd"), reserved: dollars("reserved_usd") }
}

#[test]
fn a_tasks_budget_below_one_worst_case_survives_a_kill() {
    let mut rig = Rig::new();
    rig.tasks(4).agent("budget_usd = 0.4").mock.script(|_| Reply::never());
    rig.start("").until("four requests", || rig.mock.billed() == 4).kill();
    rig.mock.script(|_| short_reply());
    for row in rig.run("", 0) {
        assert!(row.cost() <= 0.4, "{row:?}");
        row.assert_covers(rig.mock.bill_for(row.prompt()));
    }
}

#[test]
fn a_tasks_budget_below_one_worst_case_survives_an_outage() {
    let mut rig = Rig::new();
    rig.tasks(40).job("job.concurrency = 10").agent("budget_usd = 0.4");
    rig.mock.script(gateway_fails_after(15, short_reply().after_ms(50)));
    assert_eq!((rig.run("", 0).len(), rig.mock.billed()), (40, 40));
}

/// A job of 200 tasks that cost $4 with [`two_cent_reply`], and whose worst cases are ten times that.
fn with_cap_of_nine_dollars() -> Rig {
    let mut rig = Rig::new();
    rig.tasks(200).job("job.budget_usd = 9").agent("max_output_tokens = 2000");
    rig
}

fn two_cent_reply() -> Reply {
    Reply::say("done").output_tokens(200).after_ms(100)
}

#[test]
fn a_short_outage_leaves_enough_of_the_cap_to_finish() {
    let rig = with_cap_of_nine_dollars();
    rig.mock.script(gateway_fails_after(50, two_cent_reply()));
    assert_eq!((rig.run("", 0).len(), rig.mock.billed()), (200, 200));
}

#[test]
fn a_kill_leaves_enough_of_the_cap_to_finish() {
    let rig = with_cap_of_nine_dollars();
    let mut served = 0;
    rig.mock.script(move |_| {
        served += 1;
        if served > 50 { Reply::never() } else { two_cent_reply() }
    });
    let run = rig.start("").until("a request that hangs", || rig.mock.requests().len() > 50);
    // The worst moment: all that may be in flight is in flight.
    rig.mock.wait_for_quiet(Duration::from_millis(500));
    run.kill();

    rig.mock.script(|_| two_cent_reply());
    assert_eq!(rig.run("", 0).len(), 200);
    let in_doubt = money(&rig).in_doubt;
    assert!(in_doubt > 0.0 && in_doubt <= 3.0, "${in_doubt} is in doubt");
}

#[test]
fn requests_in_flight_are_reserved_and_fall_in_doubt_only_when_the_run_dies() {
    let mut rig = Rig::new();
    rig.tasks(3).job("job.budget_usd = 10").agent("max_output_tokens = 1000");
    // Long enough that no limit is lowered for the others.
    rig.mock.script(|request| match request.prompt() {
        "task 1" => Reply::say("done").output_tokens(600),
        _ => Reply::never(),
    });
    let run = rig.start("").until("three requests", || rig.mock.billed() == 3);
    wait_until("one bill and two reservations", || {
        let live = money(&rig);
        live.billed > 0.0 && (0.2..0.3).contains(&live.reserved)
    });
    let live = money(&rig);
    assert_dollars(live.billed, rig.mock.bill_for("task 1"));
    assert_dollars(live.in_doubt, 0.0);

    run.kill();
    wait_until("the end of the reservations", || money(&rig).reserved == 0.0);
    let dead = money(&rig);
    assert_dollars(dead.billed, live.billed);
    assert_dollars(dead.in_doubt, live.reserved);
}

/// Kills a run of four tasks with all their requests in flight, which leaves over 40 cents in doubt.
fn with_four_lost_requests() -> Rig {
    let mut rig = Rig::new();
    rig.tasks(4).job("job.budget_usd = 10").agent("max_output_tokens = 1000").mock.script(|_| Reply::never());
    rig.start("").until("four requests", || rig.mock.billed() == 4).kill();
    rig.mock.script(|_| short_reply());
    rig
}

#[test]
fn money_in_doubt_counts_against_the_cap_until_it_is_written_off() {
    let mut rig = with_four_lost_requests();
    let lost = rig.mock.bill();
    assert_eq!((rig.run("--budget 0.4", 3).len(), rig.mock.requests().len()), (0, 4));
    assert_eq!(rig.run("--budget 0.4 --write-off", 0).len(), 4);

    // It stays written off.
    assert_eq!(rig.tasks(6).run("--budget 0.4", 0).len(), 6);
    let after = money(&rig);
    assert_dollars(after.billed, rig.mock.bill() - lost);
    assert_dollars(after.in_doubt + after.reserved, 0.0);
}

#[test]
fn a_write_off_covers_ended_tasks_but_no_later_doubt() {
    let mut rig = with_four_lost_requests();
    rig.run("", 0);
    let before = money(&rig);
    assert!(before.in_doubt > 0.4, "${} is in doubt", before.in_doubt);

    rig.run("--write-off", 0);
    let after = money(&rig);
    assert_dollars(after.in_doubt, 0.0);
    assert_dollars(after.billed, before.billed);

    rig.tasks(5).mock.script(at_first(Reply::error(502, "bad_gateway", "Bad gateway")));
    rig.run("", 0);
    let in_doubt = money(&rig).in_doubt;
    assert!(in_doubt > 0.0 && in_doubt < 0.2, "${in_doubt} is in doubt");
}

#[test]
fn a_generous_cap_lets_more_run_at_once_than_their_worst_cases_would() {
    let mut rig = Rig::new();
    rig.tasks(60).job("job.budget_usd = 25");
    // The first replies show how short replies are. The cap is less than 32 worst cases.
    let crowd = Gate::after(32);
    let mut served = 0;
    rig.mock.script(move |_| {
        served += 1;
        if served > 20 { Reply::say("done").behind(&crowd) } else { Reply::say("done").after_ms(200) }
    });
    assert_eq!(rig.run("", 0).len(), 60);
    assert!(rig.mock.requests().iter().any(|request| request.in_flight >= 32));
}

#[test]
fn a_long_reply_after_short_ones_still_gets_its_room() {
    let mut rig = Rig::new();
    rig.tasks(50).job("job.budget_usd = 6");
    rig.mock.script(|request| Reply::say("done").output_tokens(if request.prompt() == "task 40" { 6000 } else { 20 }));
    for row in rig.run("", 0) {
        assert_eq!(row.output(), "done");
        // A reply that was cut at a lowered limit is paid for too.
        row.assert_costs(rig.mock.bill_for(row.prompt()));
    }
}

#[test]
fn a_cap_keeps_money_for_the_tasks_that_are_parked() {
    let mut rig = Rig::new();
    // A task costs four cents, half of it before its approval. The first halves alone would use up the cap.
    rig.tasks(120).job("job.budget_usd = 2").agent("max_output_tokens = 200");
    rig.http_tool("work", "approval = true", Answer::echo).mock.script(|request| work(request, 1).output_tokens(200));
    loop {
        rig.run("", 3);
        let waiting = rig.json(&format!("approvals {STORE}"));
        let ids: Vec<_> = waiting.as_array().unwrap().iter().map(|call| call["id"].as_str().unwrap()).collect();
        if ids.is_empty() {
            break;
        }
        rig.regie(&format!("approve {STORE} {}", ids.join(" "))).exits(0);
    }
    assert!(rig.mock.bill() <= 2.0, "the bill is ${}", rig.mock.bill());
    let useful: f64 = rig.rows().iter().filter(|row| row["status"] == "completed").map(Row::cost).sum();
    assert!(useful >= 1.6, "only ${useful} went to completed tasks");
}

#[test]
fn a_resumed_job_needs_no_room_for_its_whole_output_limit() {
    let mut rig = Rig::new();
    // A request's worst case is $0.82, and a reply costs $0.01.
    rig.tasks(60).job("job.budget_usd = 1").mock.script(|_| Reply::say("done").output_tokens(100));
    rig.run("--limit 30", 0);
    assert_eq!(rig.run("", 0).len(), 60);
}

#[test]
fn a_row_that_the_cap_cannot_pay_for_lets_the_others_run() {
    let mut rig = Rig::new();
    let prompts = (0..20).map(|n| if n == 0 { "x".repeat(199_500) } else { format!("task {n}") });
    rig.prompts(prompts).job("job.budget_usd = 1").agent("max_output_tokens = 1000");
    assert_eq!(rig.run("", 3).len(), 19);
    assert_eq!(rig.run("--budget 2", 0).len(), 20);
}
