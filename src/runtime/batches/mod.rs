//! Gathers requests into the providers' batches, and brings back their outcomes.
//!
//! Every step is in the store before the next is taken: a member before it joins, a batch before it is sent, and
//! the outcomes before any task sees them. So a run continues with the batches of the last one as with its own.

mod download;
mod search;
mod sender;
mod suspects;
mod ticket;
mod unclaimed;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, RwLock, Semaphore, mpsc};
use tokio::time::Instant;

use self::sender::{Joining, Sender};
use self::suspects::Requester;
pub(super) use self::ticket::Ticket;
use self::ticket::Waiter;
pub(super) use self::unclaimed::cost_of_outcome;
use self::watcher::Watcher;
use crate::limit::{Admission, StopReason};
use crate::model::Model;
use crate::model::batch::{Member, Outcome};
use crate::store::batch_log::{BatchLog, CostOfOutcome, StoredBatch, StoredMember};
use crate::store::{OpenBatch, StoreError};
use crate::usage::Usd;

/// Bounds the memory of the members that wait. One whose task is parked takes one place.
const PLACES: usize = 100_000;
const PLACES_OF_A_LIVE_TASK: u32 = 4;
/// The parked tasks that take their outcomes at once. A large one counts once more for each of these many bytes.
const COLLECTORS: u32 = 256;
const BYTES_PER_COLLECTOR: u64 = 1 << 20;
/// The members, with their bodies, that may stand in line for one model's next batch.
const JOINING: usize = 4;
/// If no task of an earlier run has taken its outcome for this long, a job that is short of money waits for no more.
const CLAIM_TIME: Duration = Duration::from_secs(10);

/// How long a stop waits for the id of a batch that is being sent. Without it, the next run has to search.
const ACKNOWLEDGEMENT_TIME: Duration = Duration::from_secs(5);

/// A model and the version of its API.
type SenderKey = (Arc<str>, &'static str);

pub(super) struct Batches {
    log: Arc<dyn BatchLog>,
    cost_of_outcome: CostOfOutcome,
    /// By member: the part of its reservation that the scheduler has given back, and the store has not.
    released: Mutex<HashMap<String, Usd>>,
    admission: Arc<Admission>,
    outage_timeout: Duration,
    /// When open batches are cancelled.
    deadline: Option<Instant>,
    senders: Mutex<HashMap<SenderKey, mpsc::Sender<Joining>>>,
    /// By label.
    open: Mutex<HashMap<String, Watched>>,
    /// Shared by the batches that are being sent.
    sending: RwLock<()>,
    room: Arc<Semaphore>,
    collectors: Arc<Semaphore>,
    waiting: Arc<AtomicUsize>,
}

struct Watched {
    summary: OpenBatch,
    /// The provider's, once it is known.
    id: Option<String>,
    /// With the id of each one's member.
    waiters: Vec<(String, Waiter)>,
}

fn places(parks: bool) -> u32 {
    if parks { 1 } else { PLACES_OF_A_LIVE_TASK }
}

fn store_failed(error: StoreError) -> StopReason {
    StopReason::Store(error.to_string())
}

impl Batches {
    pub(super) fn new(
        log: Arc<dyn BatchLog>,
        cost_of_outcome: CostOfOutcome,
        admission: Arc<Admission>,
        outage_timeout: Duration,
        deadline: Option<Instant>,
    ) -> Arc<Self> {
        Arc::new(Self {
            log,
            cost_of_outcome,
            released: Mutex::default(),
            admission,
            outage_timeout,
            deadline,
            senders: Mutex::default(),
            open: Mutex::default(),
            sending: RwLock::default(),
            room: Arc::new(Semaphore::new(PLACES)),
            collectors: Arc::new(Semaphore::new(COLLECTORS as usize)),
            waiting: Arc::default(),
        })
    }

    /// Continues with the batches that earlier runs left open.
    pub(super) fn resume(self: &Arc<Self>, batches: Vec<(StoredBatch, Model)>) {
        let watchers: Vec<_> =
            batches.into_iter().map(|(batch, model)| Watcher::new(self, model, batch, Vec::new())).collect();
        let admission = Arc::clone(&self.admission);
        self.spawn(async move {
            futures::future::try_join_all(watchers.into_iter().map(Watcher::run)).await?;
            loop {
                let awaited = admission.awaited();
                tokio::time::sleep(CLAIM_TIME).await;
                if admission.awaited() == awaited {
                    break;
                }
            }
            admission.expect_no_claims();
            Ok(())
        });
    }

    /// Runs `work` in the background until the runtime stops. If it fails, the runtime stops for that reason.
    fn spawn(&self, work: impl Future<Output = Result<(), StopReason>> + Send + 'static) {
        let admission = Arc::clone(&self.admission);
        tokio::spawn(async move {
            if let Ok(Err(reason)) = admission.unless_stopped(work).await {
                admission.stop(reason);
            }
        });
    }

    /// Waits until the next batch for `model` has taken a member that is in the store.
    pub(super) async fn join(
        self: &Arc<Self>,
        model: &Model,
        member: Member,
        requester: Requester,
        parks: bool,
    ) -> Result<Ticket, StopReason> {
        let start_sender = || {
            let (sender, inbox) = mpsc::channel(JOINING);
            tokio::spawn(Sender::new(Arc::clone(self), model.clone(), inbox).run());
            sender
        };
        let key = (Arc::clone(&model.name), member.version);
        let sender = self.senders.lock().entry(key).or_insert_with(start_sender).clone();
        let joining = async {
            let room = Arc::clone(&self.room).acquire_many_owned(places(parks)).await.ok();
            let (ticket, waiter) = Ticket::new(room, &self.waiting);
            // It fails only at a stop, which the ticket's holder then learns of.
            let _ = sender.send(Joining { member, requester, waiter }).await;
            ticket
        };
        self.admission.unless_stopped(joining).await
    }

    /// For a member that an earlier run sent. It waits even if its outcome is there, or the run could end before
    /// its batch is closed.
    pub(super) async fn rejoin(&self, member: &str, parks: bool) -> Result<Ticket, StopReason> {
        let label = self.member(member).await?.batch;
        let mut open = self.open.lock();
        let Some(batch) = label.and_then(|label| open.get_mut(&label)) else { return Ok(Ticket::default()) };
        // The member is in a batch already, so it does not wait for room. It takes room if there is any, to keep new
        // members out.
        let room = Arc::clone(&self.room).try_acquire_many_owned(places(parks)).ok();
        let (ticket, waiter) = Ticket::new(room, &self.waiting);
        batch.waiters.push((member.to_owned(), waiter));
        Ok(ticket)
    }

    /// Waits until a parked task may load its journal, to take its outcome. That needs no slot, since the tasks
    /// which have the slots may be waiting for the money that it frees.
    pub(super) async fn collector(&self, task_bytes: u64) -> Option<OwnedSemaphorePermit> {
        let places = (1 + task_bytes / BYTES_PER_COLLECTOR).min(COLLECTORS.into()) as u32;
        Arc::clone(&self.collectors).acquire_many_owned(places).await.ok()
    }

    /// The outcome of a member whose ticket is done, and what the store has reserved for it.
    pub(super) async fn outcome(&self, member: &str) -> Result<(Outcome, Option<Usd>), StopReason> {
        let stored = self.member(member).await?;
        match (stored.outcome, stored.batch) {
            (Some(outcome), _) => Ok((outcome, stored.reserved)),
            // At a stop, its batch may be on its way into the store.
            (None, None) if self.admission.stop_reason().is_none() => Ok((Outcome::Unserved, stored.reserved)),
            // A batch is left without outcomes only by a failure that stops the runtime.
            (None, _) => Err(self.admission.stopped().await),
        }
    }

    async fn member(&self, id: &str) -> Result<StoredMember, StopReason> {
        self.log.member(id).await.map_err(|error| self.admission.stop(store_failed(error)))
    }

    /// After a stop, waits for the ids of the batches that are being sent.
    pub(super) async fn finish_sending(&self) {
        let _ = tokio::time::timeout(ACKNOWLEDGEMENT_TIME, self.sending.write()).await;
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
