//! A circuit breaker for one model or tool. It tells an outage from a bad request or call.
//!
//! A request that keeps failing is bad if one that was sent after it succeeds. Failures without such
//! evidence make a streak. A long enough streak is an outage, in which only a probe is sent now and then.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Dispatch, DispatchHistory, Failure, FailureClass};

const FIRST_PROBE: Duration = Duration::from_millis(250);
const LONGEST_PROBE: Duration = Duration::from_secs(10);
/// A model that serves nothing for this long, or says that it will not, is down however few the failures.
const LONG_STREAK: Duration = Duration::from_secs(60);
/// A streak of failures is forgotten after this long without a dispatch.
const STALE: Duration = Duration::from_secs(120);
/// Allows for jitter when a dispatch is compared with the time that a failure takes.
const FAILURE_JITTER: Duration = Duration::from_millis(50);

/// How long a streak of failures must be to count as an outage.
#[derive(Clone, Copy, Debug)]
pub(super) struct OutageThreshold {
    failures: u32,
    tasks: usize,
}

impl OutageThreshold {
    /// A model counts as down after few failures, since each further request may put money in doubt.
    pub(super) const MODEL: Self = Self { failures: 5, tasks: 1 };
    /// A model may call a tool wrongly again and again, so only different tasks count.
    pub(super) const TOOL: Self = Self { failures: 10, tasks: 10 };
}

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The request or call is at fault, since others succeed.
    Request,
    /// Probably the request, since only its task fails. No later request has shown it.
    LoneTask,
    Outage,
    Undecided,
}

#[derive(Debug)]
pub(super) struct Health {
    threshold: OutageThreshold,
    long_streak: Duration,
    /// When the newest dispatch that has succeeded was sent, and its number.
    newest_success: Option<(Instant, u64)>,
    /// The task and time of the last success, and of the last one of a different task.
    last_successes: [Option<(u64, Instant)>; 2],
    has_answered: bool,
    streak: Option<FailureStreak>,
}

#[derive(Debug)]
struct FailureStreak {
    since: Instant,
    last_failure_at: Instant,
    /// How long the last dispatch took to fail.
    time_to_fail: Duration,
    message: String,
    failures: u32,
    /// The lowest and highest numbers of its dispatches.
    first: u64,
    last: u64,
    /// The different tasks that failed, up to the threshold. At least two are kept, to tell one from several.
    tasks: Vec<u64>,
    /// The number and time of the last dispatch that was sent during the streak.
    last_sent: Option<(u64, Instant)>,
    probes: Option<Probes>,
}

#[derive(Debug)]
struct Probes {
    next_at: Instant,
    interval: Duration,
}

impl Health {
    pub(super) fn new(threshold: OutageThreshold, outage_timeout: Duration) -> Self {
        Self {
            threshold,
            long_streak: LONG_STREAK.min(outage_timeout / 3),
            newest_success: None,
            last_successes: [None; 2],
            has_answered: false,
            streak: None,
        }
    }

    /// When the next probe may go, if this is an outage.
    pub(super) fn probe_at(&self) -> Option<Instant> {
        Some(self.streak.as_ref()?.probes.as_ref()?.next_at)
    }

    pub(super) fn is_down(&self) -> bool {
        self.probe_at().is_some()
    }

    pub(super) fn failing_since(&self) -> Option<Instant> {
        self.streak.as_ref().map(|streak| streak.since)
    }

    /// Whether a connection has ever been made.
    pub(super) fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub(super) fn newest_success(&self) -> Option<u64> {
        self.newest_success.map(|(_, number)| number)
    }

    pub(super) fn last_success_at(&self) -> Option<Instant> {
        self.last_successes[0].map(|(_, at)| at)
    }

    pub(super) fn last_failure(&self) -> String {
        self.streak.as_ref().map(|streak| streak.message.clone()).unwrap_or_default()
    }

    /// Forgets a streak of failures that is too old to matter. To be called when nothing is in flight or waiting.
    pub(super) fn forget_stale_streak(&mut self, now: Instant) {
        self.streak.take_if(|streak| now - streak.last_failure_at > STALE);
    }

    /// Nothing was tried during a pause, so it does not count towards the outage timeout.
    pub(super) fn handle_resume(&mut self, now: Instant) {
        if let Some(streak) = &mut self.streak {
            streak.since = now;
        }
    }

    pub(super) fn handle_send(&mut self, number: u64, now: Instant) {
        let Some(streak) = &mut self.streak else { return };
        streak.last_sent = Some((number, now));
        if let Some(probes) = &mut streak.probes {
            probes.interval = (probes.interval * 2).min(LONGEST_PROBE);
            probes.next_at = now + probes.interval;
        }
    }

    pub(super) fn handle_success(&mut self, dispatch: Dispatch, now: Instant) {
        self.newest_success = self.newest_success.max(Some((dispatch.sent_at, dispatch.number)));
        if self.last_successes[0].is_some_and(|(task, _)| task != dispatch.task) {
            self.last_successes[1] = self.last_successes[0];
        }
        self.last_successes[0] = Some((dispatch.task, now));
        self.has_answered = true;
        self.streak.take_if(|streak| streak.is_ended_by(dispatch, now));
    }

    /// A rejection shows that the model is up, though not that it serves anyone.
    pub(super) fn handle_rejection(&mut self, dispatch: Dispatch, now: Instant) {
        self.has_answered = true;
        self.streak.take_if(|streak| streak.is_ended_by(dispatch, now));
    }

    /// A model that answers only 429 for long enough is down too, so that a fallback takes over.
    pub(super) fn handle_rate_limit(&mut self, failure: Failure<'_>, dispatch: Dispatch, now: Instant) {
        self.has_answered = true;
        let streak = self.streak.get_or_insert_with(|| FailureStreak::new(dispatch, now));
        streak.note(failure, dispatch, now);
        let pause = first_pause(failure);
        if now - streak.since + pause >= self.long_streak {
            streak.start_probing(pause, now);
        }
    }

    pub(super) fn handle_failure(
        &mut self,
        failure: Failure<'_>,
        dispatch: Dispatch,
        history: &mut DispatchHistory,
        now: Instant,
    ) -> Blame {
        self.has_answered |= failure.class != FailureClass::Unreachable;
        history.failures += 1;
        let first_failure = *history.first_failure.get_or_insert((now, dispatch.number));
        let may_be_own = !matches!(failure.class, FailureClass::Overloaded | FailureClass::Unreachable);
        // An overload may have begun while the request ran, so only what was sent after its failure counts.
        let has_served_since = if may_be_own {
            self.newest_success() > Some(first_failure.1)
        } else {
            self.newest_success > Some(first_failure)
        };
        let is_known_bad = history.failed_before && failure.class == FailureClass::Failed;
        if is_known_bad || has_served_since {
            return if self.is_down() { Blame::Outage } else { Blame::Request };
        }

        let served_others = self.has_served_another_task_since(dispatch);
        let streak = self.streak.get_or_insert_with(|| FailureStreak::new(dispatch, now));
        streak.note(failure, dispatch, now);
        streak.failures += 1;
        if streak.tasks.len() < self.threshold.tasks.max(2) && !streak.tasks.contains(&dispatch.task) {
            streak.tasks.push(dispatch.task);
        }
        // The last task of a job has no later request to be compared with, so earlier ones have to do.
        if may_be_own && served_others && streak.tasks.len() == 1 && streak.probes.is_none() {
            return Blame::LoneTask;
        }

        let pause = first_pause(failure);
        let is_long = streak.failures >= self.threshold.failures || now - streak.since + pause >= self.long_streak;
        if streak.tasks.len() >= self.threshold.tasks && (is_long || failure.retry_after.is_some()) {
            streak.start_probing(pause, now);
        }
        if self.is_down() { Blame::Outage } else { Blame::Undecided }
    }

    /// A call that could not be sent is an outage at once, since nothing about the call can be the cause.
    pub(super) fn begin_outage(&mut self, failure: Failure<'_>, dispatch: Dispatch, now: Instant) {
        let streak = self.streak.get_or_insert_with(|| FailureStreak::new(dispatch, now));
        streak.note(failure, dispatch, now);
        streak.failures += 1;
        streak.start_probing(FIRST_PROBE, now);
    }

    fn has_served_another_task_since(&self, dispatch: Dispatch) -> bool {
        self.last_successes.iter().flatten().any(|&(task, at)| task != dispatch.task && at > dispatch.task_began)
    }
}

fn first_pause(failure: Failure<'_>) -> Duration {
    failure.retry_after.unwrap_or_default().max(FIRST_PROBE)
}

impl FailureStreak {
    fn new(dispatch: Dispatch, now: Instant) -> Self {
        Self {
            since: now,
            last_failure_at: now,
            time_to_fail: Duration::ZERO,
            message: String::new(),
            failures: 0,
            first: dispatch.number,
            last: dispatch.number,
            tasks: Vec::new(),
            last_sent: None,
            probes: None,
        }
    }

    fn note(&mut self, failure: Failure<'_>, dispatch: Dispatch, now: Instant) {
        self.last_failure_at = now;
        self.time_to_fail = now - dispatch.sent_at;
        failure.message.clone_into(&mut self.message);
        self.first = self.first.min(dispatch.number);
        self.last = self.last.max(dispatch.number);
    }

    fn start_probing(&mut self, pause: Duration, now: Instant) {
        let probes = self.probes.get_or_insert(Probes { next_at: now, interval: pause });
        probes.next_at = probes.next_at.max(now + pause);
    }

    /// A success that was sent before an outage can arrive during it, so it ends the streak only if that no longer
    /// looks like an outage.
    fn is_ended_by(&self, answered: Dispatch, now: Instant) -> bool {
        let is_newer = answered.number > self.last;
        // In an outage at least four in five of the dispatches fail, allowing for some that race.
        let has_gaps = u64::from(self.failures) * 5 < (self.last - self.first + 1) * 4;
        // A success that was sent before the first failure does not show recovery.
        let is_scattered = has_gaps && (self.probes.is_none() || answered.number > self.first);
        let is_outlived = self.last_sent.is_some_and(|(number, sent_at)| {
            number > self.last && now - sent_at > self.time_to_fail * 2 + FAILURE_JITTER
        });
        is_newer || is_scattered || is_outlived
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_with_gaps_are_an_outage_until_a_gap_turns_out_a_success() {
        let now = Instant::now();
        let dispatch = |number| Dispatch { number, task: number, task_began: now, sent_at: now };
        let mut health = Health::new(OutageThreshold::MODEL, Duration::from_secs(600));
        for number in [10, 14, 18, 22, 26] {
            let failure = Failure { class: FailureClass::Failed, message: "502", retry_after: None };
            health.handle_failure(failure, dispatch(number), &mut DispatchHistory::default(), now);
        }
        health.handle_success(dispatch(9), now);
        assert!(health.is_down());
        health.handle_success(dispatch(20), now);
        assert!(!health.is_down());
    }
}
