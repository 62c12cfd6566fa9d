//! Hands out a batch's tasks, watches the workers, and clears the cluster when the run ends.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::kv;
use async_trait::async_trait;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SetOnce, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::footing::{Footing, Licence};
use super::journal::Journal;
use super::mirror::Mirror;
use super::nats::{self, Channel, Kind, Nats, patiently};
use super::pool::{Pool, Watch};
use super::wire::{DECISIONS, MANIFEST, Manifest, Ticket, encode};
use crate::agent::{Decision, TaskResult};
use crate::job::{CLUSTER_NOTE, Executor, JobError, PreparedJob};
use crate::limit::StopReason;
use crate::runtime::{Stats, Task, Unfinished};
use crate::store::{SqliteStore, Store, StoreError};

const TICK: Duration = Duration::from_millis(100);
/// Tasks that may be queued or running at once, apart from parked ones. It bounds the coordinator's memory.
const WINDOW: usize = 20_000;
const PUBLISHING_AT_ONCE: usize = 128;
/// The workers' reports are a little old, so a stall has to last this many ticks to be believed.
const TICKS_OF_STALL: u32 = 15;
/// How long the workers get to finish what is in flight.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(40);

pub(super) struct Coordinator(Arc<Inner>);

struct Inner {
    nats: Arc<Nats>,
    bucket: kv::Store,
    epoch: String,
    tasks: Channel,
    journal: Journal,
    store: SqliteStore,
    mirror: Mirror,
    publishing: Arc<Semaphore>,
    stats: Mutex<Stats>,
    stopped: SetOnce<StopReason>,
    /// Once no result will come any more.
    gone: CancellationToken,
}

impl Coordinator {
    pub(super) async fn start(
        nats: Arc<Nats>,
        job: &mut PreparedJob,
        store: SqliteStore,
        licence: Licence,
    ) -> Result<Arc<Self>, JobError> {
        let bucket = nats.create_bucket().await?;
        let footing = Footing::find(&nats, &bucket, &store, licence).await?;
        let epoch = footing.epoch.clone();
        nats.create_streams(&epoch).await?;
        let (key, pool) = (Pool::key(&epoch), encode(&Pool { gone: store.spent().await?, ..Pool::default() }));
        patiently(|| async {
            match nats::read::<Pool>(&bucket, &key).await? {
                Some(_) => Ok(()),
                None => bucket.create(&key, pool.clone()).await.map(drop).map_err(|error| StoreError::failed(&error)),
            }
        })
        .await?;
        let manifest = Manifest { epoch: epoch.clone(), terms: job.terms() };
        patiently(|| bucket.put(MANIFEST, encode(&manifest))).await?;
        let (cap, terms) = (job.budget(), manifest.digest());
        Watch::new(bucket.clone(), &epoch)
            .change(|pool| (pool.cap, pool.terms, pool.is_over, pool.complaint) = (cap, terms, false, None))
            .await?;
        store.set_note(CLUSTER_NOTE, &epoch).await?;

        let (tasks, journal) = (nats.channel(&epoch, Kind::Tasks), nats.channel(&epoch, Kind::Journal));
        journal.set_open(true).await?;
        let mirror = Mirror::new(journal.stream().await?, store.clone(), footing, job.take_observers());
        let journal = Journal::open(journal, bucket.clone()).await?;
        let (publishing, stats) = (Arc::new(Semaphore::new(PUBLISHING_AT_ONCE)), Mutex::default());
        let inner = Arc::new(Inner {
            nats,
            bucket,
            epoch,
            tasks,
            journal,
            store,
            mirror,
            publishing,
            stats,
            stopped: SetOnce::new(),
            gone: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&inner).attend());
        // The workers may have gone on while there was no coordinator.
        inner
            .gone
            .run_until_cancelled(inner.mirror.catch_up())
            .await
            .ok_or_else(|| JobError::new(inner.reason()))??;
        let spent = inner.store.spent().await?;
        inner.stats.lock().spent_usd = spent;
        Ok(Arc::new(Self(inner)))
    }
}

impl Inner {
    fn stop(&self, reason: StopReason) {
        let _ = self.stopped.set(reason);
    }

    fn reason(&self) -> StopReason {
        self.stopped.get().cloned().unwrap_or(StopReason::Requested)
    }

    async fn attend(self: Arc<Self>) {
        let _gone = self.gone.drop_guard_ref();
        let outcome = tokio::select! {
            Err(error) = self.mirror.run() => Err(error),
            outcome = self.oversee() => outcome,
        };
        let cleared = match outcome {
            Ok(()) => self.clear().await,
            Err(error) => {
                // The streams stay, since they hold what the store lacks.
                let _ = timeout(
                    LEAVE_TIMEOUT / 8,
                    Watch::new(self.bucket.clone(), &self.epoch).change(|pool| pool.is_over = true),
                )
                .await;
                Err(error)
            }
        };
        cleared.unwrap_or_else(|error| self.stop(StopReason::Store(error.to_string())));
    }

    /// Watches until the run stops, then sends the workers home and waits for their last records.
    async fn oversee(&self) -> Result<(), StoreError> {
        let (mut watch, mut decisions, mut stalled_for) = (Watch::new(self.bucket.clone(), &self.epoch), None, 0);
        while timeout(TICK, self.stopped.wait()).await.is_err() {
            self.pass_on_decisions(&mut decisions).await?;
            // During an election there is nothing to see.
            let Ok((pool, _)) = watch.read().await else { continue };
            let spent = self.take_stock(&pool, decisions.as_ref().is_none_or(Vec::is_empty)).await?;
            let members = || pool.members.values();
            let lacking = members().filter_map(|member| member.stalled_on).min();
            let is_stalled = members().all(|member| member.stalled_on.is_some() || member.stats.live == 0);
            stalled_for = if is_stalled && lacking.is_some() { stalled_for + 1 } else { 0 };
            if let (Some(cap), Some(needed), TICKS_OF_STALL..) = (pool.cap, lacking, stalled_for) {
                self.stop(StopReason::Budget { cap, spent, needed });
            }
            if let Some(complaint) = pool.complaint.filter(|_| pool.members.is_empty()) {
                self.stop(StopReason::Store(format!("no worker is left, and the last one said: {complaint}")));
            }
        }
        watch.change(|pool| pool.is_over = true).await?;
        let all_left = async {
            while !watch.read().await.is_ok_and(|(pool, _)| pool.members.is_empty()) {
                sleep(TICK / 4).await;
            }
        };
        let _ = timeout(LEAVE_TIMEOUT, all_left).await;
        // So that no frozen worker can add a record after the last that is copied.
        self.journal.channel().set_open(false).await?;
        self.mirror.catch_up().await?;
        self.take_stock(&Pool::default(), true).await.map(drop)
    }

    async fn pass_on_decisions(&self, published: &mut Option<Vec<(String, Decision)>>) -> Result<(), StoreError> {
        let mut decisions = self.store.decisions().await?;
        while encode(&decisions).len() > self.tasks.max_bytes() {
            if let [(id, _)] = decisions.as_slice() {
                return Err(StoreError::Failed(format!(
                    "the decision on `{id}` is too long; raise `max_payload` in NATS"
                )));
            }
            decisions.truncate(decisions.len() / 2);
        }
        if published.as_ref() != Some(&decisions) && self.bucket.put(DECISIONS, encode(&decisions)).await.is_ok() {
            *published = Some(decisions);
        }
        Ok(())
    }

    async fn take_stock(&self, pool: &Pool, is_settled: bool) -> Result<crate::Usd, StoreError> {
        let mut all = Stats { spent_usd: self.store.spent().await?, ..Stats::default() };
        for stats in pool.members.values().map(|member| &member.stats) {
            (all.live, all.parked, all.in_flight) =
                (all.live + stats.live, all.parked + stats.parked, all.in_flight + stats.in_flight);
            stats.waiting.iter().for_each(|(&wait, count)| *all.waiting.entry(wait).or_default() += count);
        }
        // A report may be older than a decision, so the store has to agree with it.
        all.parked =
            if is_settled && all.parked > 0 { all.parked.min(self.store.count_waiting_tasks().await?) } else { 0 };
        let spent = all.spent_usd;
        *self.stats.lock() = all;
        Ok(spent)
    }

    async fn clear(&self) -> Result<(), StoreError> {
        // The store has everything now, so whatever is left behind is the next run's to delete.
        self.store.set_note(CLUSTER_NOTE, &None::<String>).await?;
        self.nats.delete_streams(&self.epoch).await;
        self.nats.delete_bucket().await;
        Ok(())
    }

    /// Queues a task, unless the store has its result already.
    async fn hand_out(&self, task: Task) -> Result<Option<TaskResult>, StoreError> {
        let Task { id, start, past, known_failure, .. } = task;
        let restart = past == crate::runtime::Past::Restart;
        let flaw = known_failure.map(|error| error.message);
        let records = self.store.load(&id).await?;
        if let Some(result) = TaskResult::from_records(&id, &records).filter(|_| !restart) {
            return Ok(Some(result));
        }
        let ticket = Ticket { id: id.to_string(), start, known: records.len(), restart, flaw };
        if !records.is_empty() {
            self.journal.seed(&id, records).await?;
        }
        // It is refused if it is there from before the coordinator was killed, which is as good.
        self.tasks.publish(&id, 0, ticket.encode(self.tasks.max_bytes())).await.map(|_| None)
    }
}

#[async_trait]
impl Executor for Coordinator {
    async fn submit(&self, task: Task) -> BoxFuture<'static, Result<TaskResult, Unfinished>> {
        while self.stop_reason().is_none() && matches!(self.stats(), stats if stats.open >= WINDOW + stats.parked) {
            sleep(TICK).await;
        }
        let (inner, id) = (Arc::clone(&self.0), Arc::clone(&task.id));
        let permit = Arc::clone(&inner.publishing).acquire_owned().await;
        // The waiter comes first, so that a result is found either in the store or by the mirror.
        let (waiter, result) = oneshot::channel();
        inner.mirror.waiters.lock().insert(Arc::clone(&id), waiter);
        let publisher = Arc::clone(&inner);
        tokio::spawn(async move {
            let handed_out = tokio::select! {
                biased;
                _ = publisher.stopped.wait() => Ok(None),
                handed_out = publisher.hand_out(task) => handed_out,
            };
            match handed_out {
                Ok(None) => {}
                Ok(Some(result)) => publisher
                    .mirror
                    .waiters
                    .lock()
                    .remove(&id)
                    .into_iter()
                    .for_each(|waiter| drop(waiter.send(result.clone()))),
                Err(error) => publisher.stop(StopReason::Store(error.to_string())),
            }
            drop(permit);
        });
        Box::pin(async move {
            tokio::select! {
                biased;
                Ok(result) = result => Ok(result),
                () = inner.gone.cancelled() => Err(Unfinished { reason: inner.reason(), so_far: None }),
            }
        })
    }

    async fn collect_decisions(&self) {
        if self.0.store.decisions().await.is_ok_and(|decisions| !decisions.is_empty()) {
            self.0.stats.lock().parked = 0;
        }
    }

    fn stats(&self) -> Stats {
        let open = self.0.mirror.waiters.lock().len();
        Stats { open, ..self.0.stats.lock().clone() }
    }

    fn stop(&self) {
        self.0.stop(StopReason::Requested);
    }

    fn stop_reason(&self) -> Option<StopReason> {
        self.0.stopped.get().cloned()
    }

    async fn shutdown(&self) {
        self.stop();
        self.0.gone.cancelled().await;
    }
}
