//! Gathers requests into the providers' batches, and brings back their outcomes.
//!
//! Every step is in the store before the next is taken: a member before it joins, a batch before it is sent, and
//! the outcomes before any task sees them. So a run goes on with the batches of the last one as with its own.

mod sender;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::sender::{Joining, Sender};
use self::watcher::Watcher;
use crate::limit::{Admission, StopReason};
use crate::model::Model;
use crate::model::batch::{Member, Outcome};
use crate::store::batch_log::{BatchLog, StoredBatch};
use crate::store::{OpenBatch, StoreError};

/// Each keeps its task in memory.
const MAX_WAITING: usize = 50_000;
/// The members, with their bodies, that may stand in line for one model's next batch.
const JOINING: usize = 32;
/// How long the tasks of an earlier run get to take their outcomes, before their money counts as in doubt.
const CLAIM_TIME: Duration = Duration::from_secs(30);

/// How long a stop waits for the id of a batch that is being sent. Without it, the next run has to search.
const ACKNOWLEDGEMENT_TIME: Duration = Duration::from_secs(5);

/// A model and the version of its API.
type SenderKey = (Arc<str>, &'static str);

pub(super) struct Batches {
    log: Arc<dyn BatchLog>,
    admission: Arc<Admission>,
    outage_timeout: Duration,
    /// When open batches are cancelled.
    deadline: Option<Instant>,
    senders: Mutex<HashMap<SenderKey, mpsc::Sender<Joining>>>,
    /// By label.
    open: Mutex<HashMap<String, Watched>>,
    /// Shared by the batches that are being sent.
    sending: RwLock<()>,
    room: Semaphore,
    waiting: AtomicUsize,
}

struct Watched {
    summary: OpenBatch,
    /// The provider's, once it is known.
    id: Option<String>,
    closed: CancellationToken,
}

/// A member's place in a batch.
pub(super) struct Ticket<'a> {
    /// Its sender is dropped when the member has an outcome, or will get none.
    done: oneshot::Receiver<()>,
    _room: Option<SemaphorePermit<'a>>,
}

fn store_failed(error: StoreError) -> StopReason {
    StopReason::Store(error.to_string())
}

impl Batches {
    pub(super) fn new(
        log: Arc<dyn BatchLog>,
        admission: Arc<Admission>,
        outage_timeout: Duration,
        deadline: Option<Instant>,
    ) -> Arc<Self> {
        Arc::new(Self {
            log,
            admission,
            outage_timeout,
            deadline,
            senders: Mutex::default(),
            open: Mutex::default(),
            sending: RwLock::default(),
            room: Semaphore::new(MAX_WAITING),
            waiting: AtomicUsize::new(0),
        })
    }

    /// Goes on with the batches that earlier runs left open.
    pub(super) fn resume(self: &Arc<Self>, batches: Vec<(StoredBatch, Model)>) {
        let watchers: Vec<_> = batches.into_iter().map(|(batch, model)| Watcher::new(self, model, batch)).collect();
        let admission = Arc::clone(&self.admission);
        self.spawn(async move {
            futures::future::try_join_all(watchers.into_iter().map(Watcher::run)).await?;
            tokio::time::sleep(CLAIM_TIME).await;
            admission.await_no_more();
            Ok(())
        });
    }

    /// The work is dropped at a stop, and its error is one.
    fn spawn(&self, work: impl Future<Output = Result<(), StopReason>> + Send + 'static) {
        let admission = Arc::clone(&self.admission);
        tokio::spawn(async move {
            if let Ok(Err(reason)) = admission.unless_stopped(work).await {
                admission.stop(reason);
            }
        });
    }

    /// Waits until the next batch for `model` has taken a member that is in the store.
    pub(super) async fn join(self: &Arc<Self>, model: &Model, member: Member) -> Result<Ticket<'_>, StopReason> {
        let start_sender = || {
            let (sender, inbox) = mpsc::channel(JOINING);
            tokio::spawn(Sender::new(Arc::clone(self), model.clone(), inbox).run());
            sender
        };
        let key = (Arc::clone(&model.name), member.version);
        let sender = self.senders.lock().entry(key).or_insert_with(start_sender).clone();
        let joining = async {
            let room = self.room.acquire().await.ok();
            let (waiter, done) = oneshot::channel();
            // It fails only at a stop, which the ticket's holder then learns of.
            let _ = sender.send(Joining { member, waiter }).await;
            Ticket { done, _room: room }
        };
        self.admission.unless_stopped(joining).await
    }

    /// Waits for a member's outcome. One that an earlier run sent has no ticket.
    pub(super) async fn outcome(&self, member: &str, ticket: Option<Ticket<'_>>) -> Result<Outcome, StopReason> {
        self.waiting.fetch_add(1, Relaxed);
        let _counted = WaitingGuard(&self.waiting);
        // It cannot wait for room, since it is in a batch already, but it keeps new ones from joining.
        let _room = if ticket.is_none() { self.room.try_acquire().ok() } else { None };
        if let Some(mut ticket) = ticket
            && let Err(reason) = self.admission.unless_stopped(&mut ticket.done).await
        {
            let _ = tokio::time::timeout(ACKNOWLEDGEMENT_TIME, self.sending.write()).await;
            return Err(reason);
        }
        let read = async || self.log.member(member).await.map_err(|error| self.admission.stop(store_failed(error)));
        let mut stored = read().await?;
        if let Some(label) = &stored.batch {
            let closed = self.open.lock().get(label).map(|batch| batch.closed.clone());
            // Even with its outcome there, or the run could end before the batch is closed.
            if let Some(closed) = closed {
                self.admission.unless_stopped(closed.cancelled()).await?;
            }
            if stored.outcome.is_none() {
                stored = read().await?;
            }
        }
        match (stored.outcome, stored.batch) {
            (Some(outcome), _) => Ok(outcome),
            // At a stop, its batch may be on its way into the store.
            (None, None) if self.admission.stop_reason().is_none() => Ok(Outcome::Unserved),
            // A batch is left without outcomes only by a failure that stops the runtime.
            (None, _) => Err(self.admission.stopped().await),
        }
    }

    /// Oldest first.
    pub(super) fn open_batches(&self) -> Vec<OpenBatch> {
        let mut batches: Vec<_> = self.open.lock().values().map(|batch| batch.summary.clone()).collect();
        batches.sort_by_key(|batch| batch.sent_at);
        batches
    }

    /// The requests that wait for their outcome.
    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Gives `None` if the deadline comes first, or has come.
    async fn before_deadline<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match self.deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, work).await.ok(),
            None => Some(work.await),
        }
    }
}

struct WaitingGuard<'a>(&'a AtomicUsize);

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
