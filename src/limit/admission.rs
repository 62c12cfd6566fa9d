//! The one step before each model request: the [`Scheduler`] behind a lock, with a timer.
//!
//! Each waiter has a channel of its own, so a freed slot wakes one request and not all of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::scheduler::{Answer, Grant, Place};
use super::{Demand, Failure, HeaderLimits, LaneId, Refusal, Scheduler, StopReason, Verdict, Wait, Witness};
use crate::usage::{Usage, Usd};

#[derive(Debug)]
pub(crate) struct Admission {
    state: Mutex<State>,
    timer_moved: Notify,
    stop_reason: OnceLock<StopReason>,
    stopped: CancellationToken,
    tasks: AtomicU64,
}

#[derive(Debug)]
struct State {
    scheduler: Scheduler,
    wake_at: Option<Instant>,
}

/// The money and the queues at one moment.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) spent: Usd,
    pub(crate) reserved: Usd,
    pub(crate) in_flight: usize,
    pub(crate) waiting: BTreeMap<Wait, usize>,
}

impl Admission {
    /// Starts the timer, which ends when admission stops.
    pub(crate) fn start(scheduler: Scheduler) -> Arc<Self> {
        let admission = Arc::new(Self {
            state: Mutex::new(State { scheduler, wake_at: None }),
            timer_moved: Notify::new(),
            stop_reason: OnceLock::new(),
            stopped: CancellationToken::new(),
            tasks: AtomicU64::new(0),
        });
        let timer = Arc::clone(&admission);
        tokio::spawn(async move { timer.stopped.run_until_cancelled(timer.keep_time()).await });
        admission
    }

    async fn keep_time(&self) {
        loop {
            let wake_at = self.state.lock().wake_at;
            match wake_at {
                None => self.timer_moved.notified().await,
                Some(at) if tokio::time::timeout_at(at, self.timer_moved.notified()).await.is_err() => {
                    self.state.lock().wake_at = None;
                    self.update(|_, _| ());
                }
                Some(_) => {}
            }
        }
    }

    /// Makes a change, and then admits whatever it has made room for.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        let now = Instant::now();
        let mut state = self.state.lock();
        let result = change(&mut state.scheduler, now);
        if let Some(at) = state.scheduler.poll_queues(now).filter(|&at| state.wake_at.is_none_or(|set| at < set)) {
            state.wake_at = Some(at);
            self.timer_moved.notify_one();
        }
        if let Some(reason) = &state.scheduler.stopped {
            self.stop_reason.get_or_init(|| reason.clone());
            self.stopped.cancel();
        }
        result
    }

    /// A place for a task, behind those that took theirs earlier.
    pub(crate) fn seat(self: &Arc<Self>) -> Seat {
        let (task, began) = (self.tasks.fetch_add(1, Relaxed), Instant::now());
        Seat { admission: Arc::clone(self), task, began, ran_whole: AtomicBool::new(false) }
    }

    /// Which of a request's models to try, by position. With none usable, the job stops.
    pub(crate) fn choose(&self, choices: &[LaneId], from: usize) -> Result<usize, StopReason> {
        self.update(|scheduler, now| scheduler.choose(choices, from, now))
    }

    pub(crate) fn stop(&self, reason: StopReason) -> StopReason {
        self.update(|scheduler, _| scheduler.stop(reason))
    }

    pub(crate) fn stop_reason(&self) -> Option<&StopReason> {
        self.stop_reason.get()
    }

    pub(crate) async fn stopped(&self) -> StopReason {
        self.stopped.cancelled().await;
        self.stop_reason().cloned().unwrap_or(StopReason::Requested)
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

    /// The part of every rate that this process may use now.
    pub(crate) fn share(&self) -> f64 {
        let (share, until) = self.state.lock().scheduler.share;
        if until.is_some_and(|until| until <= Instant::now()) { 0.0 } else { share }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let scheduler = &self.state.lock().scheduler;
        let mut waiting = BTreeMap::new();
        for (wait, count) in scheduler.waiting() {
            *waiting.entry(wait).or_default() += count;
        }
        let ledger = &scheduler.ledger;
        Snapshot { spent: ledger.spent, reserved: ledger.reserved, in_flight: scheduler.in_flight(), waiting }
    }
}

/// A live task's standing with admission. While it is held, money is kept back for the task.
#[derive(Debug)]
pub(crate) struct Seat {
    admission: Arc<Admission>,
    task: u64,
    began: Instant,
    ran_whole: AtomicBool,
}

impl Seat {
    /// Waits until the request may go. Dropping the future gives up its place and loses nothing.
    pub(crate) async fn admit(&self, demand: Demand) -> Result<Permit<'_>, Refusal> {
        let attempt = self.admission.update(|scheduler, now| {
            let answered = scheduler.try_admit(self.task, demand, now);
            answered.map_err(|(place, demand)| (place, scheduler.enqueue(place, demand)))
        });
        let answer = match attempt {
            Ok(answer) => answer,
            Err((place, receiver)) => {
                let mut waiter = Waiter { admission: &self.admission, place, lane: demand.lane, receiver };
                (&mut waiter.receiver).await.unwrap_or(Err(Refusal::Stopped(StopReason::Requested)))
            }
        };
        Ok(Permit { seat: self, grant: answer?, settled: false })
    }

    /// Notes that the task has run from its start to its end, so that its cost is a fair sample.
    pub(crate) fn mark_whole(&self) {
        self.ran_whole.store(true, Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.admission.update(|scheduler, _| scheduler.ledger.leave(self.task, self.ran_whole.load(Relaxed)));
    }
}

struct Waiter<'a> {
    admission: &'a Admission,
    place: Place,
    lane: LaneId,
    receiver: oneshot::Receiver<Answer>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.receiver.is_terminated() {
            return;
        }
        // Grants are sent under the lock, so here the request is either still queued or granted.
        self.admission.update(|scheduler, _| match self.receiver.try_recv() {
            Ok(Ok(grant)) => scheduler.release(&grant, Usd::ZERO, Some(Usage::default())),
            _ => scheduler.withdraw(self.place, self.lane),
        });
    }
}

/// Leave to send one request. If it is dropped unsettled the outcome is unknown, and the whole
/// reservation counts as spent.
#[derive(Debug)]
pub(crate) struct Permit<'a> {
    seat: &'a Seat,
    grant: Grant,
    settled: bool,
}

impl Permit<'_> {
    /// What the request last waited for, if it had to.
    pub(crate) fn waited_for(&self) -> Option<Wait> {
        self.grant.waited_for
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.grant.at.elapsed() > super::TURN_LAPSES_AFTER
    }

    /// Gives back a permit that was not used, and waits for another like it.
    pub(crate) async fn renew(mut self) -> Result<Self, Refusal> {
        self.settled = true;
        self.seat.admission.update(|scheduler, _| scheduler.release(&self.grant, Usd::ZERO, Some(Usage::default())));
        self.seat.admit(self.grant.demand).await
    }

    pub(crate) fn succeed(mut self, cost: Usd, usage: Option<Usage>, header_limits: HeaderLimits) {
        self.settled = true;
        self.seat.admission.update(|scheduler, now| {
            scheduler.handle_success(&self.grant, usage, now);
            scheduler.release(&self.grant, cost, usage);
            scheduler.learn(self.grant.demand.lane, header_limits, now);
        });
    }

    pub(crate) fn fail(
        mut self,
        cost: Usd,
        failure: Failure<'_>,
        header_limits: HeaderLimits,
        witness: &mut Witness,
    ) -> Verdict {
        self.settled = true;
        self.seat.admission.update(|scheduler, now| {
            let verdict = scheduler.handle_failure(&self.grant, failure, self.seat.began, witness, now);
            scheduler.release(&self.grant, cost, None);
            scheduler.learn(self.grant.demand.lane, header_limits, now);
            verdict
        })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if !self.settled {
            self.seat
                .admission
                .update(|scheduler, _| scheduler.release(&self.grant, self.grant.demand.worst_case, None));
        }
    }
}
