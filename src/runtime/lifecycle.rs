//! A task from its submission to its result: load it, wait for its slot, run it, park it, finish it.
//!
//! A live task is a future here, which owns its journal and waits for its agent actor. A parked task has
//! neither. It is an [`OpenTask`] in its own inbox until a decision comes, or in a small future that waits for its
//! batch or its slot.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::branch::{Branch, FromParent, LiveTask};
use super::judges::Judges;
use super::open_task::{OpenTask, Recipient, SlotClaim, Submission, result_so_far};
use super::{
    BatchedDispatch, Halt, Journal, OutcomeQueue, Result, Scorer, Shared, Task, TaskHandle, TaskOutcome, Unfinished,
    Verdicts, WakeUps, steps,
};
use crate::agent::{Begin, Event, Next, Past, Scoring, Start, TaskError, TaskResult, TaskState, Waiting};
use crate::limit::{Arrival, StopReason};
use crate::telemetry::traceparent;
use crate::tool::Scratch;

/// Starts a task once it has a slot. If the runtime stops first, the handle says so.
pub(super) async fn submit(shared: &Arc<Shared>, task: Task) -> TaskHandle {
    let (open, submission, handle) = OpenTask::with_handle(shared, task);
    spawn_with_slot(open, submission).await;
    handle
}

/// The same for a task that needs no handle.
pub(super) async fn submit_to(shared: &Arc<Shared>, task: Task, outcomes: OutcomeQueue) {
    let (accepted, claimed) = task.rejoins_batch.then(oneshot::channel).unzip();
    let (open, submission) = OpenTask::new(shared, task, Recipient::Queue(outcomes));
    spawn_with_slot(open, Submission { accepted, ..submission }).await;
    // No later task starts until this one has claimed its requests in batches.
    if let Some(claimed) = claimed {
        let _ = claimed.await;
    }
}

async fn spawn_with_slot(open: OpenTask, submission: Submission) {
    let shared = &open.shared;
    let arrival = if submission.known_failure.is_some() || submission.duplicate.is_some() {
        Arrival::Returning
    } else if submission.past == Past::Continue && shared.store.is_some() {
        Arrival::Unread(shared.registry.needs(&submission.start))
    } else {
        Arrival::New(shared.registry.needs(&submission.start))
    };
    let slot = if matches!(arrival, Arrival::New(_)) { SlotClaim::Taken } else { SlotClaim::Provisional };
    let _ = open.entry.take_slot(arrival).await;
    spawn(open, Submission { slot, ..submission });
}

/// Starts a task that waits for its slot by itself. `accepted` is told once its start is in the store.
pub(super) fn enqueue(shared: &Arc<Shared>, task: Task, accepted: oneshot::Sender<()>) -> TaskHandle {
    let (open, submission, handle) = OpenTask::with_handle(shared, task);
    spawn(open, Submission { accepted: Some(accepted), ..submission });
    handle
}

/// Why a task stops being live, other than a stop of the runtime.
enum Exit {
    Ended(Box<TaskResult>),
    /// Holds the number of wake-ups that its branches have seen.
    Parked(u32),
}

fn spawn(mut open: OpenTask, submission: Submission) {
    // Joined before the future is spawned, so that a session's tasks keep the order of their submission.
    if let Some(name) = &submission.start.session {
        open.session = Some(Box::new(open.shared.sessions.join(name)));
    }
    let shared = Arc::clone(&open.shared);
    let wake_ups = open.inbox.go_live();
    let mut lifecycle = Lifecycle::new(open, wake_ups);
    let submission = Box::new(submission);
    let live = async move {
        let exit = AssertUnwindSafe(lifecycle.begin(submission)).catch_unwind().await;
        lifecycle.leave(exit);
    };
    shared.lifecycles.spawn_on(live, &shared.tokio);
}

/// Takes up a task that was parked for a decision.
fn wake(open: OpenTask) {
    let slot = open.entry.take_slot(Arrival::Returning);
    open.shared.parked_tasks.fetch_sub(1, Relaxed);
    match open.shared.admission.stop_reason().cloned() {
        Some(reason) => open.finish_stopped(reason),
        None => resume_with_slot(open, slot),
    }
}

/// Waits for the slot before it loads the journal, so that a flood of wake-ups loads no more tasks than can run.
fn resume_with_slot(open: OpenTask, slot: impl Future<Output = Result<(), StopReason>> + Send + 'static) {
    let shared = Arc::clone(&open.shared);
    let wake_ups = open.inbox.go_live();
    let parked = async move {
        let ready = wait(&open.shared, &wake_ups, slot).await.and_then(|slot| Ok(slot?));
        match ready {
            Err(Halt::Stopped(reason)) => open.finish_stopped(*reason),
            ready => Box::pin(resume(open, wake_ups, None, ready)).await,
        }
    };
    shared.lifecycles.spawn_on(parked, &shared.tokio);
}

fn resume_after_batch(open: OpenTask, mut attempt: Box<BatchedDispatch>) {
    let shared = Arc::clone(&open.shared);
    let wake_ups = open.inbox.go_live();
    let parked = async move {
        let turn = async {
            attempt.ticket.until_done().await;
            if let Some(batches) = &open.shared.batches {
                attempt.collector = Box::pin(batches.collector(open.entry.memory())).await;
            }
        };
        match wait(&open.shared, &wake_ups, turn).await {
            Err(Halt::Stopped(reason)) => {
                attempt.leave_in_batch();
                open.finish_stopped(*reason);
            }
            ready => Box::pin(resume(open, wake_ups, Some(attempt), ready)).await,
        }
    };
    shared.lifecycles.spawn_on(parked, &shared.tokio);
}

async fn resume(open: OpenTask, wake_ups: Arc<WakeUps>, attempt: Option<Box<BatchedDispatch>>, ready: Result<()>) {
    let is_loaded = open.journal.is_some();
    let mut lifecycle = Lifecycle { batched: attempt, ..Lifecycle::new(open, wake_ups) };
    let exit = AssertUnwindSafe(lifecycle.resume(ready, is_loaded)).catch_unwind().await;
    lifecycle.leave(exit);
}

/// Waits for `work`, unless the task is cancelled or the runtime stops.
async fn wait<T>(shared: &Shared, wake_ups: &WakeUps, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = wake_ups.cancel.cancelled() => Err(Halt::Cancelled),
        reason = shared.admission.stopped() => Err(reason.into()),
        output = work => Ok(output),
    }
}

/// What the journal of a submitted task calls for.
enum Beginning {
    EndedBefore(Box<TaskResult>),
    Run { start: Arc<Start>, traceparent: Option<String>, ready: Result<()> },
}

/// A live task. A million may be live at once, so its future is kept small: whatever is awaited before or after the
/// agent's actor is boxed.
struct Lifecycle {
    open: OpenTask,
    journal: Arc<Journal>,
    wake_ups: Arc<WakeUps>,
    /// The request in a batch that the task comes back for, or parks for.
    batched: Option<Box<BatchedDispatch>>,
}

impl Lifecycle {
    fn new(mut open: OpenTask, wake_ups: Arc<WakeUps>) -> Self {
        let journal = open.journal.take().unwrap_or_else(|| {
            Arc::new(Journal::new(Arc::clone(&open.shared), open.key.clone(), open.observers.clone()))
        });
        Self { open, journal, wake_ups, batched: None }
    }

    async fn begin(&mut self, submission: Box<Submission>) -> Result<Exit, Unfinished> {
        let (start, traceparent, ready) = match Box::pin(self.prepare(*submission)).await {
            Ok(Beginning::EndedBefore(result)) => return Ok(Exit::Ended(result)),
            Ok(Beginning::Run { start, traceparent, ready }) => (start, traceparent, ready),
            Err(reason) => return Err(Box::pin(self.give_up(reason)).await),
        };
        let reason = match self.run(&start, traceparent.as_deref(), ready).await {
            Ok(exit) => return Ok(exit),
            Err(reason) => reason,
        };
        Err(Box::pin(self.give_up(reason)).await)
    }

    async fn prepare(&mut self, submission: Submission) -> Result<Beginning, StopReason> {
        let Submission { mut start, past, mut known_failure, duplicate, traceparent, accepted, slot } = submission;
        if let Some(reason) = self.open.shared.admission.stop_reason() {
            return Err(reason.clone());
        }
        if past != Past::None {
            Box::pin(self.journal.load()).await?;
        }
        let begin = self.journal.read(|state| state.handle_submit(past, start.nonce, self.scores_version()));
        if !matches!(begin, Begin::AlreadyEnded(_)) {
            for (branch, event) in self.journal.read(TaskState::lost_requests) {
                self.journal.record(branch.as_ref(), event);
            }
        }
        let (start, earlier_result) = match begin {
            Begin::AlreadyEnded(stored) => (stored, self.journal.result().map(Box::new)),
            Begin::Resume(stored) => (stored, None),
            Begin::NewAttempt => {
                if !start.attachments.is_empty() {
                    match Box::pin(self.journal.keep_attachments(&mut Arc::make_mut(&mut start).attachments)).await {
                        Err(Halt::Stopped(reason)) => return Err(*reason),
                        Err(Halt::Failed(error)) => known_failure = Some(error),
                        _ => {}
                    }
                }
                self.journal.record(None, Event::Started(Arc::clone(&start)));
                for (branch, event) in duplicate.into_iter().flat_map(|duplicate| duplicate.0) {
                    self.journal.record(branch.as_ref(), event);
                }
                (start, None)
            }
        };
        if let Some(name) = &start.session {
            let sessions = &self.open.shared.sessions;
            let position = self.open.session.get_or_insert_with(|| Box::new(sessions.join(name)));
            Box::pin(position.write_in_order(self.journal.save())).await?;
        }
        let has_acted = earlier_result.is_none() && self.journal.read(TaskState::has_acted);
        if has_acted {
            let spending = self.journal.read(|state| state.spending_of(None));
            self.open.entry.resume(spending.replies, spending.billed.usd);
        }
        if let Some(accepted) = accepted {
            let team = |path: Option<&_>| self.open.shared.registry.team_of_branch(start.variant.as_deref(), path);
            if let Some(reuse) = &self.open.reuse {
                self.journal.read(|state| reuse.claim_batched(state, |path, setup| team(path).first_setup(setup)));
            }
            self.journal.save().await?;
            let _ = accepted.send(());
        }
        if let Some(result) = earlier_result {
            return Ok(Beginning::EndedBefore(result));
        }

        let mut ready = match known_failure {
            Some(error) => Err(Halt::Failed(error)),
            None => Ok(()),
        };
        // Waiting is rare, and boxed so that the tasks which do not wait pay nothing for it.
        if ready.is_ok() && (slot != SlotClaim::Taken || start.session.is_some()) {
            ready = Box::pin(self.take_turn(&start, slot, has_acted)).await;
        }
        Ok(Beginning::Run { start, traceparent, ready })
    }

    async fn resume(&mut self, ready: Result<()>, is_loaded: bool) -> Result<Exit, Unfinished> {
        let resumed = async {
            if !is_loaded {
                self.journal.load().await?;
            }
            let missing = || StopReason::Store(format!("the store has lost the parked task `{}`", self.journal.task));
            let start = self.journal.read(TaskState::start).ok_or_else(missing)?;
            self.run(&start, None, ready).await
        };
        match resumed.await {
            Ok(exit) => Ok(exit),
            Err(reason) => Err(Box::pin(self.give_up(reason)).await),
        }
    }

    fn next(&self) -> Next {
        self.journal.read(|state| state.next(self.scores_version()))
    }

    fn scores_version(&self) -> Option<i64> {
        self.open.shared.scorer.as_ref().map(|scorer| scorer.version())
    }

    /// Waits for the session's earlier tasks, and then for a slot.
    async fn take_turn(&self, start: &Start, mut slot: SlotClaim, has_acted: bool) -> Result<()> {
        let entry = &self.open.entry;
        if let Some(position) = self.open.session.as_ref().filter(|position| !position.is_first()) {
            // The slot and the money are freed, since the session's earlier tasks may need them.
            if has_acted {
                entry.free_slot()
            } else {
                entry.return_to_unstarted()
            }
            slot = SlotClaim::None;
            wait(&self.open.shared, &self.wake_ups, position.until_first()).await?;
        }
        let arrival = match slot {
            SlotClaim::Taken => return Ok(()),
            _ if has_acted => Arrival::Returning,
            SlotClaim::None | SlotClaim::Provisional => Arrival::New(self.open.shared.registry.needs(start)),
        };
        Ok(wait(&self.open.shared, &self.wake_ups, entry.take_slot(arrival)).await??)
    }

    /// Runs the task's own branch if it is `ready`, and records how it ended.
    async fn run(&mut self, start: &Arc<Start>, trace: Option<&str>, ready: Result<()>) -> Result<Exit, StopReason> {
        let shared = &self.open.shared;
        let new_scratch = || Arc::new(Scratch::new(shared.scratch_dir.clone(), start.nonce));
        let scratch = Arc::clone(self.open.scratch.get_or_insert_with(new_scratch));
        let seen = self.wake_ups.count();
        let outcome = match ready {
            Ok(()) => self.run_own_branch(start, trace, &scratch).await,
            Err(halt) => Err(halt),
        };
        if let Err(Halt::Parked) = outcome {
            self.journal.save().await?;
            return Ok(Exit::Parked(seen));
        }
        self.abandon_batched_request();
        match outcome {
            Ok(()) | Err(Halt::Parked) => {}
            Err(Halt::Stopped(reason)) => return Err(*reason),
            Err(Halt::Failed(error)) => self.fail(error),
            Err(Halt::Cancelled) => self.fail(TaskError::cancelled()),
        }
        if self.next() == Next::Score {
            self.score_without_judges();
        }
        self.journal.save().await?;
        // The next run asks a failed judge again, which may need the task's files.
        if !self.journal.read(TaskState::has_failed_judge) {
            scratch.remove();
        }
        let result = self.journal.result().ok_or(StopReason::Internal)?;
        for observer in self.journal.observers() {
            observer.on_result(&start.agent, &result);
        }
        Ok(Exit::Ended(Box::new(result)))
    }

    /// For a task that ends before it has taken the outcome that it was parked for.
    fn abandon_batched_request(&mut self) {
        if let Some(attempt) = self.batched.take() {
            attempt.abandon(&self.journal, None);
        }
    }

    /// A task that was only being judged keeps the end that it has.
    fn fail(&self, error: TaskError) {
        if self.next() == Next::Run {
            self.journal.record(None, Event::ended(Err(error)));
        }
    }

    /// For a task that failed before it ran, or whose judges were cancelled or are no longer wanted.
    fn score_without_judges(&self) {
        let scoring = match (&self.open.shared.scorer, self.journal.result()) {
            (Some(scorer), Some(result)) => scorer.score(&result, &Verdicts::new()),
            _ => Scoring::default(),
        };
        self.journal.record(None, Event::Scored(Arc::new(scoring)));
    }

    /// `Ok` means that the task's end is in its journal.
    async fn run_own_branch(&mut self, start: &Arc<Start>, trace: Option<&str>, scratch: &Arc<Scratch>) -> Result<()> {
        let branch = self.open_own_branch(start, trace, scratch).await?;
        let has_just_ended = self.next() == Next::Run;
        let outcome = if has_just_ended { branch.run_supervised().await } else { Ok(()) };
        self.batched = branch.task.batched.lock().take();
        outcome?;
        match &self.open.shared.scorer {
            Some(scorer) => Box::pin(self.judge(&branch, &**scorer, has_just_ended)).await,
            None => Ok(()),
        }
    }

    async fn open_own_branch(
        &mut self,
        start: &Arc<Start>,
        trace: Option<&str>,
        scratch: &Arc<Scratch>,
    ) -> Result<Arc<Branch>> {
        let mut history = Vec::new();
        if let (Some(name), Some(store)) = (&start.session, &self.open.shared.store) {
            history = store.history(name, &self.journal.task).await.map_err(|error| self.journal.failed(&error))?;
        }
        let is_running = self.next() == Next::Run;
        if is_running && self.journal.read(TaskState::has_left_files) {
            scratch.expect_files();
        }
        let task = Arc::new(LiveTask {
            journal: Arc::clone(&self.journal),
            entry: Arc::clone(&self.open.entry),
            inbox: Arc::clone(&self.open.inbox),
            wake_ups: Arc::clone(&self.wake_ups),
            scratch: Arc::clone(scratch),
            driver: steps::drive,
            history: history.into_iter().map(TaskState::from).collect(),
            began: Instant::now(),
            failed_before: self.journal.read(TaskState::has_model_failed),
            batched: Mutex::new(self.batched.take()),
            variant: start.variant.clone(),
            renewal: start.renewal,
            reuse: self.open.reuse.clone(),
            twins: Mutex::default(),
        });
        // A task that continues after a pause stays in its trace.
        let earlier_trace = self.journal.read(|state| state.traceparent().map(str::to_owned));
        let cancel = self.wake_ups.cancel.clone();
        let from = FromParent::task(self.open.budget.clone(), earlier_trace.as_deref().or(trace), cancel);
        let branch = Branch::open(task, None, Arc::clone(start), from);
        if earlier_trace.is_none()
            && let Some(traceparent) = traceparent(&branch.span.0)
            && is_running
        {
            branch.record(Event::Traced { traceparent });
        }
        Ok(branch)
    }

    async fn judge(&self, branch: &Arc<Branch>, scorer: &dyn Scorer, has_just_ended: bool) -> Result<()> {
        let Some(result) = self.journal.result() else { return Ok(()) };
        let result = self.journal.read(|state| state.for_scoring(result));
        Judges { branch, budget: self.open.budget.clone(), has_just_ended }.score(scorer, &result).await
    }

    async fn give_up(&mut self, reason: StopReason) -> Unfinished {
        self.abandon_batched_request();
        let so_far = result_so_far(&self.journal, &reason);
        // A task that has done nothing leaves nothing behind, and is new again next time.
        let saved = if self.journal.read(TaskState::has_acted) { self.journal.save().await } else { Ok(()) };
        Unfinished { reason: saved.err().unwrap_or(reason), so_far }
    }

    fn leave(self, exit: std::thread::Result<Result<Exit, Unfinished>>) {
        let outcome = match exit {
            Ok(Ok(Exit::Parked(seen))) => return self.park(seen),
            Ok(Ok(Exit::Ended(result))) => {
                self.open.entry.end();
                TaskOutcome::Ended(result)
            }
            Ok(Err(unfinished)) => TaskOutcome::Unfinished(Box::new(unfinished)),
            Err(panic) => TaskOutcome::Panicked(panic),
        };
        self.open.finish(outcome);
    }

    /// Frees the task's slot. The money that the task is expected to need stays set aside.
    fn park(self, seen: u32) {
        let Self { mut open, journal, batched, .. } = self;
        let waits_for_person = batched.is_none() && journal.read(TaskState::waits_for) == Some(Waiting::Decision);
        if open.shared.store.is_none() {
            open.journal = Some(journal);
        } else if let Some(reuse) = &open.reuse {
            reuse.forget_row();
        }
        if open.shared.scratch_dir.is_some() {
            open.scratch = None;
        }
        open.shared.parked_tasks.fetch_add(waits_for_person.into(), Relaxed);
        open.entry.free_slot();
        match batched {
            Some(request) => resume_after_batch(open, request),
            None if waits_for_person => Arc::clone(&open.inbox).park(seen, Box::new(move || wake(open))),
            // The task has recorded its batch's outcome, and now waits only for a slot.
            None => {
                let slot = open.entry.take_slot(Arrival::Returning);
                resume_with_slot(open, slot);
            }
        }
    }
}
