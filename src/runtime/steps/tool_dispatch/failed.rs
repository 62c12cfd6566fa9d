//! What follows a failed dispatch: a wait for the tool or for other calls, a retry, or the call's failure.

use std::time::Duration;

use tokio::time::Instant;

use super::{CallFailure, Dispatches, RunningCall};
use crate::agent::{CallFault, Event, FailureKind, TaskError};
use crate::limit::{Blame, Dispatch, Failure, FailureClass, Suspect, Symptom, Verdict};
use crate::retry::backoff;
use crate::runtime::actors::{WorkerError, WorkerGroup};
use crate::runtime::halt::{Halt, Result};
use crate::tool::{Reach, ToolError};

/// A tool that asks for a longer pause than this has failed, as far as one task is concerned.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(300);
/// A call that gets more 429s than this at the learned pace is refused for a reason of its own.
const MOST_RATE_LIMITS: u32 = 10;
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

/// What is to become of a call.
enum Next {
    /// It is made again, which uses up neither its retries nor its task's time.
    Repeat,
    /// It is made again after a pause, as one of its `max_retries`.
    Retry,
    Fail,
}

impl RunningCall<'_, '_> {
    /// Gives the call's failure, or `None` if it is to be made again.
    pub(super) async fn handle_failure(
        &mut self,
        group: &WorkerGroup,
        mut failed: FailedDispatch,
        dispatches: &mut Dispatches,
    ) -> Result<Option<CallFailure>> {
        dispatches.pause = Duration::ZERO;
        self.log_shared_detail(group, &failed.error);
        let next = match failed.error.reach {
            Reach::NotStarted => {
                self.withdraw_start(group);
                return Ok(prepare_resource_wait(group, &failed.error, dispatches).map(|()| None)?);
            }
            Reach::Interrupted => {
                dispatches.needs_isolation = true;
                Next::Repeat
            }
            _ if !group.tool.policy.waits_for_recovery => self.retry_or_fail(group, &failed, dispatches),
            Reach::Throttled => self.after_throttled(group, &failed, dispatches).await?,
            Reach::TurnedAway(symptom) => self.after_turned_away(group, &failed, symptom, dispatches).await?,
            Reach::Known | Reach::Unknown => self.after_sent(group, &failed, dispatches).await?,
        };
        dispatches.not_started = None;
        match next {
            Next::Repeat => self.waited += failed.running,
            Next::Retry | Next::Fail => self.running += failed.running,
        }
        if let Next::Fail = next {
            if failed.error.is_detail_shared && group.backend.health.serves_many_users {
                failed.error.detail = None;
            }
            return Ok(Some(final_failure(failed, group.tool.policy.idempotent)));
        }
        self.span(&group.tool.spec.name).retry(failed.fault);
        dispatches.last_error = Some(failed.error.message.into());
        Ok(None)
    }

    /// For a dispatch that may have reached the tool's service. Only an idempotent call is made again.
    async fn after_sent(
        &mut self,
        group: &WorkerGroup,
        failed: &FailedDispatch,
        dispatches: &mut Dispatches,
    ) -> Result<Next> {
        if !failed.is_sign_of_outage {
            if failed.fault == CallFault::Error {
                self.context.branch.task.entry.call_answered(&group.backend.health, failed.dispatch);
            }
            return Ok(self.retry_or_fail(group, failed, dispatches));
        }
        let blame = self.report_failure(group, failed, FailureClass::Failed, dispatches);
        if !group.tool.policy.idempotent {
            return Ok(Next::Fail);
        }
        if blame == Blame::Outage {
            return Ok(Next::Repeat);
        }
        let next = self.retry_or_fail(group, failed, dispatches);
        // The first failures of an outage come before it is recognised.
        if matches!(next, Next::Fail)
            && blame == Blame::Undecided
            && self.await_verdict(group, failed, Symptom::Transient, false).await? == Verdict::Outage
        {
            return Ok(Next::Repeat);
        }
        Ok(next)
    }

    /// A 429 slows all calls to the tool. An idempotent call waits for its next turn.
    async fn after_throttled(
        &mut self,
        group: &WorkerGroup,
        failed: &FailedDispatch,
        dispatches: &mut Dispatches,
    ) -> Result<Next> {
        let (health, policy) = (&group.backend.health, &group.tool.policy);
        let retry_after = failed.error.retry_after;
        if retry_after <= Some(LONGEST_RETRY_WAIT) && dispatches.rate_limits < MOST_RATE_LIMITS {
            let message = &failed.error.for_operator(STATUS_CHARS);
            let failure = Failure { class: FailureClass::RateLimited, message, retry_after };
            let is_down = self.context.branch.task.entry.call_throttled(health, failure, failed.dispatch);
            // Until the tool has served a call, the retries that the job sets are the bound.
            if policy.idempotent && (is_down || policy.max_retries == 0 || health.record.has_served()) {
                dispatches.rate_limits += 1;
                return Ok(Next::Repeat);
            }
        }
        self.after_sent(group, failed, dispatches).await
    }

    /// For a dispatch that had no effect. The model hears of it only if the tool is not at fault.
    async fn after_turned_away(
        &mut self,
        group: &WorkerGroup,
        failed: &FailedDispatch,
        symptom: Symptom,
        dispatches: &mut Dispatches,
    ) -> Result<Next> {
        let health = &group.backend.health;
        let is_idempotent = group.tool.policy.idempotent;
        let was_held_before = symptom == Symptom::Forbidden && dispatches.last_error.is_none() && self.was_withdrawn();
        // For an idempotent call, the record only tells a later run that this one has held it.
        if !is_idempotent || symptom == Symptom::Forbidden {
            self.record_withdrawal();
        }
        if symptom.is_denial() {
            self.context.branch.task.entry.call_denied(health, failed.dispatch);
        } else {
            let class = if symptom == Symptom::Unreachable { FailureClass::Unreachable } else { FailureClass::Failed };
            match self.report_failure(group, failed, class, dispatches) {
                Blame::Outage => return Ok(Next::Repeat),
                Blame::Request | Blame::LoneTask => dispatches.saw_others_served |= dispatches.history.failures > 1,
                Blame::Undecided => {}
            }
        }
        if !dispatches.saw_others_served {
            match self.await_verdict(group, failed, symptom, was_held_before).await? {
                Verdict::Outage => return Ok(Next::Repeat),
                Verdict::Unexplained => return Ok(self.retry_or_fail(group, failed, dispatches)),
                Verdict::Denied(why) => return Err(gave_up(&why, Some(&failed.error.message))),
                Verdict::OthersServed => dispatches.saw_others_served = true,
            }
            // The tool may have recovered meanwhile. A 403 is most likely about this call, though.
            if is_idempotent || symptom != Symptom::Forbidden {
                return Ok(Next::Repeat);
            }
        }
        health.record.note_own_fault(symptom);
        Ok(self.retry_or_fail(group, failed, dispatches))
    }

    fn report_failure(
        &self,
        group: &WorkerGroup,
        failed: &FailedDispatch,
        class: FailureClass,
        dispatches: &mut Dispatches,
    ) -> Blame {
        let failure = Failure { class, message: &failed.error.for_operator(STATUS_CHARS), retry_after: None };
        self.context.branch.task.entry.call_failed(
            &group.backend.health,
            failure,
            failed.dispatch,
            &mut dispatches.history,
        )
    }

    /// Waits, without the task's slot, for other calls to show whose fault the failure is.
    async fn await_verdict(
        &mut self,
        group: &WorkerGroup,
        failed: &FailedDispatch,
        symptom: Symptom,
        was_held_before: bool,
    ) -> Result<Verdict> {
        let branch = self.context.branch;
        let message = failed.error.for_operator(STATUS_CHARS);
        let suspect = Suspect { symptom, dispatch: failed.dispatch, message: &message, was_held_before };
        let since = Instant::now();
        let verdict =
            branch.journal().saving(Box::pin(branch.task.entry.await_verdict(&group.backend.health, suspect)));
        let verdict = verdict.await??;
        self.waited += since.elapsed();
        Ok(verdict)
    }

    fn retry_or_fail(&self, group: &WorkerGroup, failed: &FailedDispatch, dispatches: &mut Dispatches) -> Next {
        let pause = failed.error.retry_after.unwrap_or_default().max(backoff(dispatches.retries + 1));
        let has_time = pause <= LONGEST_RETRY_WAIT && self.time_left().is_none_or(|left| left > failed.running);
        if !failed.error.transient || dispatches.retries >= group.tool.policy.max_retries || !has_time {
            return Next::Fail;
        }
        dispatches.retries += 1;
        dispatches.pause = pause;
        Next::Retry
    }

    /// Takes back the recorded start of a call that had no effect, so that no stop leaves its outcome unknown.
    fn withdraw_start(&self, group: &WorkerGroup) {
        if !group.tool.policy.idempotent {
            self.record_withdrawal();
        }
    }

    fn record_withdrawal(&self) {
        self.context.branch.record(Event::CallStarted { call: self.position, withdrawn: true });
    }

    fn was_withdrawn(&self) -> bool {
        let branch = self.context.branch;
        branch.journal().read(|state| state.was_withdrawn(branch.path.as_deref(), self.position))
    }

    /// Gives the operator the standard error of a shared process, if no task will keep it.
    fn log_shared_detail(&self, group: &WorkerGroup, error: &ToolError) {
        let is_kept = !group.backend.health.serves_many_users && error.reach != Reach::Interrupted;
        if !error.is_detail_shared || error.detail.is_none() || is_kept {
            return;
        }
        let entry = format!("the tool `{}` failed: {}", group.tool.spec.name, error.for_operator(LOG_CHARS));
        if group.log.admits(&entry) {
            for observer in &self.context.branch.shared().observers {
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
