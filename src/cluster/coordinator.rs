//! Queues a run's tasks, watches the workers, and clears the cluster when the run ends.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::kv;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::checkpoint::Overrides;
use super::connection::{Connection, JobStream, StreamKind, with_retries};
use super::doubt::DoubtEstimate;
use super::journal_copier::JournalCopier;
use super::lease_table::{LeaseReader, LeaseTable, WorkerControls};
use super::messages::{DECISIONS_KEY, MANIFEST_KEY, Manifest, QueuedTask, encode};
use super::nats_store::NatsStore;
use crate::agent::{Begin, Decision, Money, Past, TaskState};
use crate::job::{Executor, JobError, PreparedJob};
use crate::limit::{Control, ControlError, StopReason, Wait};
use crate::runtime::{OutcomeQueue, Scorer, Stats, Task, TaskOutcome};
use crate::store::sqlite::Checkpoint;
use crate::store::{Result, SqliteStore, Store, StoreError};
use crate::usage::Usd;

const TICK: Duration = Duration::from_millis(100);
/// Tasks that may be queued or running at once, apart from parked ones. It bounds the coordinator's memory.
const MAX_OPEN_TASKS: usize = 20_000;
const MAX_PUBLISHES_IN_FLIGHT: usize = 128;
/// The workers' reports are a little old, so a stall has to last this many ticks to be believed.
const TICKS_OF_STALL: u32 = 15;
/// How long the workers get to finish what is in flight.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(40);
/// How long a coordinator that has failed tries to tell the workers.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Coordinator(Arc<Inner>);

struct Inner {
    connection: Arc<Connection>,
    bucket: kv::Store,
    epoch: String,
    task_stream: JobStream,
    nats_store: NatsStore,
    store: SqliteStore,
    copier: JournalCopier,
    publish_permits: Arc<Semaphore>,
    /// A model without a price, if the job has one.
    unpriced_model: Option<String>,
    /// The version of the job's scores, if it has any.
    scores: Option<i64>,
    settings: Mutex<Settings>,
    stats: Mutex<Stats>,
    stopped: SetOnce<StopReason>,
    /// Cancelled once no more results will come.
    finished: CancellationToken,
}

/// What controls can change. The lease table is kept in step with it.
#[derive(Clone, Copy)]
struct Settings {
    cap: Option<Usd>,
    controls: WorkerControls,
}

impl Settings {
    fn is_in(&self, table: &LeaseTable) -> bool {
        table.cap == self.cap && table.controls == self.controls
    }

    fn write_to(&self, table: &mut LeaseTable) {
        table.cap = self.cap;
        table.controls = self.controls;
    }
}

impl Coordinator {
    pub(super) async fn start(
        connection: Arc<Connection>,
        job: &mut PreparedJob,
        store: SqliteStore,
        overrides: Overrides,
    ) -> Result<Arc<Self>, JobError> {
        let bucket = connection.create_bucket().await?;
        let checkpoint = Checkpoint::resume_or_create(&connection, &bucket, &store, overrides).await?;
        let epoch = checkpoint.epoch.clone();
        connection.create_streams(&epoch).await?;
        let manifest =
            Manifest { epoch: epoch.clone(), terms: job.terms(), variants: job.spec.overrides.variants.clone() };
        job.keep_lowered_budget(store.path())?;
        let settings = Settings { cap: job.budget(), controls: WorkerControls::default() };
        publish_job(&bucket, &manifest, settings, store.spent().await?).await?;
        let unfinished = Some(epoch.clone());
        store.update_manifest(|stored| stored.unfinished_cluster_run = unfinished).await?;

        let journal_stream = connection.stream(&epoch, StreamKind::Journal);
        journal_stream.set_open(true).await?;
        let copier =
            JournalCopier::new(journal_stream.handle().await?, store.clone(), checkpoint, job.builder.take().observers);
        let nats_store = NatsStore::open(journal_stream, bucket.clone()).await?;
        let inner = Arc::new(Inner {
            task_stream: connection.stream(&epoch, StreamKind::Tasks),
            connection,
            bucket,
            epoch,
            nats_store,
            store,
            copier,
            publish_permits: Arc::new(Semaphore::new(MAX_PUBLISHES_IN_FLIGHT)),
            unpriced_model: job.models.iter().find(|model| model.price.is_none()).map(|model| model.name().to_owned()),
            scores: job.scores().map(|scores| scores.version()),
            settings: Mutex::new(settings),
            stats: Mutex::default(),
            stopped: SetOnce::new(),
            finished: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&inner).run());

        // The workers may have continued while there was no coordinator.
        match inner.finished.run_until_cancelled(inner.copier.catch_up()).await {
            Some(caught_up) => caught_up?,
            None => return Err(JobError::new(inner.stop_reason())),
        }
        job.declare_agents(inner.store.path())?;
        let at_rest = inner.stats_at_rest().await?;
        *inner.stats.lock() = at_rest;
        Ok(Arc::new(Self(inner)))
    }

    fn is_full(&self) -> bool {
        let stats = self.stats();
        stats.open >= MAX_OPEN_TASKS + stats.parked
    }
}

/// Writes the manifest and the lease table. Workers start once the table names the manifest's digest.
async fn publish_job(bucket: &kv::Store, manifest: &Manifest, settings: Settings, spent: Usd) -> Result<()> {
    let mut leases = LeaseReader::new(bucket.clone(), &manifest.epoch);
    leases.create_if_missing(&LeaseTable { spent_or_lost: spent, ..LeaseTable::default() }).await?;
    with_retries(|| bucket.put(MANIFEST_KEY, encode(manifest))).await?;
    let job_digest = manifest.digest();
    let open = |table: &mut LeaseTable| {
        settings.write_to(table);
        table.job_digest = job_digest;
        table.is_over = false;
        table.last_error = None;
    };
    leases.update(open).await
}

impl Inner {
    /// The first reason counts.
    fn stop(&self, reason: StopReason) {
        let _ = self.stopped.set(reason);
    }

    fn stop_reason(&self) -> StopReason {
        self.stopped.get().cloned().unwrap_or(StopReason::Requested)
    }

    fn lease_reader(&self) -> LeaseReader {
        LeaseReader::new(self.bucket.clone(), &self.epoch)
    }

    /// The coordinator's background task, from the run's start to its end.
    async fn run(self: Arc<Self>) {
        let _finish_on_exit = self.finished.drop_guard_ref();
        if let Err(error) = self.run_and_clear().await {
            self.stop(StopReason::Store(error.to_string()));
        }
    }

    async fn run_and_clear(&self) -> Result<()> {
        let supervise = async {
            let mut leases = self.lease_reader();
            self.watch_workers(&mut leases).await?;
            self.drain_workers(&mut leases).await
        };
        let outcome = tokio::select! {
            Err(error) = self.copier.run() => Err(error),
            outcome = supervise => outcome,
        };
        if let Err(error) = outcome {
            // The streams stay, since they hold what the store lacks.
            let _ = timeout(ABORT_TIMEOUT, self.lease_reader().update(|table| table.is_over = true)).await;
            return Err(error);
        }
        // The store has everything now. If a deletion fails, the next run does it.
        self.store.update_manifest(|stored| stored.unfinished_cluster_run = None).await?;
        self.connection.delete_streams(&self.epoch).await;
        self.connection.delete_bucket().await;
        Ok(())
    }

    /// Passes decisions and controls on, and gathers stats until the run stops. Stops it if the workers cannot continue.
    async fn watch_workers(&self, leases: &mut LeaseReader) -> Result<()> {
        let mut published = None;
        let mut stalled_ticks = 0;
        let mut idle_ticks: u32 = 0;
        let mut doubt = DoubtEstimate::default();
        while timeout(TICK, self.stopped.wait()).await.is_err() {
            self.publish_decisions(&mut published).await?;
            // Reads fail while NATS elects a leader.
            let Ok((mut table, revision)) = leases.read().await else { continue };
            let settings = *self.settings.lock();
            if !settings.is_in(&table) {
                settings.write_to(&mut table);
                // A write that fails is tried again at the next tick.
                let _ = leases.write(&table, revision).await;
                stalled_ticks = 0;
            }
            let has_pending_decisions = published.as_ref().is_some_and(|decisions| !decisions.is_empty());
            let mut stats = self.gather_stats(&table, has_pending_decisions, &mut doubt).await?;
            // A worker may only be waiting for its next lease, which the run must not take for a lack of money.
            let is_idle_for_money = stats.live == 0 && stats.waiting.contains_key(&Wait::Budget);
            idle_ticks = if is_idle_for_money { idle_ticks.saturating_add(1) } else { 0 };
            if is_idle_for_money && idle_ticks < TICKS_OF_STALL {
                stats.waiting.remove(&Wait::Budget);
            }
            let spent = stats.spent_usd;
            *self.stats.lock() = stats;

            if let Some(needed) = table.stalled_on() {
                stalled_ticks += 1;
                if stalled_ticks >= TICKS_OF_STALL
                    && let Some(cap) = table.cap
                {
                    self.stop(StopReason::Budget { cap, spent, needed });
                }
            } else {
                stalled_ticks = 0;
            }
            if table.members.is_empty()
                && let Some(error) = table.last_error
            {
                self.stop(StopReason::Store(format!("no worker is left, and the last one said: {error}")));
            }
        }
        Ok(())
    }

    /// Tells the workers to leave, and copies their last records.
    async fn drain_workers(&self, leases: &mut LeaseReader) -> Result<()> {
        leases.update(|table| table.is_over = true).await?;
        let all_left = async {
            while !leases.read().await.is_ok_and(|(table, _)| table.members.is_empty()) {
                sleep(TICK / 4).await;
            }
        };
        let _ = timeout(LEAVE_TIMEOUT, all_left).await;
        // So that no frozen worker can add a record after the last that is copied.
        self.nats_store.stream().set_open(false).await?;
        self.copier.catch_up().await?;
        let at_rest = self.stats_at_rest().await?;
        *self.stats.lock() = at_rest;
        Ok(())
    }

    /// The store's money, when nothing is known to be in flight.
    async fn stats_at_rest(&self) -> Result<Stats> {
        let spent_usd = self.store.spent().await?;
        let in_doubt_usd = self.store.in_doubt().await?;
        Ok(Stats { spent_usd, in_doubt_usd, ..Stats::default() })
    }

    /// Puts the store's decisions in the bucket, as many as fit one message, unless they are as `published`.
    async fn publish_decisions(&self, published: &mut Option<Vec<(String, Decision)>>) -> Result<()> {
        let mut decisions = self.store.decisions().await?;
        while encode(&decisions).len() > self.task_stream.max_bytes() {
            if let [(id, _)] = decisions.as_slice() {
                let why = format!("the decision on `{id}` is too long; raise `max_payload` in NATS");
                return Err(StoreError::Failed(why));
            }
            decisions.truncate(decisions.len() / 2);
        }
        if published.as_ref() == Some(&decisions) {
            return Ok(());
        }
        // A write that fails is tried again at the next tick.
        if self.bucket.put(DECISIONS_KEY, encode(&decisions)).await.is_ok() {
            *published = Some(decisions);
        }
        Ok(())
    }

    async fn gather_stats(
        &self,
        table: &LeaseTable,
        has_pending_decisions: bool,
        doubt: &mut DoubtEstimate,
    ) -> Result<Stats> {
        let mut stats = table.total_stats();
        let stored = self.stats_at_rest().await?;
        let in_doubt = doubt.update(stored.in_doubt_usd, stats.reserved_usd);
        stats.set_money(Money::split(stored.spent_usd, stored.in_doubt_usd, stored.in_doubt_usd - in_doubt));
        // A worker's report may be older than a decision, so a task counts as parked only if the store agrees.
        if has_pending_decisions {
            stats.parked = 0;
        } else if stats.parked > 0 {
            stats.parked = stats.parked.min(self.store.count_waiting_tasks().await?);
        }
        Ok(stats)
    }

    /// Queues a task unless the run stops first, and stops the run if that fails.
    async fn dispatch(self: Arc<Self>, task: Task, _permit: OwnedSemaphorePermit) {
        let outcome = tokio::select! {
            biased;
            _ = self.stopped.wait() => return,
            outcome = self.enqueue(task) => outcome,
        };
        if let Err(error) = outcome {
            self.stop(StopReason::Store(error.to_string()));
        }
    }

    /// Queues a task. If the store has its result already, its waiter gets that instead.
    async fn enqueue(&self, task: Task) -> Result<()> {
        let Task { key, start, past, known_failure, duplicate, .. } = task;
        let id = key.id();
        let state = TaskState::from(self.store.load(&id).await?);
        let begin = state.handle_submit(past, start.nonce, self.scores);
        if let (Begin::AlreadyEnded(_), Some(result)) = (&begin, state.result(&key)) {
            self.copier.send_result(&id, result);
            return Ok(());
        }
        let restart = past == Past::Restart && matches!(begin, Begin::NewAttempt);
        let mut known_failure = known_failure.map(|error| error.message);
        let earlier_attempt = if restart { &[] } else { state.attempt() };
        let in_journal = earlier_attempt.iter().flat_map(|record| record.event.attachments());
        for attachment in start.attachments.iter().chain(in_journal) {
            let content = match attachment.read().await {
                Ok(Some(content)) => Some(content),
                Ok(None) => self.store.attachment(&id, attachment.digest()).await?.map(Into::into),
                Err(error) if earlier_attempt.is_empty() => {
                    known_failure = Some(error.to_string());
                    None
                }
                // The task continues with what the store has.
                Err(_) => None,
            };
            if let Some(content) = content {
                self.nats_store.keep_attachment(&id, attachment.digest(), &content).await?;
            }
        }
        let records = state.into_records();
        let queued = QueuedTask {
            id: id.to_string(),
            repeat: key.repeat,
            has_variant: key.variant.is_some(),
            duplicate,
            start,
            journal_len: records.len(),
            restart,
            known_failure,
        };
        if !records.is_empty() {
            self.nats_store.seed(&id, records).await?;
        }
        // NATS refuses a task that a killed coordinator had queued already, which does no harm.
        self.task_stream.publish(&id, 0, queued.encode(self.task_stream.max_bytes())).await?;
        Ok(())
    }
}

#[async_trait]
impl Executor for Coordinator {
    async fn submit_to(&self, task: Task, outcomes: OutcomeQueue) {
        while self.stop_reason().is_none() && self.is_full() {
            sleep(TICK).await;
        }
        let inner = Arc::clone(&self.0);
        let permit = Arc::clone(&inner.publish_permits).acquire_owned().await.expect("the semaphore is never closed");
        // The waiter comes first, so that a result is found either in the store or by the copier.
        let result = inner.copier.add_waiter(task.key.id());
        tokio::spawn(Arc::clone(&inner).dispatch(task, permit));
        tokio::spawn(async move {
            let outcome = tokio::select! {
                biased;
                Ok(result) = result => TaskOutcome::Ended(Box::new(result)),
                () = inner.finished.cancelled() => TaskOutcome::stopped(inner.stop_reason()),
            };
            let _ = outcomes.send(outcome);
        });
    }

    async fn collect_decisions(&self) {
        if self.0.store.decisions().await.is_ok_and(|decisions| !decisions.is_empty()) {
            self.0.stats.lock().parked = 0;
        }
    }

    fn stats(&self) -> Stats {
        let open = self.0.copier.waiter_count();
        let Settings { cap, controls } = *self.0.settings.lock();
        Stats { open, budget_usd: cap, paused: controls.paused, ..self.0.stats.lock().clone() }
    }

    fn control(&self, control: Control) -> Result<(), ControlError> {
        if self.stop_reason().is_some() {
            return Err(ControlError::Stopped);
        }
        let mut settings = self.0.settings.lock();
        match control {
            Control::Budget(cap) => match &self.0.unpriced_model {
                Some(model) => return Err(ControlError::Unpriced(model.clone())),
                None => settings.cap = Some(cap),
            },
            Control::Concurrency(tasks) => settings.controls.concurrency = Some(tasks),
            Control::Pause => settings.controls.paused = true,
            Control::Resume => settings.controls.paused = false,
        }
        Ok(())
    }

    fn stop(&self) {
        self.0.stop(StopReason::Requested);
    }

    fn stop_reason(&self) -> Option<StopReason> {
        self.0.stopped.get().cloned()
    }

    async fn shutdown(&self) {
        self.stop();
        self.0.finished.cancelled().await;
    }
}
