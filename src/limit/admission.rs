//! The [`Scheduler`] behind a lock, with the timer that polls it.
//!
//! Each waiter has a channel of its own, so a freed place wakes one request and not all of them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::scheduler::{BudgetNeed, LeaseTerms, Scheduler, Snapshot};
use super::{Control, RetryPlan, RouteId, StopReason};
use crate::usage::Usd;

#[derive(Debug)]
pub(crate) struct Admission {
    state: Mutex<State>,
    timer_moved: Notify,
    /// These copy the scheduler's state, so that a tool call can read it without the lock.
    stop_reason: OnceLock<StopReason>,
    stopped: CancellationToken,
    is_paused: AtomicBool,
    resumed: Notify,
}

#[derive(Debug)]
struct State {
    scheduler: Scheduler,
    poll_at: Option<Instant>,
}

impl Admission {
    /// Starts the timer, which ends when admission stops.
    pub(crate) fn start(scheduler: Scheduler) -> Arc<Self> {
        let admission = Arc::new(Self {
            state: Mutex::new(State { scheduler, poll_at: None }),
            timer_moved: Notify::new(),
            stop_reason: OnceLock::new(),
            stopped: CancellationToken::new(),
            is_paused: AtomicBool::new(false),
            resumed: Notify::new(),
        });
        let timer = Arc::clone(&admission);
        tokio::spawn(async move { timer.stopped.run_until_cancelled(timer.run_timer()).await });
        admission
    }

    async fn run_timer(&self) {
        loop {
            let poll_at = self.state.lock().poll_at;
            let Some(at) = poll_at else {
                self.timer_moved.notified().await;
                continue;
            };
            let has_come = tokio::time::timeout_at(at, self.timer_moved.notified()).await.is_err();
            if has_come {
                self.state.lock().poll_at = None;
                self.update(|_, _| ());
            }
        }
    }

    /// Makes a change to the scheduler, and then admits whatever can now continue.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        let now = Instant::now();
        let mut state = self.state.lock();
        let result = change(&mut state.scheduler, now);
        if let Some(at) = state.scheduler.poll(now)
            && state.poll_at.is_none_or(|set| at < set)
        {
            state.poll_at = Some(at);
            self.timer_moved.notify_one();
        }
        if let Some(reason) = state.scheduler.stop_reason() {
            self.stop_reason.get_or_init(|| reason.clone());
            self.stopped.cancel();
        }
        result
    }

    pub(super) fn read<T>(&self, query: impl FnOnce(&Scheduler) -> T) -> T {
        query(&self.state.lock().scheduler)
    }

    /// Which of a request's models to queue for, by position. With none usable, a job stops.
    pub(crate) fn choose(&self, choices: &[RouteId], plan: &RetryPlan) -> Result<Vec<usize>, StopReason> {
        self.update(|scheduler, now| scheduler.choose(choices, plan, now))
    }

    pub(crate) fn control(&self, control: Control) {
        self.update(|scheduler, now| {
            scheduler.handle_control(control, now);
            self.is_paused.store(scheduler.is_paused(), Relaxed);
        });
        self.resumed.notify_waiters();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    pub(crate) async fn until_resumed(&self) {
        loop {
            let resumed = self.resumed.notified();
            if !self.is_paused() {
                return;
            }
            resumed.await;
        }
    }

    pub(crate) fn stop(&self, reason: StopReason) -> StopReason {
        self.update(|scheduler, _| scheduler.stop(reason))
    }

    pub(crate) fn stop_reason(&self) -> Option<&StopReason> {
        self.stop_reason.get()
    }

    pub(crate) async fn stopped(&self) -> StopReason {
        self.stopped.cancelled().await;
        self.stop_reason().cloned().unwrap_or(StopReason::Internal)
    }

    /// Waits for `work`, unless admission stops first.
    pub(crate) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, StopReason> {
        if let Some(reason) = self.stop_reason() {
            return Err(reason.clone());
        }
        tokio::select! {
            biased;
            output = work => Ok(output),
            reason = self.stopped() => Err(reason),
        }
    }

    /// What earlier runs reserved for requests in batches, and no task has claimed yet.
    pub(crate) fn awaited(&self) -> Usd {
        self.read(Scheduler::awaited)
    }

    pub(crate) fn release_awaited(&self, surplus: Usd) {
        self.update(|scheduler, _| scheduler.release_awaited(surplus));
    }

    pub(crate) fn expect_no_claims(&self) {
        self.update(|scheduler, _| scheduler.expect_no_claims());
    }

    pub(crate) fn await_no_more(&self) {
        self.update(|scheduler, _| scheduler.await_no_more());
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.read(Scheduler::snapshot)
    }

    /// The part of every rate that this process may use now.
    pub(crate) fn rate_share(&self) -> f64 {
        self.read(|scheduler| scheduler.rate_share(Instant::now()))
    }

    pub(crate) fn budget_need(&self) -> BudgetNeed {
        self.read(Scheduler::budget_need)
    }

    /// Returns the cap that is left, which still covers the money in use.
    pub(crate) fn lower_lease(&self, cap: Usd, rate_share: f64) -> Usd {
        self.update(|scheduler, _| scheduler.lower_lease(cap, rate_share))
    }

    pub(crate) fn renew_lease(&self, terms: LeaseTerms) {
        self.update(|scheduler, _| scheduler.renew_lease(terms));
    }
}
