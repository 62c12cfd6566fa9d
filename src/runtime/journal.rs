//! One task's records: kept in memory while it is live, and written to the store when it matters.
//!
//! Records are saved before anything is done that costs money or has an effect, and whenever the
//! task has to wait. So steps that follow each other at once share one write.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::Shared;
use crate::agent::{Event, Observer, Record, TaskResult};
use crate::limit::StopReason;
use crate::store::{Append, StoreError};

pub(super) struct Journal {
    pub(super) shared: Arc<Shared>,
    pub(super) task: Arc<str>,
    observers: Vec<Box<dyn Observer>>,
    records: Mutex<Vec<Record>>,
    saver: tokio::sync::Mutex<Saver>,
}

#[derive(Default)]
struct Saver {
    saved: usize,
    /// A write that is under way, and how far it reaches. It is kept here so that a caller who is
    /// cancelled leaves no doubt about whether it happened: the next caller finishes it.
    writing: Option<(usize, BoxFuture<'static, Result<(), StoreError>>)>,
    failure: Option<StopReason>,
}

impl Journal {
    pub(super) fn new(shared: Arc<Shared>, task: Arc<str>, observers: Vec<Box<dyn Observer>>) -> Self {
        Self { shared, task, observers, records: Mutex::new(Vec::with_capacity(16)), saver: Default::default() }
    }

    pub(super) fn observers(&self) -> impl Iterator<Item = &dyn Observer> {
        self.shared.observers.iter().chain(&self.observers).map(|observer| &**observer)
    }

    pub(super) fn read<T>(&self, reader: impl FnOnce(&[Record]) -> T) -> T {
        reader(&self.records.lock())
    }

    pub(super) fn record(&self, thread: Option<&Arc<str>>, event: Event) {
        let at = unix_millis();
        let mut records = self.records.lock();
        // The record goes in first, so that an observer's panic cannot lose it. They are told under
        // the lock, so that they hear of parallel threads in the journal's order.
        records.push(Record { at, thread: thread.cloned(), event });
        let position = records.len() - 1;
        self.observers().for_each(|observer| observer.on_record(&self.task, position, &records[position]));
    }

    /// Replaces what is in memory with what the store holds.
    pub(super) async fn load(&self) -> Result<(), StopReason> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        let records = store.load(&self.task).await.map_err(|error| self.failed(&error))?;
        self.saver.lock().await.saved = records.len();
        *self.records.lock() = records;
        Ok(())
    }

    /// Frees the memory of records that are saved, until the next [`load`](Self::load).
    pub(super) fn unload(&self) {
        if self.shared.store.is_some() {
            *self.records.lock() = Vec::new();
        }
    }

    /// Returns once everything recorded so far would survive a crash.
    pub(super) async fn save(&self) -> Result<(), StopReason> {
        if self.shared.store.is_some() { Box::pin(self.write()).await } else { Ok(()) }
    }

    async fn write(&self) -> Result<(), StopReason> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        let goal = self.records.lock().len();
        let saver = &mut *self.saver.lock().await;
        while saver.saved < goal && saver.failure.is_none() {
            let (reach, write) = saver.writing.get_or_insert_with(|| {
                let (store, append) = (Arc::clone(store), self.unsaved(saver.saved));
                (append.position + append.records.len(), async move { store.append(append).await }.boxed())
            });
            match write.await {
                Ok(()) => saver.saved = *reach,
                Err(error) => saver.failure = Some(self.failed(&error)),
            }
            saver.writing = None;
        }
        saver.failure.clone().map_or(Ok(()), Err)
    }

    fn unsaved(&self, position: usize) -> Append {
        let all = self.records.lock();
        let result =
            all.last().filter(|last| last.ends_task()).and_then(|_| TaskResult::from_records(&self.task, &all));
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

/// The time of day, as records hold it.
pub(crate) fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
