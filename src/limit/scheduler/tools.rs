//! Tools that are down or deny access: their calls are held, and new tasks that may use them wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Mode, NextPoll, Scheduler};
use crate::limit::health::{Blame, Health, OutageThreshold};
use crate::limit::tool_evidence::{CallRecord, Evidence, Finding, Suspect, Verdict};
use crate::limit::tool_throttle::{Refused, Throttle};
use crate::limit::{Dispatch, DispatchHistory, Failure, FailureClass, Held, Hold, Obstacle, Release, StopReason, Wait};

/// The pause between new tasks during an outage, until one of them has a call to probe with. It grows with the
/// outage, since each such task is paid for up to its call.
const SHORTEST_PROBE_TASK_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PROBE_TASK_PAUSE: Duration = Duration::from_secs(10);

/// Added to a stop's message, since a tool that is down looks the same as remaining rows that are all bad.
const IF_ROWS_ARE_BAD: &str = " (if the remaining rows are at fault, give the tool `wait_for_recovery = false`)";

/// A tool, or a server of several, in the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ToolId(usize);

/// What a call can know of its tool without the scheduler's lock, which it takes only around failures.
#[derive(Debug)]
pub(crate) struct ToolHealth {
    pub(crate) id: ToolId,
    pub(crate) record: CallRecord,
    /// Whether the runtime is a server, whose tasks may belong to different people.
    pub(crate) serves_many_users: bool,
    dispatches: AtomicU64,
    is_failing: AtomicBool,
}

impl ToolHealth {
    pub(crate) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub(in crate::limit) fn next_dispatch_number(&self) -> u64 {
        self.dispatches.fetch_add(1, Relaxed) + 1
    }
}

#[derive(Debug)]
pub(super) struct ToolState {
    /// As messages name it.
    pub(super) name: String,
    pub(super) health: Health,
    /// The calls that wait for the tool, each with its number of failures.
    pub(super) held: Held<u32>,
    evidence: Evidence,
    /// Set while the tool limits its rate.
    throttle: Option<Box<Throttle>>,
    shared: Arc<ToolHealth>,
    next_task_at: Instant,
    /// Whether the last poll kept a new task from starting.
    pub(super) keeps_tasks_waiting: bool,
}

impl Scheduler {
    pub(crate) fn add_tool(&mut self, name: String) -> Arc<ToolHealth> {
        let id = ToolId(self.tools.len());
        let shared = Arc::new(ToolHealth {
            id,
            record: CallRecord::default(),
            serves_many_users: self.settings.mode == Mode::Service,
            dispatches: AtomicU64::new(0),
            is_failing: AtomicBool::new(false),
        });
        self.tools.push(ToolState {
            name,
            health: Health::new(OutageThreshold::TOOL, self.settings.outage_timeout),
            held: Held::new(),
            evidence: Evidence::default(),
            throttle: None,
            shared: Arc::clone(&shared),
            next_task_at: Instant::now(),
            keeps_tasks_waiting: false,
        });
        shared
    }

    /// Holds a call that has failed this often, if its tool is down. An idempotent one has its first try regardless,
    /// since that risks nothing, and the failures so far may all have been the fault of other rows.
    pub(in crate::limit) fn hold_call(
        &mut self,
        id: ToolId,
        failures: u32,
        is_idempotent: bool,
        now: Instant,
    ) -> Option<Hold> {
        let tool = &mut self.tools[id.0];
        tool.forget_stale_streak(now);
        let has_a_try = is_idempotent && failures == 0 && !tool.evidence.has_seen_enough(&tool.shared.record);
        if !tool.holds_calls() || has_a_try || self.stopped.is_some() {
            return None;
        }
        Some(tool.held.add(failures))
    }

    /// The wait for a call's turn, if its tool limits its rate.
    pub(in crate::limit) fn pace_call(&mut self, id: ToolId) -> Option<oneshot::Receiver<()>> {
        Some(self.tools[id.0].throttle.as_mut()?.queue_call())
    }

    /// A tool that answers only 429 for long enough is down.
    pub(in crate::limit) fn handle_call_rate_limit(
        &mut self,
        id: ToolId,
        failure: Failure<'_>,
        dispatch: Dispatch,
        now: Instant,
    ) -> Refused {
        let tool = &mut self.tools[id.0];
        let throttle = tool.throttle.get_or_insert_with(|| Box::new(Throttle::new(dispatch.sent_at)));
        let refused = throttle.handle_rate_limit(dispatch, failure.retry_after, now);
        tool.health.handle_rate_limit(failure, dispatch, now);
        tool.publish();
        if tool.health.is_down() { Refused::Everyone } else { refused }
    }

    pub(in crate::limit) fn handle_call_answer(&mut self, id: ToolId, dispatch: Dispatch, now: Instant) {
        let tool = &mut self.tools[id.0];
        tool.evidence.handle_answer(dispatch, &tool.shared.record);
        tool.health.handle_success(dispatch, now);
        if let Some(throttle) = &mut tool.throttle {
            throttle.handle_answer();
        }
        tool.publish();
    }

    /// A denial shows that the tool is up, though not that it serves anyone.
    pub(in crate::limit) fn handle_call_denial(&mut self, id: ToolId, dispatch: Dispatch, now: Instant) {
        let tool = &mut self.tools[id.0];
        tool.health.handle_rejection(dispatch, now);
        tool.publish();
    }

    pub(in crate::limit) fn hold_suspect(
        &mut self,
        id: ToolId,
        suspect: Suspect<'_>,
        now: Instant,
    ) -> oneshot::Receiver<Verdict> {
        let tool = &mut self.tools[id.0];
        let verdict = tool.evidence.hold(suspect, tool.shared.dispatches.load(Relaxed), now);
        tool.publish();
        verdict
    }

    pub(in crate::limit) fn handle_call_failure(
        &mut self,
        id: ToolId,
        failure: Failure<'_>,
        dispatch: Dispatch,
        history: &mut DispatchHistory,
        now: Instant,
    ) -> Blame {
        let tool = &mut self.tools[id.0];
        let blame = if failure.class == FailureClass::Unreachable {
            history.failures += 1;
            tool.health.begin_outage(failure, dispatch, now);
            Blame::Outage
        } else {
            tool.health.handle_failure(failure, dispatch, history, now)
        };
        tool.publish();
        blame
    }

    /// Why a new task that may use these tools cannot start yet, if it cannot.
    pub(super) fn tool_obstacle(&mut self, tools: &[ToolId], now: Instant) -> Option<Obstacle> {
        for id in tools {
            let is_given_up = self.tool_deadline(id.0).is_some_and(|deadline| deadline <= now);
            let tool = &mut self.tools[id.0];
            if !tool.keeps_tasks_waiting {
                tool.forget_stale_streak(now);
            }
            if self.settings.mode == Mode::Job && tool.evidence.has_seen_enough(&tool.shared.record) {
                return Some(Obstacle::new(Wait::ToolOutage));
            }
            // A server lets the task try, since it may not need the tool after all.
            if !tool.health.is_down() || (is_given_up && self.settings.mode == Mode::Service) {
                continue;
            }
            let has_fresh_probe = tool.held.notes().any(|&failures| failures == 0);
            let obstacle = if has_fresh_probe || is_given_up {
                Some(Obstacle::new(Wait::ToolOutage))
            } else {
                Obstacle::until(Wait::ToolOutage, Some(tool.next_task_at), now)
            };
            if obstacle.is_some() {
                tool.keeps_tasks_waiting = true;
                return obstacle;
            }
        }
        None
    }

    pub(super) fn handle_task_start(&mut self, tools: &[ToolId], now: Instant) {
        for id in tools {
            let tool = &mut self.tools[id.0];
            let failing_for = tool.health.failing_since().map(|since| now - since).unwrap_or_default();
            tool.next_task_at = now + (failing_for / 2).clamp(SHORTEST_PROBE_TASK_PAUSE, LONGEST_PROBE_TASK_PAUSE);
        }
    }

    /// When the wait for a tool that is down ends.
    fn tool_deadline(&self, tool: usize) -> Option<Instant> {
        let health = &self.tools[tool].health;
        health.probe_at()?;
        health.failing_since()?.checked_add(self.settings.outage_timeout)
    }

    /// Gives the calls that wait for evidence their verdicts, if the time has come.
    fn poll_evidence(&mut self, position: usize, now: Instant, next: &mut NextPoll) {
        let is_job = self.settings.mode == Mode::Job;
        let tool = &mut self.tools[position];
        while !tool.evidence.is_empty() {
            if tool.health.is_down() {
                tool.evidence.handle_outage();
            }
            match tool.evidence.poll(&tool.shared.record, self.slots.taken > 0, is_job, now) {
                None => {}
                Some(Finding::AskAgainAt(at)) => return next.no_later_than(Some(at)),
                Some(Finding::Down(dispatch)) => {
                    let message = tool.evidence.last_message();
                    let failure = Failure { class: FailureClass::Unreachable, message, retry_after: None };
                    tool.health.begin_outage(failure, dispatch, now);
                }
                Some(Finding::DeniesEveryone) if is_job => {
                    let message =
                        format!("it refuses its credentials: {}{IF_ROWS_ARE_BAD}", tool.evidence.last_message());
                    let model = tool.name.clone();
                    self.stop(StopReason::Provider { subject: model, message });
                    return;
                }
                Some(Finding::DeniesEveryone) => {
                    tool.evidence.deny_all(format!("{} refuses its credentials", tool.name))
                }
            }
            tool.publish();
        }
    }

    pub(super) fn poll_tool_outage(&mut self, position: usize, now: Instant, next: &mut NextPoll) {
        self.poll_evidence(position, now, next);
        let tool = &mut self.tools[position];
        if tool.throttle.take_if(|throttle| throttle.is_over(now)).is_some() {
            tool.publish();
        }
        next.no_later_than(tool.throttle.as_mut().and_then(|throttle| throttle.poll(now)));
        if !tool.holds_calls() {
            tool.held.release_all(|_| Release::TryAgain);
        }
        let Some(probe_at) = self.tools[position].health.probe_at() else { return };
        let deadline = self.tool_deadline(position);
        let tool = &mut self.tools[position];
        if tool.held.is_empty() && !tool.keeps_tasks_waiting && tool.throttled_calls() == 0 {
            return;
        }
        let is_given_up = deadline.is_some_and(|deadline| deadline <= now);
        let after = self.settings.outage_timeout;
        if is_given_up && self.settings.mode == Mode::Job {
            let message = tool.health.last_failure() + IF_ROWS_ARE_BAD;
            let reason = StopReason::Outage { subject: tool.name.clone(), after, message };
            self.stop(reason);
            return;
        }

        if probe_at <= now && !tool.held.is_empty() {
            tool.held.release_lowest();
            tool.health.handle_send(tool.shared.dispatches.load(Relaxed) + 1, now);
        }
        if is_given_up {
            // The last failure is left out, since it may quote another user's call.
            let message = format!("{} has served no call for {}", tool.name, humantime::format_duration(after));
            tool.held.release_all(|_| Release::GiveUp(message.clone()));
            // Ends the throttle, so that the queued calls are tried once and do not wait for ever.
            tool.throttle = None;
            return;
        }
        next.no_later_than(deadline);
        next.no_later_than(tool.health.probe_at().filter(|&at| at > now));
    }
}

impl ToolState {
    pub(super) fn throttled_calls(&self) -> usize {
        self.throttle.as_ref().map_or(0, |throttle| throttle.waiting())
    }

    fn holds_calls(&self) -> bool {
        self.health.is_down() || self.evidence.has_seen_enough(&self.shared.record)
    }

    fn publish(&self) {
        let is_failing = self.health.failing_since().is_some() || !self.evidence.is_empty() || self.throttle.is_some();
        self.shared.is_failing.store(is_failing, Relaxed);
    }

    fn forget_stale_streak(&mut self, now: Instant) {
        if self.health.failing_since().is_some() && self.held.is_empty() {
            self.health.forget_stale_streak(now);
            self.publish();
        }
    }
}
