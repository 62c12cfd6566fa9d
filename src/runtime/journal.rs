//! One task's records: kept in memory while it is live, and written to the store when it matters.
//!
//! Records are saved before anything is done that costs money or has an effect, and whenever the
//! task has to wait. So steps that follow each other at once share one write.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::shared::Shared;
use crate::agent::{BranchPath, Event, Observer, Record, TaskKey, TaskResult, TaskState};
use crate::clock::unix_millis;
use crate::limit::StopReason;
use crate::store::{Append, StoreError};

const QUICK: Duration = Duration::from_millis(20);

/// The observers of one task. Most tasks have none.
pub(super) type TaskObservers = Option<Arc<[Arc<dyn Observer>]>>;

pub(super) struct Journal {
    pub(super) shared: Arc<Shared>,
    pub(super) key: TaskKey,
    /// The id that `key` gives.
    pub(super) task: Arc<str>,
    observers: TaskObservers,
    state: Mutex<TaskState>,
    saver: tokio::sync::Mutex<Saver>,
}

#[derive(Default)]
struct Saver {
    saved: usize,
    /// The write in progress, and the journal's length after it. If its caller is cancelled, the next one finishes it.
    writing: Option<(usize, BoxFuture<'static, Result<(), StoreError>>)>,
    failure: Option<Box<StopReason>>,
}

impl Journal {
    pub(super) fn new(shared: Arc<Shared>, key: TaskKey, observers: TaskObservers) -> Self {
        Self { shared, task: key.id(), key, observers, state: Mutex::default(), saver: Default::default() }
    }

    pub(super) fn observers(&self) -> impl Iterator<Item = &dyn Observer> {
        let own = self.observers.as_deref().unwrap_or_default();
        self.shared.observers.iter().chain(own).map(|observer| &**observer)
    }

    pub(super) fn is_text_observed(&self) -> bool {
        self.shared.observes_text || self.observers.is_some()
    }

    pub(super) fn read<T>(&self, reader: impl FnOnce(&TaskState) -> T) -> T {
        reader(&self.state.lock())
    }

    pub(super) fn result(&self) -> Option<TaskResult> {
        self.read(|state| state.result(&self.key))
    }

    pub(super) fn record(&self, branch: Option<&BranchPath>, event: Event) {
        let at = unix_millis();
        let mut state = self.state.lock();
        // The record is added first, so that an observer's panic cannot lose it. Observers are called under the lock,
        // so that they see parallel branches in the journal's order.
        let position = state.records().len();
        state.apply(Record { at, branch: branch.cloned(), event });
        for observer in self.observers() {
            observer.on_record(&self.task, position, &state.records()[position]);
        }
    }

    /// Fills a new journal with what the store holds.
    pub(super) async fn load(&self) -> Result<(), StopReason> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        let loaded = store.load(&self.task).await.map_err(|error| self.failed(&error))?;
        self.saver.lock().await.saved = loaded.len();
        *self.state.lock() = loaded.into();
        Ok(())
    }

    /// Returns once everything recorded so far would survive a crash.
    pub(super) async fn save(&self) -> Result<(), StopReason> {
        if self.shared.store.is_some() { Box::pin(self.write()).await } else { Ok(()) }
    }

    async fn write(&self) -> Result<(), StopReason> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        let goal = self.read(|state| state.records().len());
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
        let state = self.state.lock();
        let all = state.records();
        let has_ended = all.last().is_some_and(|last| last.ends_task() || matches!(last.event, Event::Scored(_)));
        let result = if has_ended { state.result(&self.key) } else { None };
        Append {
            task: Arc::clone(&self.task),
            position,
            records: all[position..].to_vec(),
            result: result.map(Box::new),
        }
    }

    /// Awaits `work`, and saves the journal meanwhile unless `work` is ready at once. The caller pins `work`, since
    /// pinning it here would double its size in the caller's future.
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

    /// The same for work that is usually quick, and not worth a write of its own.
    pub(super) async fn saving_if_slow<T>(&self, mut work: impl Future<Output = T> + Unpin) -> Result<T, StopReason> {
        match tokio::time::timeout(QUICK, &mut work).await {
            Ok(output) => Ok(output),
            Err(_) => self.saving(work).await,
        }
    }

    pub(super) fn failed(&self, error: &StoreError) -> StopReason {
        let reason = StopReason::Store(error.to_string());
        if !matches!(error, StoreError::Conflict(_)) {
            self.shared.admission.stop(reason.clone());
        }
        reason
    }
}
