//! A task from its submission to its result: load it, wait for its turn, run it, park it, finish it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;

use super::desk::Visit;
use super::journal::Journal;
use super::sessions::Place;
use super::task::Past;
use super::thread::{Halt, Inheritance, Stage, Thread};
use super::{Shared, Task, Unfinished};
use crate::agent::{Event, FailureKind, Record, Start, TaskError, TaskResult, current_attempt, open_approvals};
use crate::limit::{Budget, StopReason};
use crate::telemetry::{Parent, traceparent};
use crate::tool::Scratch;

pub(super) struct Lifecycle {
    journal: Arc<Journal>,
    permit: Option<OwnedSemaphorePermit>,
    cancel: CancellationToken,
    place: Option<Place>,
    traceparent: Option<String>,
    budget: Option<Budget>,
    accepted: Option<oneshot::Sender<()>>,
}

impl Lifecycle {
    /// The task takes its place in its session now, before the future is first polled.
    pub(super) fn begin(
        shared: Arc<Shared>,
        mut task: Task,
        permit: Option<OwnedSemaphorePermit>,
        cancel: CancellationToken,
    ) -> impl Future<Output = Result<TaskResult, Unfinished>> {
        shared.open_tasks.fetch_add(1, Relaxed);
        if task.start.agent.is_empty() {
            task.start.agent = Arc::clone(&shared.cast.first);
        }
        if let Err(why) = crate::schema::check_depth(&task.start.input) {
            task.start.input = serde_json::Value::Null;
            task.known_failure = Some(TaskError::new(FailureKind::BadTask, format!("the input cannot be kept: {why}")));
        }
        let place = task.start.session.as_deref().map(|name| shared.sessions.join(name));
        let journal = Arc::new(Journal::new(shared, task.id, task.observers));
        let mut this = Self {
            journal,
            permit,
            cancel,
            place,
            traceparent: task.traceparent,
            budget: task.budget,
            accepted: task.accepted,
        };
        let (start, past, known_failure) = (Arc::new(task.start), task.past, task.known_failure);
        async move {
            match this.live(start, past, known_failure).await {
                Ok(result) => Ok(result),
                Err(reason) => Err(Box::pin(this.give_up(reason)).await),
            }
        }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.journal.shared
    }

    fn result(&self) -> Option<TaskResult> {
        self.journal.read(|records| TaskResult::from_records(&self.journal.task, records))
    }

    async fn live(
        &mut self,
        start: Arc<Start>,
        past: Past,
        known_failure: Option<TaskError>,
    ) -> Result<TaskResult, StopReason> {
        if let Some(reason) = self.shared().admission.stop_reason() {
            return Err(reason.clone());
        }
        if past != Past::None {
            Box::pin(self.journal.load()).await?;
        }
        let stored = self.journal.read(|records| match &current_attempt(records).first()?.event {
            Event::Started(start) if past != Past::Restart => Some(Arc::clone(start)),
            _ => None,
        });
        let earlier_result = stored.as_ref().and_then(|_| self.result());
        let start = stored.unwrap_or_else(|| {
            self.journal.record(None, Event::Started(Arc::clone(&start)));
            start
        });
        if let Some(name) = &start.session {
            let place = self.place.get_or_insert_with(|| self.journal.shared.sessions.join(name));
            Box::pin(place.write_in_order(self.journal.save())).await?;
        }
        if let Some(accepted) = self.accepted.take() {
            self.journal.save().await?;
            let _ = accepted.send(());
        }
        if let Some(result) = earlier_result {
            return Ok(result);
        }
        let scratch = Arc::new(Scratch::new(self.shared().scratch_dir.clone(), start.nonce));
        let no_store = start.session.is_some() && self.shared().store.is_none();
        let outcome = match known_failure
            .or_else(|| no_store.then(|| TaskError::new(FailureKind::BadTask, "a session needs a store")))
        {
            Some(error) => Err(error.into()),
            None => self.run(&start, &scratch).await,
        };
        match outcome {
            Ok(()) => {}
            Err(Halt::Stopped(reason)) => return Err(reason),
            Err(Halt::Failed(error)) => self.journal.record(None, Event::ended(Err(error))),
            Err(Halt::Cancelled | Halt::Parked) => self.journal.record(None, Event::ended(Err(TaskError::cancelled()))),
        }
        self.journal.save().await?;
        scratch.remove();
        let result = self.result().ok_or(StopReason::Requested)?;
        self.journal.observers().for_each(|observer| observer.on_result(&start.agent, &result));
        Ok(result)
    }

    /// `Ok` means that the task's end is in its journal.
    async fn run(&mut self, start: &Arc<Start>, scratch: &Arc<Scratch>) -> Result<(), Halt> {
        let mut visit = None;
        loop {
            // Waiting is rare, and boxed so that the tasks which do not wait pay nothing for it.
            let history = if self.permit.is_none() || start.session.is_some() {
                Box::pin(self.take_turn(start)).await?
            } else {
                Vec::new()
            };
            let thread = self.open(start, scratch, history);
            match thread.perform().await {
                Err(Halt::Parked) => drop(thread),
                outcome => {
                    if outcome.is_ok() && thread.stage.is_new {
                        thread.stage.seat.mark_whole();
                    }
                    return outcome;
                }
            }
            let visit = visit.get_or_insert_with(|| Box::new(self.shared().desk.visit()));
            Box::pin(self.park(visit)).await?;
        }
    }

    fn open(&self, start: &Arc<Start>, scratch: &Arc<Scratch>, history: Vec<Vec<Record>>) -> Arc<Thread> {
        let (is_new, earlier_trace) = self.journal.read(|records| {
            let events = || current_attempt(records).iter().map(|record| &record.event);
            let trace = events().find_map(|event| {
                if let Event::Traced { traceparent } = event { Some(traceparent.clone()) } else { None }
            });
            (!events().any(|event| matches!(event, Event::Requested { .. })), trace)
        });
        let is_model_failure = |record: &Record| {
            record.ends_task()
                && matches!(&record.event, Event::Ended { error: Some(error), .. } if error.kind == FailureKind::Model)
        };
        let failed_before = self.journal.read(|records| records.iter().any(is_model_failure));
        let (journal, seat) = (Arc::clone(&self.journal), self.shared().admission.seat());
        let stage = Arc::new(Stage { journal, seat, scratch: Arc::clone(scratch), history, is_new, failed_before });
        let from = Inheritance {
            purse: self.budget.as_ref().map(|budget| Arc::clone(&budget.0)),
            // A task that goes on after a pause stays in its trace.
            span: Parent::Trace(earlier_trace.as_deref().or(self.traceparent.as_deref())),
            depth_left: u32::MAX,
            timeout: None,
            cancel: self.cancel.clone(),
            ancestors: Vec::new(),
        };
        let thread = Thread::open(stage, None, Arc::clone(start), from);
        if let Some(traceparent) = traceparent(&thread.span.0).filter(|_| earlier_trace.is_none()) {
            thread.record(Event::Traced { traceparent });
        }
        thread
    }

    /// Waits for the session's earlier tasks, then for a permit. Returns those tasks' journals.
    async fn take_turn(&mut self, start: &Start) -> Result<Vec<Vec<Record>>, Halt> {
        if let Some(place) = self.place.as_ref().filter(|place| !place.is_first()) {
            // An earlier task that is parked will need a permit to go on.
            self.permit = None;
            self.wait(place.turn()).await?;
        }
        if self.permit.is_none() {
            let permit = self.wait(self.journal.saving(pin!(self.shared().permits.acquire()))).await??;
            self.permit = Some(permit);
        }
        match (&start.session, &self.shared().store) {
            (Some(name), Some(store)) => {
                Ok(store.history(name, &self.journal.task).await.map_err(|error| self.journal.failed(&error))?)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Waits for at least one decision, with no permit, and with the journal only in the store.
    async fn park(&mut self, visit: &mut Visit) -> Result<(), Halt> {
        self.journal.save().await?;
        let open = self.journal.read(open_approvals);
        self.journal.unload();
        self.permit = None;
        let decided = self.wait(visit.wait(open.iter().map(|(_, _, approval)| approval))).await;
        if !matches!(decided, Err(Halt::Stopped(_))) {
            self.journal.load().await?;
        }
        for (id, decision) in decided? {
            if let Some((thread, call, _)) = open.iter().find(|(_, _, approval)| approval.id == id) {
                self.journal.record(thread.as_ref(), Event::Decided { call: *call, id, decision });
            }
        }
        Ok(())
    }

    async fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        Ok(self
            .cancel
            .run_until_cancelled(self.shared().admission.unless_stopped(work))
            .await
            .ok_or(Halt::Cancelled)??)
    }

    async fn give_up(&self, reason: StopReason) -> Unfinished {
        let was_sent = |record: &Record| matches!(record.event, Event::Requested { .. });
        let so_far = self.journal.read(|records| {
            let stopped = || Err(TaskError::new(FailureKind::Cancelled, &reason));
            records.iter().any(was_sent).then(|| Box::new(TaskResult::new(&self.journal.task, records, stopped())))
        });
        // A task that has done nothing leaves nothing behind, and is new again next time.
        let has_acted = self.journal.read(|records| records.len() > 2 || records.iter().any(was_sent));
        let saved = if has_acted { self.journal.save().await } else { Ok(()) };
        Unfinished { reason: saved.err().unwrap_or(reason), so_far }
    }
}

impl Drop for Lifecycle {
    fn drop(&mut self) {
        self.shared().open_tasks.fetch_sub(1, Relaxed);
    }
}
