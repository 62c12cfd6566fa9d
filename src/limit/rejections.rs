//! Tells a row that a provider rejects from a job that it rejects.
//!
//! A rejected request is held. If a request like it succeeds, the row is at fault and fails alone. If all
//! are rejected, the job is at fault, and the model is unusable for it with no row used up.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Attempt, AttemptHistory, Hint};
use super::held::{Held, Hold, Release};

/// A refused key seldom heals, but a fallback should not be used for ever if it does.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
/// With no task live for this long, nothing is left to try.
const IDLE_WAIT: Duration = Duration::from_millis(250);
/// The longest wait for evidence while other tasks are live, and none sends a request like this one.
const BUSY_WAIT: Duration = Duration::from_secs(30);

/// The evidence about one agent's requests to one model.
#[derive(Debug)]
pub(super) struct Rejections {
    pub(super) in_flight: usize,
    newest_success: Option<u64>,
    streak: Option<RejectionStreak>,
    held: Held<(Hint, String)>,
    /// Set while the model is unusable.
    probe_at: Option<Instant>,
}

#[derive(Debug)]
struct RejectionStreak {
    count: usize,
    /// Requests that an earlier run had rejected too. They are no evidence against the job.
    repeated: usize,
    strongest_hint: Hint,
    message: String,
    /// The number of its first attempt, and how many had been let go when that came back.
    first: u64,
    sent_by_then: u64,
    last_at: Instant,
}

impl Rejections {
    pub(super) fn new() -> Self {
        Self { in_flight: 0, newest_success: None, streak: None, held: Held::new(), probe_at: None }
    }

    /// When the next probe may go, if the model is unusable.
    pub(super) fn probe_at(&self) -> Option<Instant> {
        self.probe_at
    }

    pub(super) fn last_message(&self) -> String {
        self.streak.as_ref().map(|streak| streak.message.clone()).unwrap_or_default()
    }

    /// Whether the model is unusable, or the last word from it says so.
    pub(super) fn looks_unusable(&self) -> bool {
        self.probe_at.is_some() || self.streak.as_ref().is_some_and(|streak| streak.strongest_hint == Hint::Account)
    }

    pub(super) fn held_count(&self) -> usize {
        self.held.notes().count()
    }

    /// The rejections in a row that put the fault on the job. Rejections are free, so a job that has
    /// worked can afford to get through a long stretch of bad rows.
    fn threshold(&self, streak: &RejectionStreak) -> usize {
        let has_worked = self.newest_success.is_some();
        let fresh = match (streak.strongest_hint, has_worked) {
            (Hint::Account, false) => 3,
            (Hint::Account, true) | (_, false) => 20,
            (_, true) => 1000,
        };
        // If a job begins with a stretch of bad rows, each run gets twice as far into it as the last.
        fresh + streak.repeated
    }

    /// Whether enough requests have been sent to settle the question, so that no more should go meanwhile.
    pub(super) fn has_sent_enough(&self) -> bool {
        let Some(streak) = &self.streak else { return false };
        let pending = if self.newest_success.is_some() { 0 } else { self.in_flight };
        self.probe_at.is_none() && streak.count + pending >= self.threshold(streak)
    }

    pub(super) fn handle_send(&mut self, now: Instant) {
        self.in_flight += 1;
        if self.probe_at.is_some() {
            self.probe_at = Some(now + PROBE_INTERVAL);
        }
    }

    pub(super) fn handle_success(&mut self, attempt: Attempt) {
        self.newest_success = self.newest_success.max(Some(attempt.number));
        // A request that left before the key was revoked may still succeed.
        let ended = self
            .streak
            .take_if(|streak| streak.strongest_hint == Hint::Request || attempt.number > streak.sent_by_then);
        if ended.is_some() {
            self.probe_at = None;
            self.held.release_all(|(hint, message)| match hint {
                Hint::Request => Release::GiveUp(message),
                // The account may have been at fault, and be mended now.
                Hint::Either | Hint::Account => Release::TryAgain,
            });
        }
    }

    /// Whether what is known already puts the fault on the request.
    pub(super) fn blames_request(&self, hint: Hint, attempt: Attempt, history: &AttemptHistory) -> bool {
        if history.failed_before && hint != Hint::Account {
            return true;
        }
        let succeeded_after = |number: u64| self.newest_success > Some(number);
        match hint {
            Hint::Request => succeeded_after(attempt.number),
            Hint::Either | Hint::Account => history.first_rejection.is_some_and(succeeded_after),
        }
    }

    /// Adds a rejection to the streak. `sent` is how many attempts have been let go.
    pub(super) fn add(
        &mut self,
        (hint, message): (Hint, &str),
        attempt: Attempt,
        sent: u64,
        history: &mut AttemptHistory,
        now: Instant,
    ) {
        history.first_rejection.get_or_insert(sent);
        let streak = self.streak.get_or_insert_with(|| RejectionStreak {
            count: 0,
            repeated: 0,
            strongest_hint: hint,
            message: String::new(),
            first: attempt.number,
            sent_by_then: sent,
            last_at: now,
        });
        if history.rejected_before && hint != Hint::Account {
            streak.repeated += 1;
        } else {
            streak.count += 1;
        }
        if hint >= streak.strongest_hint {
            streak.strongest_hint = hint;
            message.clone_into(&mut streak.message);
        }
        streak.last_at = now;
    }

    pub(super) fn hold(&mut self, hint: Hint, message: &str) -> Hold {
        self.held.add((hint, message.to_owned()))
    }

    pub(super) fn release_all(&mut self, release: &Release) {
        self.held.release_all(|_| release.clone());
    }

    /// Decides once no request in flight can add to the evidence. Returns when it should be asked again.
    pub(super) fn poll(&mut self, is_any_task_live: bool, now: Instant) -> Option<Instant> {
        let streak = self.streak.as_ref()?;
        if self.in_flight > 0 || self.probe_at.is_some() {
            return None;
        }
        if streak.count >= self.threshold(streak) {
            self.give_up_on_model(now);
            return None;
        }
        if self.held.is_empty() {
            return None;
        }
        let deadline = streak.last_at + if is_any_task_live { BUSY_WAIT } else { IDLE_WAIT };
        if deadline > now {
            return Some(deadline);
        }
        // There is no more evidence to be had, so the hint decides.
        let is_job_at_fault = match streak.strongest_hint {
            Hint::Request => false,
            Hint::Either => self.newest_success.is_none(),
            Hint::Account => streak.count > 2 || self.newest_success < Some(streak.first),
        };
        if is_job_at_fault {
            self.give_up_on_model(now);
        } else {
            self.held.release_all(|(_, message)| Release::GiveUp(message));
        }
        None
    }

    /// The held requests look for a fallback. The first that finds none stops the job.
    fn give_up_on_model(&mut self, now: Instant) {
        self.probe_at = Some(now + PROBE_INTERVAL);
        self.release_all(&Release::TryAgain);
    }
}
