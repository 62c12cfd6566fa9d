//! One task's records: kept in memory while it is live, and written to the store when it matters.
//!
//! Records are saved before anything is done that costs money or has an effect, and whenever the
//! task has to wait. So steps that follow each other at once share one write.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::shared::Shared;
use crate::agent::{Event, Observer, Record, TaskResult};
use crate::clock::unix_millis;
use crate::limit::StopReason;
use crate::store::{Append, StoreError};

/// The observers of one task. Most tasks have none.
pub(super) type TaskObservers = Option<Arc<[Box<dyn Observer>]>>;

pub(super) struct Journal {
    pub(super) shared: Arc<Shared>,
    pub(super) task: Arc<str>,
    observers: TaskObservers,
    records: Mutex<Records>,
    saver: tokio::sync::Mutex<Saver>,
}

/// A task's records, indexed so that a branch among thousands finds its own at once.
#[derive(Default)]
pub(super) struct Records {
    all: Vec<Record>,
    attempt_start: usize,
    /// The positions of each branch's records in the current attempt. The task's own branch is left out.
    branches: HashMap<Arc<str>, Vec<usize>>,
}

impl Records {
    fn push(&mut self, record: Record) {
        let position = self.all.len();
        if position == 0 {
            // A task that waits for its first request has no more.
            self.all.reserve_exact(1);
        }
        if let Some(path) = &record.thread {
            self.branches.entry(Arc::clone(path)).or_default().push(position);
        } else if record.task_start().is_some() {
            self.attempt_start = position;
            self.branches.clear();
        }
        self.all.push(record);
    }

    pub(super) fn all(&self) -> &[Record] {
        &self.all
    }

    /// The records since the task last started.
    pub(super) fn attempt(&self) -> &[Record] {
        &self.all[self.attempt_start..]
    }

    /// The events of one branch in the current attempt.
    pub(super) fn branch(&self, path: Option<&str>) -> impl DoubleEndedIterator<Item = &Event> {
        let (own, indexed) = match path {
            None => (self.attempt(), [].as_slice()),
            Some(path) => ([].as_slice(), self.positions(path)),
        };
        let own = own.iter().filter(|record| record.thread.is_none());
        own.chain(indexed.iter().map(|&position| &self.all[position])).map(|record| &record.event)
    }

    /// The records of a branch and of those beneath it, in the current attempt.
    pub(super) fn subtree(&self, path: Option<&str>) -> impl Iterator<Item = &Record> {
        let first = match path {
            None => self.attempt_start,
            Some(path) => self.positions(path).first().copied().unwrap_or(self.all.len()),
        };
        self.all[first..].iter().filter(move |record| record.is_within(path))
    }

    fn positions(&self, path: &str) -> &[usize] {
        self.branches.get(path).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
struct Saver {
    saved: usize,
    /// A write that is under way, and how far it reaches. It is kept here so that a caller who is
    /// cancelled leaves no doubt about whether it happened: the next caller finishes it.
    writing: Option<(usize, BoxFuture<'static, Result<(), StoreError>>)>,
    failure: Option<Box<StopReason>>,
}

impl Journal {
    pub(super) fn new(shared: Arc<Shared>, task: Arc<str>, observers: TaskObservers) -> Self {
        Self { shared, task, observers, records: Mutex::default(), saver: Default::default() }
    }

    pub(super) fn observers(&self) -> impl Iterator<Item = &dyn Observer> {
        let own = self.observers.as_deref().unwrap_or_default();
        self.shared.observers.iter().chain(own).map(|observer| &**observer)
    }

    pub(super) fn is_text_observed(&self) -> bool {
        self.shared.observes_text || self.observers.is_some()
    }

    pub(super) fn read<T>(&self, reader: impl FnOnce(&Records) -> T) -> T {
        reader(&self.records.lock())
    }

    pub(super) fn record(&self, branch: Option<&Arc<str>>, event: Event) {
        let at = unix_millis();
        let mut records = self.records.lock();
        // The record goes in first, so that an observer's panic cannot lose it. They are told under
        // the lock, so that they hear of parallel branches in the journal's order.
        let position = records.all.len();
        records.push(Record { at, thread: branch.cloned(), event });
        for observer in self.observers() {
            observer.on_record(&self.task, position, &records.all[position]);
        }
    }

    /// Fills a new journal with what the store holds.
    pub(super) async fn load(&self) -> Result<(), StopReason> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        let loaded = store.load(&self.task).await.map_err(|error| self.failed(&error))?;
        self.saver.lock().await.saved = loaded.len();
        let mut records = self.records.lock();
        for record in loaded {
            records.push(record);
        }
        Ok(())
    }

    /// Returns once everything recorded so far would survive a crash.
    pub(super) async fn save(&self) -> Result<(), StopReason> {
        if self.shared.store.is_some() { Box::pin(self.write()).await } else { Ok(()) }
    }

    async fn write(&self) -> Result<(), StopReason> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        let goal = self.records.lock().all.len();
        let saver = &mut *self.saver.lock().await;
        while saver.saved < goal && saver.failure.is_none() {
            let (reach, write) = saver.writing.get_or_insert_with(|| {
                let store = Arc::clone(store);
                let append = self.unsaved(saver.saved);
                (append.position + append.records.len(), async move { store.append(append).await }.boxed())
            });
            match write.await {
                Ok(()) => saver.saved = *reach,
                Err(error) => saver.failure = Some(Box::new(self.failed(&error))),
            }
            saver.writing = None;
        }
        match saver.failure.as_deref() {
            Some(reason) => Err(reason.clone()),
            None => Ok(()),
        }
    }

    fn unsaved(&self, position: usize) -> Append {
        let all = &self.records.lock().all;
        let has_ended = all.last().is_some_and(|last| last.ends_task() || matches!(last.event, Event::Scored(_)));
        let result = if has_ended { TaskResult::from_records(&self.task, all) } else { None };
        Append {
            task: Arc::clone(&self.task),
            position,
            records: all[position..].to_vec(),
            result: result.map(Box::new),
        }
    }

    /// Awaits `work`, and saves meanwhile if it turns out to be a wait. The caller pins it,
    /// since pinning it here would make room for it twice.
    pub(super) async fn saving<T>(&self, mut work: impl Future<Output = T> + Unpin) -> Result<T, StopReason> {
        if self.shared.store.is_none() {
            return Ok(work.await);
        }
        if let std::task::Poll::Ready(output) = futures::poll!(&mut work) {
            return Ok(output);
        }
        let (output, ()) = futures::future::try_join(async { Ok(work.await) }, Box::pin(self.write())).await?;
        Ok(output)
    }

    pub(super) fn failed(&self, error: &StoreError) -> StopReason {
        let reason = StopReason::Store(error.to_string());
        if !matches!(error, StoreError::Conflict(_)) {
            self.shared.admission.stop(reason.clone());
        }
        reason
    }
}
