//! What follows a failed dispatch: a wait for the tool or for other calls, a retry, or the call's failure.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{CallFailure, Dispatches, RunningCall};
use crate::agent::{CallFault, Event, FailureKind, TaskError};
use crate::limit::{Blame, Dispatch, Failure, FailureClass, Refused, Suspect, Symptom, ToolHealth, Verdict};
use crate::retry::backoff;
use crate::runtime::actors::{WorkerError, WorkerGroup};
use crate::runtime::halt::{Halt, Result};
use crate::tool::{Reach, ToolError};

/// A tool that asks for a longer pause than this has failed, as far as one task is concerned.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(300);
/// A call that gets more 429s than this at the learned pace may be refused for a reason of its own.
const MOST_RATE_LIMITS: u32 = 10;
/// How long a job's last call is tried while only its task fails, before it is taken to be at fault.
const LONE_CALL_PATIENCE: Duration = Duration::from_secs(8);
/// How long a call is tried while this process is out of descriptors, memory or processes.
const LONGEST_RESOURCE_WAIT: Duration = Duration::from_secs(600);
/// How much of a shared process's standard error goes into a tool's status, and into the log.
const STATUS_CHARS: usize = 300;
const LOG_CHARS: usize = 4000;
const UNKNOWN_OUTCOME: &str = "Its outcome is unknown: it may or may not have taken effect. Check before you repeat it";

pub(super) struct FailedDispatch {
    dispatch: Dispatch,
    fault: CallFault,
    error: ToolError,
    running: Duration,
    /// Whether it is a sign that the tool is down. The task's own timeout is none.
    is_sign_of_outage: bool,
}

impl FailedDispatch {
    pub(super) fn new(
        group: &WorkerGroup,
        dispatch: Dispatch,
        error: WorkerError,
        timeout: Duration,
        running: Duration,
    ) -> Self {
        let (fault, error) = match error {
            WorkerError::Error(error) => (CallFault::Error, error),
            WorkerError::Crashed => (CallFault::Crashed, ToolError::new("the tool crashed").outcome_unknown()),
            WorkerError::TimedOut => {
                let message = format!("the call timed out after {}", humantime::format_duration(timeout));
                (CallFault::Timeout, ToolError::transient(message, None).outcome_unknown())
            }
        };
        let is_own_timeout = fault == CallFault::Timeout && timeout < group.tool.policy.timeout;
        Self { dispatch, fault, is_sign_of_outage: error.transient && !is_own_timeout, error, running }
    }
}

/// A call's failures of one kind in a row: 429s, or other signs of an outage.
pub(super) struct Spell {
    is_throttled: bool,
    began: Instant,
    /// Only a call that was sent after this dispatch shows that the tool works for others.
    since: Dispatch,
    /// Whether such a call had been answered when the latest dispatch was sent. An answer that comes later may only
    /// show that the tool has recovered.
    is_singled_out: bool,
    /// Whether the tool has said that it is busy, which holds until a verdict says that it serves others.
    awaits_verdict: bool,
    /// Whether other tasks got 429 too. Under a rate limit some calls are served, which singles out none of the rest.
    is_shared: bool,
    /// The 429s since the call last waited for other calls or for its tool.
    rate_limits: u32,
}

impl Spell {
    pub(super) fn handle_send(&mut self, health: &ToolHealth) {
        self.is_singled_out = !self.awaits_verdict && !self.is_shared && health.record.has_answered_after(self.since);
    }
}

/// What is to become of a call.
enum Next {
    /// It is made again, which uses up neither its retries nor its task's time.
    Repeat,
    /// It is made again after a pause, as one of its `max_retries`.
    Retry,
    Fail,
}

/// A call whose last dispatch has failed.
pub(super) struct Setback<'c, 's, 'a> {
    pub(super) call: &'c mut RunningCall<'s, 'a>,
    pub(super) group: &'c WorkerGroup,
    pub(super) failed: FailedDispatch,
    pub(super) dispatches: &'c mut Dispatches,
}

impl Setback<'_, '_, '_> {
    /// Gives the call's failure, or `None` if it is to be made again.
    pub(super) async fn handle(mut self) -> Result<Option<CallFailure>> {
        self.dispatches.pause = Duration::ZERO;
        self.log_shared_detail();
        let next = match self.failed.error.reach {
            Reach::NotStarted => {
                self.withdraw_start();
                return Ok(prepare_resource_wait(self.group, &self.failed.error, self.dispatches).map(|()| None)?);
            }
            Reach::Interrupted => {
                self.dispatches.needs_isolation = true;
                Next::Repeat
            }
            _ if !self.group.tool.policy.waits_for_recovery => self.retry_or_fail(),
            Reach::Throttled => self.after_throttled().await?,
            Reach::TurnedAway(symptom) => self.after_turned_away(symptom).await?,
            Reach::Known | Reach::Unknown => self.after_sent().await?,
        };
        self.dispatches.not_started = None;
        match next {
            Next::Repeat => self.call.waited += self.failed.running,
            Next::Retry | Next::Fail => self.call.running += self.failed.running,
        }
        if let Next::Fail = next {
            if self.failed.error.is_detail_shared && self.group.backend.health.serves_many_users {
                self.failed.error.detail = None;
            }
            return Ok(Some(final_failure(self.failed, self.group.tool.policy.idempotent)));
        }
        self.call.span(&self.group.tool.spec.name).retry(self.failed.fault);
        self.dispatches.last_error = Some(self.failed.error.message.into());
        Ok(None)
    }

    /// For a dispatch that may have reached the tool's service. Only an idempotent call is made again.
    async fn after_sent(&mut self) -> Result<Next> {
        if !self.failed.is_sign_of_outage {
            if self.failed.fault == CallFault::Error {
                self.call.context.branch.task.entry.call_answered(&self.group.backend.health, self.failed.dispatch);
            }
            return Ok(self.retry_or_fail());
        }
        let blame = self.report_failure(FailureClass::Failed);
        if !self.group.tool.policy.idempotent {
            return Ok(Next::Fail);
        }
        let is_singled_out = self.spell().is_singled_out;
        if blame == Blame::Outage {
            return Ok(Next::Repeat);
        }
        match self.retry_or_fail() {
            Next::Fail if self.needs_evidence() && is_singled_out => Ok(Next::Fail),
            Next::Fail if self.needs_evidence() => self.wait_for_evidence().await,
            // The first failures of an outage come before it is recognised.
            Next::Fail if blame == Blame::Undecided => {
                let is_outage = self.await_verdict(Symptom::Transient, false).await? == Verdict::Outage;
                Ok(if is_outage { Next::Repeat } else { Next::Fail })
            }
            next => Ok(next),
        }
    }

    /// Whether the model hears of a sign of an outage only once the tool has worked for others. A person waits for a
    /// server's task, a session's or a single prompt, and no other task could give that evidence.
    fn needs_evidence(&self) -> bool {
        let branch = self.call.context.branch;
        let is_in_session = branch.journal().read(|state| state.start().is_some_and(|start| start.session.is_some()));
        let is_one_of_many = branch.shared().known_tasks.load(Relaxed) > 1 && !is_in_session;
        is_one_of_many && !self.group.backend.health.serves_many_users && !self.group.tool.policy.has_many_hosts
    }

    /// The call is made again, since the tool may have recovered or may yet, unless it has failed alone for long.
    async fn wait_for_evidence(&mut self) -> Result<Next> {
        let failed_at = Instant::now();
        match self.await_verdict(Symptom::Transient, false).await? {
            Verdict::Alone if self.spell().began.elapsed() >= LONE_CALL_PATIENCE => return Ok(Next::Fail),
            Verdict::Alone => {
                self.dispatches.pause = backoff(self.dispatches.history.failures);
                return Ok(Next::Repeat);
            }
            Verdict::Unexplained => self.dispatches.spell = None,
            verdict => {
                let spell = self.spell();
                spell.rate_limits = 0;
                spell.awaits_verdict &= verdict != Verdict::OthersServed;
            }
        }
        let asked_for = self.failed.error.retry_after.filter(|&wait| wait <= LONGEST_RETRY_WAIT);
        self.dispatches.pause = asked_for.unwrap_or_default().saturating_sub(failed_at.elapsed());
        Ok(Next::Repeat)
    }

    /// The spell that the failed dispatch belongs to, or begins.
    fn spell(&mut self) -> &mut Spell {
        let (is_throttled, since) = (self.failed.error.reach == Reach::Throttled, self.failed.dispatch);
        self.dispatches.spell.take_if(|spell| spell.is_throttled != is_throttled);
        self.dispatches.spell.get_or_insert(Spell {
            is_throttled,
            began: Instant::now(),
            since,
            is_singled_out: false,
            awaits_verdict: self.failed.error.is_busy,
            is_shared: false,
            rate_limits: 0,
        })
    }

    /// A 429 slows all calls to the tool. An idempotent call waits for its next turn.
    async fn after_throttled(&mut self) -> Result<Next> {
        let (health, policy) = (&self.group.backend.health, &self.group.tool.policy);
        let (retry_after, dispatch) = (self.failed.error.retry_after, self.failed.dispatch);
        let needs_evidence = self.needs_evidence();
        if retry_after > Some(LONGEST_RETRY_WAIT)
            || (!needs_evidence && self.dispatches.rate_limits >= MOST_RATE_LIMITS)
        {
            return self.after_sent().await;
        }
        let message = &self.failed.error.for_operator(STATUS_CHARS);
        let failure = Failure { class: FailureClass::RateLimited, message, retry_after };
        let refused = self.call.context.branch.task.entry.call_throttled(health, failure, dispatch);
        let is_down = refused == Refused::Everyone;
        let spell = self.spell();
        spell.rate_limits = if is_down { 0 } else { spell.rate_limits + 1 };
        if refused != Refused::OneTask {
            (spell.since, spell.is_singled_out) = (dispatch, false);
            spell.is_shared |= refused == Refused::SeveralTasks;
        }
        // Until the tool has served a call, the retries that the job sets come first.
        let is_waited_out = is_down || policy.max_retries == 0 || health.record.has_served();
        if policy.idempotent && is_waited_out && spell.rate_limits <= MOST_RATE_LIMITS {
            self.dispatches.rate_limits += 1;
            return Ok(Next::Repeat);
        }
        self.after_sent().await
    }

    /// For a dispatch that had no effect. The model hears of it only if the tool is not at fault.
    async fn after_turned_away(&mut self, symptom: Symptom) -> Result<Next> {
        let health = &self.group.backend.health;
        let is_idempotent = self.group.tool.policy.idempotent;
        let was_held_before =
            symptom == Symptom::Forbidden && self.dispatches.last_error.is_none() && self.was_withdrawn();
        // For an idempotent call, the record only tells a later run that this one has held it.
        if !is_idempotent || symptom == Symptom::Forbidden {
            self.record_withdrawal();
        }
        if symptom.is_denial() {
            self.call.context.branch.task.entry.call_denied(health, self.failed.dispatch);
        } else {
            let class = if symptom == Symptom::Unreachable { FailureClass::Unreachable } else { FailureClass::Failed };
            match self.report_failure(class) {
                Blame::Outage => return Ok(Next::Repeat),
                Blame::Request | Blame::LoneTask => {
                    self.dispatches.saw_others_served |= self.dispatches.history.failures > 1
                }
                Blame::Undecided => {}
            }
        }
        if !self.dispatches.saw_others_served {
            match self.await_verdict(symptom, was_held_before).await? {
                Verdict::Outage => return Ok(Next::Repeat),
                Verdict::Unexplained | Verdict::Alone => return Ok(self.retry_or_fail()),
                Verdict::Denied(why) => return Err(gave_up(&why, Some(&self.failed.error.message))),
                Verdict::OthersServed => self.dispatches.saw_others_served = true,
            }
            // The tool may have recovered meanwhile. A 403 is most likely about this call, though.
            if is_idempotent || symptom != Symptom::Forbidden {
                return Ok(Next::Repeat);
            }
        }
        health.record.note_own_fault(symptom);
        Ok(self.retry_or_fail())
    }

    fn report_failure(&mut self, class: FailureClass) -> Blame {
        let failure = Failure { class, message: &self.failed.error.for_operator(STATUS_CHARS), retry_after: None };
        let entry = &self.call.context.branch.task.entry;
        entry.call_failed(&self.group.backend.health, failure, self.failed.dispatch, &mut self.dispatches.history)
    }

    /// Waits, without the task's slot, for other calls to show whose fault the failure is.
    async fn await_verdict(&mut self, symptom: Symptom, was_held_before: bool) -> Result<Verdict> {
        let branch = self.call.context.branch;
        let message = self.failed.error.for_operator(STATUS_CHARS);
        let needs_evidence = symptom == Symptom::Transient && self.needs_evidence();
        let suspect = Suspect {
            symptom,
            dispatch: self.failed.dispatch,
            message: &message,
            was_held_before,
            needs_evidence,
            is_busy: self.failed.error.is_busy,
        };
        let since = Instant::now();
        let verdict =
            branch.journal().saving(Box::pin(branch.task.entry.await_verdict(&self.group.backend.health, suspect)));
        let verdict = verdict.await??;
        self.call.waited += since.elapsed();
        Ok(verdict)
    }

    fn retry_or_fail(&mut self) -> Next {
        let pause = self.failed.error.retry_after.unwrap_or_default().max(backoff(self.dispatches.retries + 1));
        let has_time =
            pause <= LONGEST_RETRY_WAIT && self.call.time_left().is_none_or(|left| left > self.failed.running);
        if !self.failed.error.transient || self.dispatches.retries >= self.group.tool.policy.max_retries || !has_time {
            return Next::Fail;
        }
        self.dispatches.retries += 1;
        self.dispatches.pause = pause;
        Next::Retry
    }

    /// Takes back the recorded start of a call that had no effect, so that no stop leaves its outcome unknown.
    fn withdraw_start(&self) {
        if !self.group.tool.policy.idempotent {
            self.record_withdrawal();
        }
    }

    fn record_withdrawal(&self) {
        self.call.context.branch.record(Event::CallStarted { call: self.call.position, withdrawn: true });
    }

    fn was_withdrawn(&self) -> bool {
        let branch = self.call.context.branch;
        branch.journal().read(|state| state.was_withdrawn(branch.path.as_deref(), self.call.position))
    }

    /// Gives the operator the standard error of a shared process, if no task will keep it.
    fn log_shared_detail(&self) {
        let error = &self.failed.error;
        let is_kept = !self.group.backend.health.serves_many_users && error.reach != Reach::Interrupted;
        if !error.is_detail_shared || error.detail.is_none() || is_kept {
            return;
        }
        let entry = format!("the tool `{}` failed: {}", self.group.tool.spec.name, error.for_operator(LOG_CHARS));
        if self.group.log.admits(&entry) {
            for observer in &self.call.context.branch.shared().observers {
                observer.on_warning(&entry);
            }
        }
    }
}

/// The failure of a task whose tool cannot be used. It quotes only that task's own error, since the tool's last one
/// may hold another user's text.
pub(super) fn gave_up(why: &str, own_error: Option<&str>) -> Halt {
    let message = own_error.map_or_else(|| why.to_owned(), |error| format!("{why}; this task's call: {error}"));
    TaskError::new(FailureKind::Tool, message).into()
}

/// The model is never told of this process's own limits. If they last, the task fails instead.
fn prepare_resource_wait(group: &WorkerGroup, error: &ToolError, dispatches: &mut Dispatches) -> Result<(), TaskError> {
    let (since, tries) = dispatches.not_started.get_or_insert_with(|| (Instant::now(), 0));
    if since.elapsed() > LONGEST_RESOURCE_WAIT {
        let tool = &group.tool.spec.name;
        let message = format!("cannot call `{tool}`: out of file descriptors, memory or processes: {error}");
        return Err(TaskError::new(FailureKind::Tool, message));
    }
    *tries += 1;
    // Each try of a call that is not idempotent is recorded, so a lasting shortage is tried seldom.
    dispatches.pause = backoff(*tries) / 2;
    Ok(())
}

/// A model that is told of a plain failure tries again, so it must be told when that could repeat an effect.
fn final_failure(FailedDispatch { fault, error, .. }: FailedDispatch, is_idempotent: bool) -> CallFailure {
    let outcome_unknown = !is_idempotent && error.reach == Reach::Unknown;
    let mut message = error.message;
    if outcome_unknown {
        message = format!("{}. {UNKNOWN_OUTCOME}", message.trim_end_matches('.'));
    }
    CallFailure { fault, message, detail: error.detail, outcome_unknown }
}
