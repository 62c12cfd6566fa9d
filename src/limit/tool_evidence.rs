//! Decides whether a failed tool call is the fault of that call, or of the tool.
//!
//! A failed call is held before the model hears of it. If a later call is served, the fault was the call's own. If
//! task after task is denied access, the tool's credentials are at fault, and no row has been answered without it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::failure::Dispatch;

/// With no task live for this long, no other call is coming.
const IDLE_WAIT: Duration = Duration::from_millis(250);
/// The wait for another call while tasks are live. It is long only in a job, where nobody is watching.
const SHORT_BUSY_WAIT: Duration = Duration::from_secs(2);
const LONG_BUSY_WAIT: Duration = Duration::from_secs(30);
/// Running calls may still be served, so a decision waits for them, but no longer than this.
const RUNNING_WAIT: Duration = Duration::from_secs(120);
const MOST_DENIALS: usize = 1000;

/// How a call failed, when the cause may lie with its tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Symptom {
    /// 401 or 407.
    Unauthorized,
    /// 403, which is often about one record.
    Forbidden,
    /// The one address or program behind all the tool's calls cannot be reached. That needs no more evidence.
    Unreachable,
    /// No connection could be made to an address that may depend on the call.
    NoConnection,
    /// The same, because the host was not found.
    UnknownHost,
    /// Any other sign of an outage, such as 503.
    Transient,
}

impl Symptom {
    pub(crate) fn is_denial(self) -> bool {
        matches!(self, Self::Unauthorized | Self::Forbidden)
    }
}

/// What other calls have shown about a call that was held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    OthersServed,
    /// The tool is down.
    Outage,
    /// No other call came to compare it with, and there is too little evidence to blame the tool.
    Unexplained,
    /// No other call is coming, and the tool has failed no other task since it last answered.
    Alone,
    /// The tool denies everyone, so the task fails for this reason. A job stops instead.
    Denied(String),
}

/// What calls note about their tool without the scheduler's lock.
#[derive(Debug, Default)]
pub(crate) struct CallRecord {
    /// The highest number of a dispatch that gave data, or 0.
    newest_success: AtomicU64,
    /// The same for one that gave data or an ordinary error.
    newest_answer: AtomicU64,
    running: AtomicUsize,
    denies_some_calls: AtomicBool,
    misses_some_calls: AtomicBool,
}

/// Counts a dispatch as running until it is dropped.
pub(crate) struct RunningGuard<'a>(&'a AtomicUsize);

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl CallRecord {
    pub(crate) fn count_running(&self) -> RunningGuard<'_> {
        self.running.fetch_add(1, Relaxed);
        RunningGuard(&self.running)
    }

    pub(crate) fn note_success(&self, dispatch: Dispatch) {
        self.newest_success.fetch_max(dispatch.number, Relaxed);
    }

    pub(super) fn note_answer(&self, dispatch: Dispatch) {
        self.newest_answer.fetch_max(dispatch.number, Relaxed);
    }

    /// Whether a call that was sent after `dispatch` has been answered.
    pub(crate) fn has_answered_after(&self, dispatch: Dispatch) -> bool {
        self.newest_answer.load(Relaxed) > dispatch.number
    }

    /// One call was turned away while others were served, so it takes more such failures to blame the tool.
    pub(crate) fn note_own_fault(&self, symptom: Symptom) {
        let flag = if symptom.is_denial() { &self.denies_some_calls } else { &self.misses_some_calls };
        flag.store(true, Relaxed);
    }

    pub(crate) fn has_served(&self) -> bool {
        self.newest_success() > 0
    }

    fn newest_success(&self) -> u64 {
        self.newest_success.load(Relaxed)
    }
}

/// A failed call that asks for a verdict.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Suspect<'a> {
    pub(crate) symptom: Symptom,
    pub(crate) dispatch: Dispatch,
    /// The tool's error, for the operator and not for a model.
    pub(crate) message: &'a str,
    /// Whether an earlier run held this call too, and stopped before it knew why.
    pub(crate) was_held_before: bool,
    /// Whether only a later call that is answered can put the fault on it. If none comes, the tool is down.
    pub(crate) needs_evidence: bool,
    /// Whether the tool has said that it cannot serve now. Such a call is never [alone](Verdict::Alone) at fault.
    pub(crate) is_busy: bool,
}

/// What the scheduler is to do about a tool.
#[derive(Debug)]
pub(super) enum Finding {
    AskAgainAt(Instant),
    DeniesEveryone,
    /// No call is coming that could show otherwise, so this dispatch begins an outage.
    Down(Dispatch),
}

#[derive(Debug, Default)]
pub(super) struct Evidence {
    held: Vec<HeldCall>,
    /// One for each task that was denied since the last call that was served.
    denials: Vec<Denial>,
    last_message: String,
}

#[derive(Debug)]
struct HeldCall {
    symptom: Symptom,
    dispatch: Dispatch,
    failed_at: Instant,
    /// How many dispatches had been sent when this call failed. Only a later one shows that the tool still works.
    sent_by_then: u64,
    /// Whether a concurrent call was served while this one was held.
    had_served_neighbour: bool,
    needs_evidence: bool,
    is_busy: bool,
    verdict: oneshot::Sender<Verdict>,
}

#[derive(Debug)]
struct Denial {
    symptom: Symptom,
    dispatch: Dispatch,
    was_held_before: bool,
}

impl Evidence {
    pub(super) fn hold(&mut self, suspect: Suspect<'_>, sent: u64, now: Instant) -> oneshot::Receiver<Verdict> {
        let Suspect { symptom, dispatch, message, was_held_before, needs_evidence, is_busy } = suspect;
        if symptom.is_denial() {
            self.denials.retain(|denial| denial.dispatch.task != dispatch.task);
            if self.denials.iter().filter(|denial| !denial.was_held_before).count() >= 2 * MOST_DENIALS {
                self.denials.remove(0);
            }
            self.denials.push(Denial { symptom, dispatch, was_held_before });
        }
        if symptom.is_denial() || !self.holds_denial() {
            message.clone_into(&mut self.last_message);
        }
        let (verdict, receiver) = oneshot::channel();
        let had_served_neighbour = false;
        self.held.push(HeldCall {
            symptom,
            dispatch,
            failed_at: now,
            sent_by_then: sent,
            had_served_neighbour,
            needs_evidence,
            is_busy,
            verdict,
        });
        receiver
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn last_message(&self) -> &str {
        &self.last_message
    }

    fn holds_denial(&self) -> bool {
        self.held.iter().any(|call| call.symptom.is_denial())
    }

    /// The tool has given data or an ordinary error. Many services say 400 or 404 before they look at a key, so only
    /// data shows that the key is good.
    pub(super) fn handle_answer(&mut self, dispatch: Dispatch, record: &CallRecord) {
        let is_cleared = |symptom, number| {
            let evidence = if symptom == Symptom::Unauthorized { record.newest_success() } else { dispatch.number };
            evidence > number
        };
        self.denials.retain(|denial| !is_cleared(denial.symptom, denial.dispatch.number));
        self.release(|call| is_cleared(call.symptom, call.sent_by_then), &Verdict::OthersServed);
        for call in &mut self.held {
            call.had_served_neighbour = true;
        }
    }

    pub(super) fn handle_outage(&mut self) {
        self.release(|call| !call.symptom.is_denial(), &Verdict::Outage);
    }

    pub(super) fn deny_all(&mut self, reason: String) {
        self.release(|call| call.symptom.is_denial(), &Verdict::Denied(reason));
    }

    fn release(&mut self, is_due: impl Fn(&HeldCall) -> bool, verdict: &Verdict) {
        for call in self.held.extract_if(.., |call| is_due(call)) {
            let _ = call.verdict.send(verdict.clone());
        }
    }

    fn streak<'a>(&'a self, record: &CallRecord) -> impl Iterator<Item = &'a Denial> + use<'a> {
        let newest_success = record.newest_success();
        self.denials.iter().filter(move |denial| denial.dispatch.number > newest_success)
    }

    /// How many tasks in a row must be denied to blame the tool: while more are coming, and once none are. A held
    /// task loses nothing, so a tool that has worked gets through a long stretch of bad rows.
    fn thresholds(&self, record: &CallRecord) -> (usize, usize) {
        let is_key = self.streak(record).any(|denial| denial.symptom == Symptom::Unauthorized);
        match (is_key, record.has_served()) {
            _ if record.denies_some_calls.load(Relaxed) => (MOST_DENIALS, 100),
            (true, false) => (10, 1),
            (true, true) => (20, 3),
            (false, false) => (20, 2),
            (false, true) => (100, 20),
        }
    }

    /// Whether enough tasks were denied to settle the question, so that no more calls should go meanwhile.
    pub(super) fn has_seen_enough(&self, record: &CallRecord) -> bool {
        if !self.holds_denial() {
            return false;
        }
        // Calls that an earlier run held too raise the threshold, so each run gets twice as far into a stretch of bad
        // rows.
        let repeated = self.streak(record).filter(|denial| denial.was_held_before).count();
        self.streak(record).count() - repeated >= self.thresholds(record).0 + repeated
    }

    /// Decides once no call can add to the evidence. `is_patient` allows a long wait for one.
    pub(super) fn poll(
        &mut self,
        record: &CallRecord,
        is_any_task_live: bool,
        is_patient: bool,
        now: Instant,
    ) -> Option<Finding> {
        self.held.retain(|call| !call.verdict.is_closed());
        let (first, last) = (self.held.first()?.failed_at, self.held.last()?.failed_at);
        if record.running.load(Relaxed) > 0 && now < first + RUNNING_WAIT {
            // A call that is cancelled ends without telling the scheduler.
            return Some(Finding::AskAgainAt(now + IDLE_WAIT));
        }
        if self.has_seen_enough(record) {
            return Some(Finding::DeniesEveryone);
        }
        let wait = match is_any_task_live {
            false => IDLE_WAIT,
            true if is_patient && (self.holds_denial() || self.held.iter().all(|call| call.needs_evidence)) => {
                LONG_BUSY_WAIT
            }
            true => SHORT_BUSY_WAIT,
        };
        if now < last + wait {
            return Some(Finding::AskAgainAt(last + wait));
        }
        self.decide_without_evidence(record, is_any_task_live)
    }

    fn decide_without_evidence(&mut self, record: &CallRecord, is_any_task_live: bool) -> Option<Finding> {
        if self.holds_denial() && self.streak(record).count() >= self.thresholds(record).1 {
            return Some(Finding::DeniesEveryone);
        }
        // Calls overtake each other as an outage begins, so one that no answered call follows speaks for all.
        // If the tool tells several tasks that it is busy, only a call that was sent after that shows otherwise.
        let mut turned_away = self.held.iter().filter(|call| call.is_busy).map(|call| call.dispatch.task);
        let is_busy_for_several = turned_away.next().is_some_and(|first| turned_away.any(|task| task != first));
        let is_unexplained = |call: &HeldCall| {
            call.needs_evidence && ((call.is_busy && is_busy_for_several) || !record.has_answered_after(call.dispatch))
        };
        if let Some(dispatch) = self.held.iter().find(|call| is_unexplained(call)).map(|call| call.dispatch) {
            let mut unexplained = self.held.iter().filter(|call| is_unexplained(call));
            if is_any_task_live {
                // An outage would keep new tasks back, and one of them may bring the evidence.
                self.release(|call| call.needs_evidence, &Verdict::Unexplained);
            } else if unexplained.all(|call| call.dispatch.task == dispatch.task && !call.is_busy) {
                self.release(is_unexplained, &Verdict::Alone);
            } else {
                return Some(Finding::Down(dispatch));
            }
        }
        self.release(|call| call.needs_evidence, &Verdict::OthersServed);
        let newest_success = record.newest_success();
        let was_beside_others = |call: &HeldCall| call.had_served_neighbour || newest_success > call.dispatch.number;
        self.release(|call| !call.symptom.is_denial() && was_beside_others(call), &Verdict::OthersServed);
        let shows_outage = |call: &&HeldCall| match call.symptom {
            Symptom::NoConnection => !record.misses_some_calls.load(Relaxed),
            Symptom::UnknownHost => newest_success == 0,
            _ => false,
        };
        if let Some(call) = self.held.iter().find(shows_outage) {
            return Some(Finding::Down(call.dispatch));
        }
        self.release(|_| true, &Verdict::Unexplained);
        None
    }
}
