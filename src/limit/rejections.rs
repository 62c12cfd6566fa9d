//! Decides whether a provider's rejection is the fault of one row, or of the whole job.
//!
//! A rejected request is held. If a later request like it succeeds, the row is at fault and fails alone. If all
//! are rejected, the job is at fault, and the model is unusable for it with no row used up.
//!
//! Credit that runs out looks the same as bad rows at the end of a file. So before several rows fail with no later
//! success, or a redo gives up an answer, one *control request* is sent, which holds nothing of any row.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatch, DispatchHistory, Held, Hint, Hold, Release};

/// How often an unusable model is probed, so that a fallback is not used for ever once the key is fixed.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
/// With no task live for this long, nothing is left to try.
const IDLE_WAIT: Duration = Duration::from_millis(250);
/// The longest wait for evidence while other tasks are live, and none sends a request like this one.
const BUSY_WAIT: Duration = Duration::from_secs(30);
/// More rejections in a row than this may well be the account's fault, whatever their status says.
const SHORT_STREAK: usize = 20;

/// The evidence about one agent's requests to one model.
#[derive(Debug)]
pub(super) struct Rejections {
    /// The variant that the route belongs to, if the job has several.
    pub(super) variant: Option<Arc<str>>,
    pub(super) in_flight: usize,
    newest_success: Option<u64>,
    streak: Option<RejectionStreak>,
    /// How many dispatches had been sent when the last streak ended that may have been the account's fault.
    sent_by_recovery: u64,
    held: Held<(Hint, String)>,
    /// Set while the model is unusable.
    probe_at: Option<Instant>,
}

#[derive(Debug)]
struct RejectionStreak {
    /// The numbers of the rejected dispatches that were sent after the newest success.
    fresh: BTreeSet<u64>,
    /// The same for requests that an earlier run had rejected too. They are no evidence against the job.
    repeated: BTreeSet<u64>,
    /// The number of all its rejections, including those before a success that was sent earlier and arrived later.
    rejections: usize,
    strongest_hint: Hint,
    message: String,
    /// The number of its first dispatch, and how many had been sent when that came back.
    first: u64,
    sent_by_then: u64,
    /// Since when no request has been in flight.
    quiet_since: Option<Instant>,
    control: ControlRequest,
    has_answer_to_lose: bool,
    /// Whether all held requests are judges'. The next run asks those again, so they need no control request.
    is_only_judging: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ControlRequest {
    NotNeeded,
    /// The next request is the control.
    Due,
    Rejected,
}

/// What all routes to one model have shown. Its credit runs out for all of them at once.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ModelEvidence {
    has_worked: bool,
    rejections_in_a_row: usize,
}

impl ModelEvidence {
    pub(super) fn of<'a>(routes: impl Iterator<Item = &'a Rejections>) -> Self {
        routes.fold(Self::default(), |sum, route| Self {
            has_worked: sum.has_worked || route.newest_success.is_some(),
            rejections_in_a_row: sum.rejections_in_a_row + route.streak.as_ref().map_or(0, |streak| streak.rejections),
        })
    }
}

impl RejectionStreak {
    fn len(&self) -> usize {
        self.fresh.len() + self.repeated.len()
    }

    fn is_long(&self) -> bool {
        self.len() > SHORT_STREAK
    }

    /// Whether a control request is needed before the held rows fail: there are several, or one would lose an answer.
    fn needs_proof(&self) -> bool {
        self.is_long() || self.has_answer_to_lose
    }

    /// Whether the model may have stopped serving anyone, in this run or in the last.
    fn may_be_about_account(&self, model: ModelEvidence) -> bool {
        let is_more_than_one_row = model.rejections_in_a_row > 1 || self.strongest_hint > Hint::Request;
        (model.has_worked && is_more_than_one_row) || !self.repeated.is_empty()
    }

    /// The rejections in a row that put the fault on the job. Rejections are free, so a job that has
    /// worked can afford to get through a long stretch of bad rows.
    fn threshold(&self, has_worked: bool) -> usize {
        let fresh = match (self.strongest_hint, has_worked) {
            (Hint::Account, false) => 3,
            (Hint::Account, true) | (_, false) => SHORT_STREAK,
            (_, true) => 1000,
        };
        // Requests that an earlier run had rejected too raise the threshold, so each run gets twice as far into bad
        // rows.
        fresh + self.repeated.len()
    }
}

impl Rejections {
    pub(super) fn new() -> Self {
        Self {
            variant: None,
            in_flight: 0,
            newest_success: None,
            streak: None,
            sent_by_recovery: 0,
            held: Held::new(),
            probe_at: None,
        }
    }

    /// When the next probe may go, if the model is unusable.
    pub(super) fn probe_at(&self) -> Option<Instant> {
        self.probe_at
    }

    pub(super) fn last_message(&self) -> String {
        self.streak.as_ref().map(|streak| streak.message.clone()).unwrap_or_default()
    }

    /// Whether the model is unusable, or its last rejection blamed the account.
    pub(super) fn looks_unusable(&self) -> bool {
        self.probe_at.is_some() || self.streak.as_ref().is_some_and(|streak| streak.strongest_hint == Hint::Account)
    }

    pub(super) fn has_streak(&self) -> bool {
        self.streak.is_some()
    }

    pub(super) fn has_long_streak(&self) -> bool {
        self.streak.as_ref().is_some_and(RejectionStreak::is_long)
    }

    pub(super) fn held_count(&self) -> usize {
        self.held.notes().count()
    }

    /// Whether enough requests have been sent to settle the question, so that no more should go meanwhile.
    pub(super) fn has_sent_enough(&self) -> bool {
        let Some(streak) = &self.streak else { return false };
        let has_worked = self.newest_success.is_some();
        let pending = if has_worked { 0 } else { self.in_flight };
        self.probe_at.is_none() && streak.fresh.len() + pending >= streak.threshold(has_worked)
    }

    /// Returns whether the request is to be a control request.
    pub(super) fn handle_send(&mut self, now: Instant) -> bool {
        self.in_flight += 1;
        if self.probe_at.is_some() {
            self.probe_at = Some(now + PROBE_INTERVAL);
        }
        let Some(streak) = &mut self.streak else { return false };
        streak.quiet_since = None;
        streak.control == ControlRequest::Due && self.in_flight == 1 && self.probe_at.is_none()
    }

    /// `sent` is how many dispatches have been sent.
    pub(super) fn handle_success(&mut self, dispatch: Dispatch, sent: u64) {
        self.newest_success = self.newest_success.max(Some(dispatch.number));
        let Some(streak) = &mut self.streak else { return };
        // A request that left before the key was revoked, or the credit ran out, may still succeed.
        if dispatch.number <= streak.sent_by_then {
            streak.fresh = streak.fresh.split_off(&dispatch.number);
            streak.repeated = streak.repeated.split_off(&dispatch.number);
            return;
        }
        let needs_proof = streak.needs_proof();
        if needs_proof {
            self.sent_by_recovery = sent;
        }
        self.streak = None;
        self.probe_at = None;
        self.held.release_all(|(hint, message)| match hint {
            Hint::Request if !needs_proof => Release::GiveUp(message),
            // The account may have been at fault, and be fixed now.
            _ => Release::TryAgain,
        });
    }

    /// Whether a rejection was part of a streak that may have been the account's fault, and has ended. It is then
    /// retried.
    pub(super) fn is_from_before_recovery(&self, dispatch: Dispatch) -> bool {
        dispatch.number <= self.sent_by_recovery
    }

    /// Whether what is known already puts the fault on the request.
    pub(super) fn blames_request(&self, hint: Hint, history: &DispatchHistory) -> bool {
        let has_succeeded_since = history.first_rejection.is_some_and(|sent| self.newest_success > Some(sent));
        let is_known_bad = history.has_carried_control || (history.failed_before && !history.has_answer_to_lose);
        has_succeeded_since || (is_known_bad && hint != Hint::Account)
    }

    /// Adds a rejection to the streak. `sent` is how many dispatches have been sent.
    pub(super) fn add(
        &mut self,
        (hint, message): (Hint, &str),
        dispatch: Dispatch,
        sent: u64,
        history: &mut DispatchHistory,
    ) {
        history.first_rejection.get_or_insert(sent);
        let streak = self.streak.get_or_insert_with(|| RejectionStreak {
            fresh: BTreeSet::new(),
            repeated: BTreeSet::new(),
            rejections: 0,
            strongest_hint: hint,
            message: String::new(),
            first: dispatch.number,
            sent_by_then: sent,
            quiet_since: None,
            control: ControlRequest::NotNeeded,
            has_answer_to_lose: false,
            is_only_judging: true,
        });
        streak.rejections += 1;
        streak.is_only_judging &= history.is_judging;
        streak.has_answer_to_lose |= history.has_answer_to_lose;
        if self.newest_success < Some(dispatch.number) && self.probe_at.is_none() {
            let is_repeated = history.rejected_before && hint != Hint::Account;
            if is_repeated { &mut streak.repeated } else { &mut streak.fresh }.insert(dispatch.number);
        }
        if hint >= streak.strongest_hint {
            streak.strongest_hint = hint;
            message.clone_into(&mut streak.message);
        }
        if streak.control == ControlRequest::Due {
            streak.control = ControlRequest::Rejected;
        }
    }

    pub(super) fn hold(&mut self, hint: Hint, message: &str) -> Hold {
        self.held.add((hint, message.to_owned()))
    }

    pub(super) fn release_all(&mut self, release: &Release) {
        self.held.release_all(|_| release.clone());
    }

    /// Decides once no request in flight can add to the evidence. Returns when it should be asked again.
    pub(super) fn poll(&mut self, model: ModelEvidence, is_any_task_live: bool, now: Instant) -> Option<Instant> {
        let streak = self.streak.as_mut()?;
        if self.in_flight > 0 || self.probe_at.is_some() {
            return None;
        }
        let has_worked = self.newest_success.is_some();
        if streak.fresh.len() >= streak.threshold(has_worked) || streak.control == ControlRequest::Rejected {
            self.give_up_on_model(now);
            return None;
        }
        if self.held.is_empty() {
            return None;
        }
        let wait = if is_any_task_live { BUSY_WAIT } else { IDLE_WAIT };
        let deadline = *streak.quiet_since.get_or_insert(now) + wait;
        if deadline > now {
            return Some(deadline);
        }
        // No more evidence is coming, so the rejection's status and words decide.
        let is_job_at_fault = match streak.strongest_hint {
            Hint::Request => false,
            Hint::Either => !has_worked && streak.repeated.is_empty(),
            Hint::Account => streak.fresh.len() > 2 || self.newest_success < Some(streak.first),
        };
        if is_job_at_fault {
            self.give_up_on_model(now);
        } else if streak.needs_proof() || (streak.may_be_about_account(model) && !streak.is_only_judging) {
            streak.control = ControlRequest::Due;
            streak.quiet_since = Some(now);
            self.held.release_lowest();
            return Some(now + IDLE_WAIT);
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
