//! What a cap lets go, and at which output limit.

use super::*;

/// A request whose input is free, and whose 1,000 tokens of output cost a cent each.
fn wordy(rig: &Rig) -> Demand {
    let demand = rig.demand(0);
    Demand { quote: Quote { usd_per_output_token: Usd::new(0.01), ..demand.quote }, ..demand }
}

fn reply_with(reservation: Reservation, output_tokens: u64) {
    let cost = Spend { usd: Usd::new(0.01) * output_tokens, tokens: output_tokens };
    reservation.settle_reply(Bill::Known(cost), Some(Usage::new(0, output_tokens)), HeaderLimits::default());
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_money_only_while_another_is_in_flight() {
    let rig = Rig::capped(10);
    let entry = rig.entry();
    let first = entry.admit(rig.demand(6)).await.unwrap();
    let mut second = pin!(entry.admit(rig.demand(6)));
    assert!(is_pending(second.as_mut()));
    succeed(first, 1);
    // Its outcome is unknown, so all of its reservation is spent.
    drop(second.await.unwrap());
    assert_eq!(rig.admission.snapshot().in_doubt, usd(6));
    let stop = StopReason::Budget { cap: usd(10), spent: usd(7), needed: usd(6) };
    assert!(matches!(entry.admit(rig.demand(6)).await, Err(NotAdmitted::Stopped(reason)) if reason == stop));
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_stake_a_quarter_of_what_is_left() {
    let rig = Rig::capped(100);
    let entry = rig.entry();
    let mut all = pin!(join_all((0..20).map(|_| entry.admit(rig.demand(5)))));
    assert!(is_pending(all.as_mut()));
    assert_eq!(rig.admission.snapshot().reserved, usd(25));
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_lowered_only_after_a_reply_and_to_twice_the_longest_at_least() {
    let rig = Rig::capped(20);
    let entry = rig.entry();
    let first = entry.admit(wordy(&rig)).await.unwrap();
    assert_eq!(first.output_limit(), 1000);
    reply_with(first, 100);
    let lowered = entry.admit(wordy(&rig)).await.unwrap();
    assert_eq!(lowered.output_limit(), 200);
    reply_with(lowered, 200);
    assert_eq!(entry.admit(Demand { too_low: Some(200), ..wordy(&rig) }).await.unwrap().output_limit(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_cap_far_above_the_stakes_lowers_no_limit_unless_requests_are_failing() {
    let rig = Rig::capped(1000);
    let entry = rig.entry();
    reply_with(entry.admit(wordy(&rig)).await.unwrap(), 100);
    assert_eq!(entry.admit(wordy(&rig)).await.unwrap().output_limit(), 1000);
    assert_eq!(entry.admit(Demand { failures: 1, ..wordy(&rig) }).await.unwrap().output_limit(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_request_stakes_half_of_its_tasks_money_and_the_task_fails_when_none_is_left() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let budget = BudgetNode::for_branch(None, Spend { usd: usd(12), ..Spend::UNLIMITED }, Spend::default());
    let demand = Demand { budget: Some(budget), ..wordy(&rig) };
    // Each is lost in flight. Half of the last 300 would be too little for a reply, so it takes all.
    for limit in [600, 300, 300] {
        assert_eq!(entry.admit(demand.clone()).await.unwrap().output_limit(), limit);
    }
    assert!(matches!(entry.admit(demand).await, Err(NotAdmitted::OverBudget(_))));
    assert!(rig.admission.stop_reason().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_new_task_leaves_the_money_that_started_ones_will_need_even_while_they_are_parked() {
    let rig = Rig::capped(100);
    let [started, new] = [(); 2].map(|()| rig.entry());
    started.take_slot(new_task(60)).await.unwrap();
    let mut waiting = new.take_slot(new_task(60));
    started.free_slot();
    assert!(is_pending(&mut waiting));
    let snapshot = rig.admission.snapshot();
    assert_eq!((snapshot.live, snapshot.waiting), (0, [(Wait::Budget, 1)].into()));

    started.take_slot(Arrival::Returning).await.unwrap();
    succeed(started.admit(rig.demand(60)).await.unwrap(), 45);
    assert!(is_pending(&mut waiting));
    started.end();
    assert_eq!(waiting.now_or_never(), Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_higher_cap_lets_a_waiting_task_start_and_a_lower_one_stops_the_job() {
    let rig = Rig::capped(100);
    let [started, new] = [(); 2].map(|()| rig.entry());
    started.take_slot(new_task(60)).await.unwrap();
    let mut waiting = new.take_slot(new_task(60));
    assert!(is_pending(&mut waiting));
    rig.admission.control(Control::Budget(usd(120)));
    assert_eq!(waiting.now_or_never(), Some(Ok(())));
    rig.admission.control(Control::Budget(usd(5)));
    assert!(matches!(new.admit(rig.demand(6)).await, Err(NotAdmitted::Stopped(StopReason::Budget { .. }))));
}

#[tokio::test(start_paused = true)]
async fn budgets_wait_for_their_siblings_charge_their_ancestors_and_hold_up_nobody_else() {
    let rig = Rig::capped(1000);
    let user = Budget::new(usd(12), usd(2));
    let entry = rig.entry();
    let task_cap = Spend { usd: usd(8), ..Spend::UNLIMITED };
    let [left, right] = [(); 2].map(|()| BudgetNode::for_branch(Some(Arc::clone(&user.0)), task_cap, Spend::default()));
    let from = |budget: &Arc<BudgetNode>, amount| Demand { budget: Some(Arc::clone(budget)), ..rig.demand(amount) };
    assert!(matches!(entry.admit(from(&left, 9)).await, Err(NotAdmitted::OverBudget(_))));

    let held = entry.admit(from(&left, 7)).await.unwrap();
    let mut waiting = pin!(entry.admit(from(&right, 7)));
    assert!(is_pending(waiting.as_mut()));
    succeed(entry.admit(rig.demand(1)).now_or_never().unwrap().unwrap(), 1);
    succeed(held, 3);
    succeed(waiting.now_or_never().unwrap().unwrap(), 6);

    assert_eq!((user.left(), rig.admission.snapshot().spent), (usd(1), usd(10)));
    assert!(matches!(entry.admit(from(&left, 2)).await, Err(NotAdmitted::OverBudget(_))));
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_two_runtimes_share_holds_and_wakes_both() {
    let rigs = [Rig::plain(), Rig::plain()];
    let entries = rigs.each_ref().map(Rig::entry);
    let shared = Budget::new(usd(10), Usd::ZERO);
    let demand = |rig: &Rig| Demand { budget: Some(Arc::clone(&shared.0)), ..rig.demand(6) };
    let first = entries[0].admit(demand(&rigs[0])).await.unwrap();
    let mut second = pin!(entries[1].admit(demand(&rigs[1])));
    assert!(is_pending(second.as_mut()));
    succeed(first, 1);
    succeed(second.await.unwrap(), 6);
    assert_eq!(shared.left(), usd(3));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_for_a_rate_holds_no_money() {
    let limits = Limits { requests_per_minute: Some(1), ..Limits::default() };
    let rig = Rig::new(Settings { budget: Some(usd(100)), ..SETTINGS }, limits);
    let entry = rig.entry();
    succeed(rig.admit(&entry).await, 0);
    let mut queued = pin!(entry.admit(rig.demand(20)));
    assert!(is_pending(queued.as_mut()));
    assert_eq!(rig.admission.snapshot().reserved, Usd::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_before_it_could_leave_is_free() {
    let rig = Rig::capped(10);
    let mut reservation = rig.entry().admit(rig.demand(6)).await.unwrap();
    assert!(is_pending(reservation.prepare(std::future::pending::<Result<(), ()>>())));
    drop(reservation);
    assert_eq!(rig.admission.snapshot().spent, Usd::ZERO);
}
