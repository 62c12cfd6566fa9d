//! Admission and purses, on tokio's paused clock.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::{Instant, sleep, timeout};

use super::admission::Permit;
use super::*;
use crate::usage::{Spend, Usage, Usd};

const OUTAGE_TIMEOUT: Duration = Duration::from_secs(600);

/// One provider with two models.
struct Rig {
    admission: Arc<Admission>,
    lanes: [LaneId; 2],
    began: Instant,
}

impl Rig {
    fn new(cap: Option<u64>, limits: Limits) -> Self {
        let mut scheduler = Scheduler::new(cap.map(usd), Usd::ZERO, OUTAGE_TIMEOUT);
        let lanes =
            ["p/a", "p/b"].map(|model| scheduler.lane((&"p".into(), limits), (&model.into(), Limits::default())));
        Self { admission: Admission::start(scheduler), lanes, began: Instant::now() }
    }

    /// A request of a task that has started, with 2,000 tokens by estimate.
    fn demand(&self, worst_case: u64) -> Demand {
        let (lane, worst_case) = (self.lanes[0], usd(worst_case));
        Demand {
            lane,
            worst_case,
            new_task: None,
            likely_input: 1000,
            max_output: 1000,
            has_fallback: false,
            failures: 0,
        }
    }

    async fn admit<'a>(&self, seat: &'a Seat) -> Permit<'a> {
        seat.admit(self.demand(0)).await.unwrap()
    }

    fn millis(&self) -> u128 {
        self.began.elapsed().as_millis()
    }
}

fn usd(dollars: u64) -> Usd {
    Usd::new(1.0) * dollars
}

fn succeed(permit: Permit<'_>, cost: u64) {
    permit.succeed(usd(cost), None, HeaderLimits::default());
}

fn failure(class: FailureClass) -> Failure<'static> {
    Failure { class, message: "no", retry_after: None }
}

fn fail(permit: Permit<'_>, class: FailureClass, witness: &mut Witness) -> Verdict {
    permit.fail(Usd::ZERO, failure(class), HeaderLimits::default(), witness)
}

#[tokio::test(start_paused = true)]
async fn a_providers_rate_paces_all_its_models_evenly() {
    let rig = Rig::new(None, Limits { requests_per_minute: Some(600), ..Limits::default() });
    let seat = rig.admission.seat();
    let requests = [0, 1, 0, 1].map(async |model| {
        let permit = seat.admit(Demand { lane: rig.lanes[model], ..rig.demand(0) }).await.unwrap();
        (rig.millis(), permit.waited_for())
    });
    let paced = Some(Wait::RequestRate);
    assert_eq!(join_all(requests).await, [(0, None), (100, paced), (200, paced), (300, paced)]);
}

#[tokio::test(start_paused = true)]
async fn an_announced_rate_is_adopted_unless_one_is_declared() {
    for (declared, third_at) in [(None, 1000), (Some(600), 200)] {
        let rig = Rig::new(None, Limits { requests_per_minute: declared, ..Limits::default() });
        let seat = rig.admission.seat();
        for _ in 0..3 {
            rig.admit(&seat).await.succeed(
                Usd::ZERO,
                None,
                HeaderLimits { requests: Some(60), ..HeaderLimits::default() },
            );
        }
        assert_eq!(rig.millis(), third_at);
    }
}

#[tokio::test(start_paused = true)]
async fn an_estimate_of_tokens_is_settled_by_the_count() {
    for (counted, next_at) in [(None, 2000), (Some(Usage::new(400, 100)), 500), (Some(Usage::new(4000, 1000)), 5000)] {
        let rig = Rig::new(None, Limits { tokens_per_minute: Some(60_000), ..Limits::default() });
        let seat = rig.admission.seat();
        rig.admit(&seat).await.succeed(Usd::ZERO, counted, HeaderLimits::default());
        assert_eq!((rig.admit(&seat).await.waited_for(), rig.millis()), (Some(Wait::TokenRate), next_at));
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_goes_to_a_started_task_before_an_older_new_one() {
    let rig = Rig::new(None, Limits { max_in_flight: Some(1), ..Limits::default() });
    let [holder, new, started] = [(); 3].map(|()| rig.admission.seat());
    let held = rig.admit(&holder).await;
    let mut new = pin!(new.admit(Demand { new_task: Some(Usd::ZERO), ..rig.demand(0) }));
    let mut started = pin!(rig.admit(&started));
    assert!(new.as_mut().now_or_never().is_none() && started.as_mut().now_or_never().is_none());
    assert_eq!(rig.admission.snapshot().waiting, [(Wait::InFlight, 2)].into());

    drop(held);
    let held = started.now_or_never().unwrap();
    assert!(new.as_mut().now_or_never().is_none());
    drop(held);
    assert!(new.now_or_never().unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_every_task_and_lets_them_go_one_by_one() {
    let rig = Rig::new(None, Limits::default());
    let seats = [(); 3].map(|()| rig.admission.seat());
    let refusal = Failure { retry_after: Some(Duration::from_secs(3)), ..failure(FailureClass::RateLimited) };
    let verdict = rig.admit(&seats[0]).await.fail(Usd::ZERO, refusal, HeaderLimits::default(), &mut Witness::default());
    assert!(!verdict.counts);
    let times = seats.iter().map(|seat| rig.admit(seat).map(|_| rig.millis()));
    assert_eq!(join_all(times).await, [3000, 3200, 3400]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_uses_up_a_retry_only_if_others_get_through() {
    let rig = Rig::new(None, Limits::default());
    let (bad, good, witness) = (rig.admission.seat(), rig.admission.seat(), &mut Witness::default());
    assert!(!fail(rig.admit(&bad).await, FailureClass::Failed, witness).counts);
    succeed(rig.admit(&good).await, 0);
    assert!(fail(rig.admit(&bad).await, FailureClass::Failed, witness).counts);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_makes_way_for_a_fallback_until_a_probe_succeeds() {
    let rig = Rig::new(None, Limits::default());
    let (seat, witness) = (rig.admission.seat(), &mut Witness::default());
    for at in [0, 0, 0, 0, 0, 250, 750] {
        fail(rig.admit(&seat).await, FailureClass::Failed, witness);
        assert_eq!(rig.millis(), at);
    }
    assert_eq!(rig.admission.choose(&rig.lanes, 0), Ok(1));
    succeed(rig.admit(&seat).await, 0);
    assert_eq!((rig.admission.choose(&rig.lanes, 0), rig.millis()), (Ok(0), 1750));
    assert!(rig.admit(&seat).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_outage_stops_the_job_at_its_timeout() {
    let rig = Rig::new(None, Limits::default());
    let (seat, witness) = (rig.admission.seat(), &mut Witness::default());
    while let Ok(permit) = seat.admit(rig.demand(0)).await {
        assert!(!fail(permit, FailureClass::Failed, witness).counts && witness.failures < 100);
    }
    assert!(matches!(rig.admission.stop_reason(), Some(StopReason::Outage { .. })));
    assert_eq!(rig.began.elapsed(), OUTAGE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_refused_key_stops_the_job_unless_there_is_a_fallback() {
    let rig = Rig::new(None, Limits::default());
    let seat = rig.admission.seat();
    fail(rig.admit(&seat).await, FailureClass::DeadEnd, &mut Witness::default());
    assert_eq!(seat.admit(rig.demand(0)).await.unwrap_err(), Refusal::ChooseAgain);
    assert_eq!(rig.admission.choose(&rig.lanes, 0), Ok(1));
    assert!(matches!(rig.admission.choose(&rig.lanes[..1], 0), Err(StopReason::Provider { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_money_only_while_another_is_in_flight() {
    let rig = Rig::new(Some(10), Limits::default());
    let seat = rig.admission.seat();
    let first = seat.admit(rig.demand(6)).await.unwrap();
    let mut second = pin!(seat.admit(rig.demand(6)));
    assert!(second.as_mut().now_or_never().is_none());
    succeed(first, 1);
    // Its outcome is unknown, so all of its reservation is spent.
    drop(second.await.unwrap());
    let stop = StopReason::Budget { cap: usd(10), spent: usd(7), needed: usd(6) };
    assert_eq!(seat.admit(rig.demand(6)).await.unwrap_err(), Refusal::Stopped(stop));
}

#[tokio::test(start_paused = true)]
async fn a_new_task_leaves_the_money_that_started_ones_will_need() {
    let rig = Rig::new(Some(100), Limits::default());
    let (started, new) = (rig.admission.seat(), rig.admission.seat());
    let first_request = Demand { new_task: Some(usd(60)), ..rig.demand(10) };
    succeed(started.admit(first_request).await.unwrap(), 5);
    let mut new = pin!(new.admit(first_request));
    assert!(new.as_mut().now_or_never().is_none());
    succeed(started.admit(rig.demand(10)).now_or_never().unwrap().unwrap(), 5);
    drop(started);
    assert_eq!(new.now_or_never().unwrap().unwrap().waited_for(), Some(Wait::Budget));
}

fn dollars(amount: u64) -> Spend {
    Spend { usd: usd(amount), tokens: 0 }
}

/// Reserves `amount`, or fails with what is unspent.
fn exactly(amount: u64) -> impl Fn(Spend) -> Result<(Spend, ()), Usd> {
    move |unspent| if unspent.usd < usd(amount) { Err(unspent.usd) } else { Ok((dollars(amount), ())) }
}

#[tokio::test]
async fn purses_wait_for_their_siblings_and_charge_their_ancestors() {
    let budget = Budget::new(usd(12), usd(2));
    let [left, right] = [(); 2].map(|()| Purse::new(Some(Arc::clone(&budget.0)), dollars(8), Spend::default()));
    assert_eq!(left.reserve(exactly(9)).await.unwrap_err(), usd(8));

    let (mut held, ()) = left.reserve(exactly(7)).await.unwrap();
    let mut waiting = pin!(right.reserve(exactly(7)));
    assert!(waiting.as_mut().now_or_never().is_none());
    held.charge(dollars(3));
    drop(held);
    waiting.now_or_never().unwrap().unwrap().0.charge(dollars(6));

    assert_eq!(budget.left(), usd(1));
    assert_eq!(left.reserve(exactly(2)).await.unwrap_err(), usd(1));
}

/// One request of a generated task.
#[derive(Clone, Copy, Debug)]
struct Attempt {
    model: usize,
    worst_case: u64,
    cost: u64,
    millis: u64,
    class: Option<FailureClass>,
}

fn any_attempt() -> impl Strategy<Value = Attempt> {
    use FailureClass::*;
    let class = prop::sample::select(vec![RateLimited, Overloaded, Unreachable, Failed, Rejected, Forbidden, DeadEnd]);
    (0..2_usize, 0..20_u64, 0..20_u64, 0..50_u64, prop::option::weighted(0.3, class)).prop_map(
        |(model, worst_case, cost, millis, class)| Attempt {
            model,
            worst_case,
            cost: cost.min(worst_case),
            millis,
            class,
        },
    )
}

/// `bill` is the most that the provider could charge, counted apart from the ledger.
async fn perform(rig: &Rig, attempts: &[Attempt], bill: &Cell<u64>, cap: u64) {
    let (seat, witness) = (rig.admission.seat(), &mut Witness::default());
    for &Attempt { model, worst_case, cost, millis, class } in attempts {
        let demand = Demand { lane: rig.lanes[model], new_task: Some(usd(worst_case * 3)), ..rig.demand(worst_case) };
        let Ok(permit) = seat.admit(demand).await else { continue };
        bill.update(|bill| bill + worst_case);
        let books = rig.admission.snapshot();
        assert!(bill.get() <= cap && books.spent + books.reserved <= usd(cap), "{bill:?}, {books:?}");

        sleep(Duration::from_millis(millis)).await;
        bill.update(|bill| bill - worst_case + cost);
        match class {
            None => succeed(permit, cost),
            Some(class) => _ = permit.fail(usd(cost), failure(class), HeaderLimits::default(), witness),
        }
    }
    seat.mark_whole();
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_interleaving_passes_the_cap_or_leaves_a_waiter(
        cap in 0..400_u64,
        max_in_flight in prop::option::of(1..4_usize),
        requests_per_minute in prop::option::of(600..6000_u64),
        tasks in prop::collection::vec(
            (prop::collection::vec(any_attempt(), 1..5), prop::option::weighted(0.3, 0..150_u64)),
            1..12,
        ),
    ) {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        tokio.block_on(async {
            let rig = Rig::new(Some(cap), Limits { max_in_flight, requests_per_minute, ..Limits::default() });
            let bill = Cell::new(0);
            let tasks = tasks.iter().map(|(attempts, cancelled_at)| {
                timeout(cancelled_at.map_or(Duration::MAX, Duration::from_millis), perform(&rig, attempts, &bill, cap))
            });
            timeout(OUTAGE_TIMEOUT * 10, join_all(tasks)).await.expect("a waiter hangs");
            let books = rig.admission.snapshot();
            assert_eq!((books.spent, books.reserved), (usd(bill.get()), Usd::ZERO));
            assert_eq!((books.in_flight, books.waiting.len()), (0, 0));
        });
    }
}
