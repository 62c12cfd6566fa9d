//! What follows a failed attempt: a wait for the tool or for other calls, a retry, or the call's failure.

use std::time::Duration;

use tokio::time::Instant;

use super::{Attempts, CallFailure, RunningCall};
use crate::agent::{CallFault, Event, FailureKind, TaskError};
use crate::limit::{Attempt, Blame, Failure, FailureClass, Suspect, Symptom, Verdict};
use crate::retry::backoff;
use crate::runtime::actors::{ToolPool, WorkerError};
use crate::runtime::halt::Halt;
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

pub(super) struct FailedAttempt {
    attempt: Attempt,
    fault: CallFault,
    error: ToolError,
    running: Duration,
    /// Whether it is a sign that the tool is down. The task's own timeout is none.
    is_sign_of_outage: bool,
}

impl FailedAttempt {
    pub(super) fn new(
        pool: &ToolPool,
        attempt: Attempt,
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
        let is_own_timeout = fault == CallFault::Timeout && timeout < pool.tool.policy.timeout;
        Self { attempt, fault, is_sign_of_outage: error.transient && !is_own_timeout, error, running }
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
        pool: &ToolPool,
        mut failed: FailedAttempt,
        attempts: &mut Attempts,
    ) -> Result<Option<CallFailure>, Halt> {
        attempts.pause = Duration::ZERO;
        self.log_shared_detail(pool, &failed.error);
        let next = match failed.error.reach {
            Reach::NotStarted => {
                self.withdraw_start(pool);
                return Ok(prepare_resource_wait(pool, &failed.error, attempts).map(|()| None)?);
            }
            Reach::Interrupted => {
                attempts.needs_isolation = true;
                Next::Repeat
            }
            _ if !pool.tool.policy.waits_for_recovery => self.retry_or_fail(pool, &failed, attempts),
            Reach::Throttled => self.after_throttled(pool, &failed, attempts).await?,
            Reach::TurnedAway(symptom) => self.after_turned_away(pool, &failed, symptom, attempts).await?,
            Reach::Known | Reach::Unknown => self.after_sent(pool, &failed, attempts).await?,
        };
        attempts.not_started = None;
        match next {
            Next::Repeat => self.waited += failed.running,
            Next::Retry | Next::Fail => self.running += failed.running,
        }
        if let Next::Fail = next {
            if failed.error.is_detail_shared && pool.backend.health.serves_many_users {
                failed.error.detail = None;
            }
            return Ok(Some(final_failure(failed, pool.tool.policy.idempotent)));
        }
        self.span(&pool.tool.spec.name).retry(failed.fault);
        attempts.last_error = Some(failed.error.message.into());
        Ok(None)
    }

    /// For an attempt that may have reached the tool's service. Only an idempotent call is made again.
    async fn after_sent(
        &mut self,
        pool: &ToolPool,
        failed: &FailedAttempt,
        attempts: &mut Attempts,
    ) -> Result<Next, Halt> {
        if !failed.is_sign_of_outage {
            if failed.fault == CallFault::Error {
                self.context.branch.task.entry.call_answered(&pool.backend.health, failed.attempt);
            }
            return Ok(self.retry_or_fail(pool, failed, attempts));
        }
        let blame = self.report_failure(pool, failed, FailureClass::Failed, attempts);
        if !pool.tool.policy.idempotent {
            return Ok(Next::Fail);
        }
        if blame == Blame::Outage {
            return Ok(Next::Repeat);
        }
        let next = self.retry_or_fail(pool, failed, attempts);
        // The first failures of an outage come before it is recognised.
        if matches!(next, Next::Fail)
            && blame == Blame::Undecided
            && self.await_verdict(pool, failed, Symptom::Transient, false).await? == Verdict::Outage
        {
            return Ok(Next::Repeat);
        }
        Ok(next)
    }

    /// A 429 slows all calls to the tool. An idempotent call waits for its next turn.
    async fn after_throttled(
        &mut self,
        pool: &ToolPool,
        failed: &FailedAttempt,
        attempts: &mut Attempts,
    ) -> Result<Next, Halt> {
        let (health, policy) = (&pool.backend.health, &pool.tool.policy);
        let retry_after = failed.error.retry_after;
        if retry_after <= Some(LONGEST_RETRY_WAIT) && attempts.rate_limits < MOST_RATE_LIMITS {
            let message = &failed.error.for_operator(STATUS_CHARS);
            let failure = Failure { class: FailureClass::RateLimited, message, retry_after };
            let is_down = self.context.branch.task.entry.call_throttled(health, failure, failed.attempt);
            // Until the tool has served a call, the retries that the job sets are the bound.
            if policy.idempotent && (is_down || policy.max_retries == 0 || health.record.has_served()) {
                attempts.rate_limits += 1;
                return Ok(Next::Repeat);
            }
        }
        self.after_sent(pool, failed, attempts).await
    }

    /// For an attempt that had no effect. The model hears of it only if the tool is not at fault.
    async fn after_turned_away(
        &mut self,
        pool: &ToolPool,
        failed: &FailedAttempt,
        symptom: Symptom,
        attempts: &mut Attempts,
    ) -> Result<Next, Halt> {
        let health = &pool.backend.health;
        let is_idempotent = pool.tool.policy.idempotent;
        let was_held_before = symptom == Symptom::Forbidden && attempts.last_error.is_none() && self.was_withdrawn();
        // For an idempotent call, the record only tells a later run that this one has held it.
        if !is_idempotent || symptom == Symptom::Forbidden {
            self.record_withdrawal();
        }
        if symptom.is_denial() {
            self.context.branch.task.entry.call_denied(health, failed.attempt);
        } else {
            let class = if symptom == Symptom::Unreachable { FailureClass::Unreachable } else { FailureClass::Failed };
            match self.report_failure(pool, failed, class, attempts) {
                Blame::Outage => return Ok(Next::Repeat),
                Blame::Request if attempts.history.failures > 1 => attempts.saw_others_served = true,
                Blame::Request | Blame::Undecided => {}
            }
        }
        if !attempts.saw_others_served {
            match self.await_verdict(pool, failed, symptom, was_held_before).await? {
                Verdict::Outage => return Ok(Next::Repeat),
                Verdict::Unexplained => return Ok(self.retry_or_fail(pool, failed, attempts)),
                Verdict::Denied(why) => return Err(gave_up(&why, Some(&failed.error.message))),
                Verdict::OthersServed => attempts.saw_others_served = true,
            }
            // The tool may have recovered meanwhile. A 403 is most likely about this call, though.
            if is_idempotent || symptom != Symptom::Forbidden {
                return Ok(Next::Repeat);
            }
        }
        health.record.note_own_fault(symptom);
        Ok(self.retry_or_fail(pool, failed, attempts))
    }

    fn report_failure(
        &self,
        pool: &ToolPool,
        failed: &FailedAttempt,
        class: FailureClass,
        attempts: &mut Attempts,
    ) -> Blame {
        let failure = Failure { class, message: &failed.error.for_operator(STATUS_CHARS), retry_after: None };
        self.context.branch.task.entry.call_failed(&pool.backend.health, failure, failed.attempt, &mut attempts.history)
    }

    /// Waits, without the task's slot, for other calls to show whose fault the failure is.
    async fn await_verdict(
        &mut self,
        pool: &ToolPool,
        failed: &FailedAttempt,
        symptom: Symptom,
        was_held_before: bool,
    ) -> Result<Verdict, Halt> {
        let branch = self.context.branch;
        let message = failed.error.for_operator(STATUS_CHARS);
        let suspect = Suspect { symptom, attempt: failed.attempt, message: &message, was_held_before };
        let since = Instant::now();
        let verdict = branch.journal().saving(Box::pin(branch.task.entry.await_verdict(&pool.backend.health, suspect)));
        let verdict = verdict.await??;
        self.waited += since.elapsed();
        Ok(verdict)
    }

    fn retry_or_fail(&self, pool: &ToolPool, failed: &FailedAttempt, attempts: &mut Attempts) -> Next {
        let pause = failed.error.retry_after.unwrap_or_default().max(backoff(attempts.retries + 1));
        let has_time = pause <= LONGEST_RETRY_WAIT && self.time_left().is_none_or(|left| left > failed.running);
        if !failed.error.transient || attempts.retries >= pool.tool.policy.max_retries || !has_time {
            return Next::Fail;
        }
        attempts.retries += 1;
        attempts.pause = pause;
        Next::Retry
    }

    /// Takes back the recorded start of a call that had no effect, so that no stop leaves its outcome unknown.
    fn withdraw_start(&self, pool: &ToolPool) {
        if !pool.tool.policy.idempotent {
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
    fn log_shared_detail(&self, pool: &ToolPool, error: &ToolError) {
        let is_kept = !pool.backend.health.serves_many_users && error.reach != Reach::Interrupted;
        if !error.is_detail_shared || error.detail.is_none() || is_kept {
            return;
        }
        let entry = format!("the tool `{}` failed: {}", pool.tool.spec.name, error.for_operator(LOG_CHARS));
        if pool.log.admits(&entry) {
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
fn prepare_resource_wait(pool: &ToolPool, error: &ToolError, attempts: &mut Attempts) -> Result<(), TaskError> {
    let (since, tries) = attempts.not_started.get_or_insert_with(|| (Instant::now(), 0));
    if since.elapsed() > LONGEST_RESOURCE_WAIT {
        let tool = &pool.tool.spec.name;
        let message = format!("cannot call `{tool}`: out of file descriptors, memory or processes: {error}");
        return Err(TaskError::new(FailureKind::Tool, message));
    }
    *tries += 1;
    // Each try of a call that is not idempotent is recorded, so a lasting shortage is tried seldom.
    attempts.pause = backoff(*tries) / 2;
    Ok(())
}

/// A model that is told of a plain failure tries again, so it must be told when that could repeat an effect.
fn final_failure(FailedAttempt { fault, error, .. }: FailedAttempt, is_idempotent: bool) -> CallFailure {
    let outcome_unknown = !is_idempotent && error.reach == Reach::Unknown;
    let mut message = error.message;
    if outcome_unknown {
        message = format!("{}. {UNKNOWN_OUTCOME}", message.trim_end_matches('.'));
    }
    CallFailure { fault, message, detail: error.detail, outcome_unknown }
}
