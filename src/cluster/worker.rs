//! Pulls tasks as there is room, and runs them on an ordinary runtime.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Message, kv};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::connection::{ACK_WAIT, Connection, StreamKind, read_value};
use super::lease::{JobStatus, Lease};
use super::lease_table::{LeaseReader, LeaseTable, WorkerControls};
use super::messages::{MANIFEST_KEY, Manifest, QueuedTask};
use super::nats_store::NatsStore;
use crate::agent::{Naming, Past, Repeats, TaskError};
use crate::job::{JobError, PreparedJob};
use crate::limit::{Control, StopReason};
use crate::runtime::{Runtime, Task};
use crate::store::Store;
use crate::usage::Usd;

const RENEW_EVERY: Duration = Duration::from_millis(200);
const PULL_WAIT: Duration = Duration::from_millis(500);
/// A worker that has not renewed its lease for this long gives up.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// Why a worker left.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Departure {
    /// The coordinator's run has ended.
    JobOver,
    /// It could not continue, or was told to stop. Its tasks go to other workers.
    Stopped(StopReason),
}

struct Worker {
    runtime: Runtime,
    store: NatsStore,
    /// What its own job file and command line say.
    own_concurrency: NonZeroUsize,
    controls: watch::Receiver<WorkerControls>,
    /// The ids of the tasks that it has pulled and not yet handed back.
    pulled: Mutex<HashSet<String>>,
    /// One future for each of those tasks.
    tasks: TaskTracker,
    has_room: Notify,
}

pub(super) async fn work(
    connection: Arc<Connection>,
    job: PreparedJob,
    shutdown: impl Future<Output = ()>,
) -> Result<Departure, JobError> {
    let mut shutdown = pin!(shutdown);
    let (bucket, manifest) = tokio::select! {
        found = wait_for_job(&connection) => found,
        () = &mut shutdown => return Ok(Departure::Stopped(StopReason::Requested)),
    };
    let job = job.with_variants(&manifest.variants).await?;
    let terms = job.terms();
    check_same_job(&connection, &manifest, &terms)?;
    let store = NatsStore::open(connection.stream(&manifest.epoch, StreamKind::Journal), bucket.clone()).await?;
    let queue = connection.task_queue(&manifest.epoch).await?;
    let mut leases = LeaseReader::new(bucket.clone(), &manifest.epoch);
    let controls = leases.watch_controls();
    // Read before any task is pulled, so that a worker which joins during a pause takes none.
    let has_cap = leases.read().await.is_ok_and(|(table, _)| table.cap.is_some());

    // The budget in the worker's job file is ignored. It starts with no money, and leases what it needs.
    let counts_money = has_cap || job.models.iter().all(|model| model.price.is_some());
    let mut job = job.with_scores().configure(|builder| builder.store(store.clone()));
    job.builder.budget = if counts_money { Some(Usd::ZERO) } else { None };
    let runtime = job.start().await?;
    let mut lease = Lease::new(leases, manifest.digest(), &runtime);
    let worker = Arc::new(Worker {
        runtime,
        store,
        own_concurrency: NonZeroUsize::new(job.concurrency()).unwrap_or(NonZeroUsize::MIN),
        controls,
        pulled: Mutex::default(),
        tasks: TaskTracker::new(),
        has_room: Notify::new(),
    });

    let status = tokio::select! {
        status = worker.keep_lease(&mut lease) => status,
        never = worker.pull_tasks(&queue) => match never {},
        _ = worker.runtime.stopped() => JobStatus::Running,
        () = shutdown => JobStatus::Running,
    };
    tokio::select! {
        () = worker.shut_down() => {}
        // The lease is kept up meanwhile, or the others would take the worker for dead. If the streams
        // are deleted, the worker was frozen while the run ended, and has nowhere left to save to.
        () = worker.keep_lease_while_streams_exist(&mut lease) => return Ok(Departure::JobOver),
    }

    let reason = worker.runtime.stop_reason().unwrap_or(StopReason::Requested);
    let error = if reason == StopReason::Requested { None } else { Some(reason.to_string()) };
    lease.end(worker.runtime.stats().spent_usd, error).await;
    // A coordinator that was started again may have changed the job.
    if let Ok(Some((latest, _))) = read_value(&bucket, MANIFEST_KEY).await {
        check_same_job(&connection, &latest, &terms)?;
    }
    Ok(match status {
        JobStatus::Over => Departure::JobOver,
        JobStatus::Running => Departure::Stopped(reason),
    })
}

fn check_same_job(connection: &Connection, manifest: &Manifest, own: &BTreeMap<String, i64>) -> Result<(), JobError> {
    let all = own.keys().chain(manifest.terms.keys());
    let changed: BTreeSet<_> = all.filter(|&term| own.get(term) != manifest.terms.get(term)).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let changed = crate::text::list(changed.iter().take(8));
    let name = &connection.job_name;
    // A manifest outlasts a coordinator that was killed.
    let advice = "If that coordinator has died, start its successor before the workers";
    Err(JobError::new(format!("this worker's job `{name}` differs from the coordinator's in: {changed}. {advice}")))
}

async fn wait_for_job(connection: &Connection) -> (kv::Store, Manifest) {
    loop {
        if let Some(bucket) = connection.bucket().await
            && let Ok(Some((manifest, _))) = read_value::<Manifest>(&bucket, MANIFEST_KEY).await
            && let Ok(Some((table, _))) = read_value::<LeaseTable>(&bucket, &LeaseTable::key(&manifest.epoch)).await
            && !table.is_over
            && table.job_digest == manifest.digest()
        {
            return (bucket, manifest);
        }
        sleep(RENEW_EVERY).await;
    }
}

impl Worker {
    /// Renews the lease until the job is over. If NATS stays out of reach, it stops the runtime and returns early.
    async fn keep_lease(&self, lease: &mut Lease) -> JobStatus {
        let mut failing_since: Option<Instant> = None;
        loop {
            match lease.renew(&self.runtime).await {
                Ok(JobStatus::Over) => return JobStatus::Over,
                Ok(JobStatus::Running) => {
                    failing_since = None;
                    self.apply_controls();
                    sleep(RENEW_EVERY).await;
                }
                Err(error) => {
                    // A first failure most likely means that another worker wrote first.
                    if failing_since.is_some() && self.store.stream().is_deleted().await {
                        return JobStatus::Over;
                    }
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_AFTER {
                        self.runtime
                            .admission()
                            .stop(StopReason::Store(format!("the cluster is out of reach: {error}")));
                        return JobStatus::Running;
                    }
                    sleep(RENEW_EVERY.mul_f64(fastrand::f64() / 4.0)).await;
                }
            }
        }
    }

    fn apply_controls(&self) {
        let controls = *self.controls.borrow();
        let concurrency = controls.concurrency.unwrap_or(self.own_concurrency);
        let stats = self.runtime.stats();
        // These are refused only by a runtime that has stopped.
        if stats.concurrency != concurrency.get() {
            let _ = self.runtime.control(Control::Concurrency(concurrency));
        }
        if stats.paused != controls.paused {
            let _ = self.runtime.control(if controls.paused { Control::Pause } else { Control::Resume });
        }
    }

    /// How many more tasks it may pull. Those that have given up their slot take no room.
    fn room(&self) -> usize {
        let controls = *self.controls.borrow();
        if controls.paused {
            return 0;
        }
        let stats = self.runtime.stats();
        let live = self.pulled.lock().len().saturating_sub(stats.parked + stats.held);
        controls.concurrency.unwrap_or(self.own_concurrency).get().saturating_sub(live)
    }

    async fn keep_lease_while_streams_exist(&self, lease: &mut Lease) {
        while !self.store.stream().is_deleted().await {
            self.keep_lease(lease).await;
            sleep(RENEW_EVERY).await;
        }
    }

    async fn shut_down(&self) {
        self.tasks.close();
        self.runtime.shutdown().await;
        self.tasks.wait().await;
    }

    async fn pull_tasks(self: &Arc<Self>, queue: &PullConsumer) -> Infallible {
        loop {
            let room = self.room();
            if room == 0 {
                // A task that parks and a control both make room without notifying, so the wait has a timeout.
                let _ = timeout(RENEW_EVERY, self.has_room.notified()).await;
                continue;
            }
            // During an election a pull may fail or go unanswered. NATS delivers its tasks again.
            let pulled = timeout(4 * PULL_WAIT, self.pull_batch(queue, room)).await;
            if !pulled.is_ok_and(|outcome| outcome.is_ok()) {
                sleep(RENEW_EVERY).await;
            }
        }
    }

    async fn pull_batch(self: &Arc<Self>, queue: &PullConsumer, room: usize) -> Result<(), async_nats::Error> {
        let mut messages = queue.batch().max_messages(room).expires(PULL_WAIT).messages().await?;
        while let Some(message) = messages.next().await {
            self.accept(message?);
        }
        Ok(())
    }

    fn accept(self: &Arc<Self>, message: Message) {
        // A task that cannot be read is left for a worker of the coordinator's version.
        let Ok(queued) = serde_json::from_slice::<QueuedTask>(&message.payload) else { return };
        // One that is here already, as after a freeze, is acknowledged when it ends.
        let is_new = self.pulled.lock().insert(queued.id.clone());
        if is_new {
            self.tasks.spawn(Arc::clone(self).run_and_acknowledge(queued, message));
        }
    }

    async fn run_and_acknowledge(self: Arc<Self>, queued: QueuedTask, message: Message) {
        let id = queued.id.clone();
        let is_first_delivery = message.info().is_ok_and(|info| info.delivered == 1);
        let has_ended = tokio::select! {
            has_ended = self.run_task(queued, is_first_delivery) => has_ended,
            never = send_heartbeats(&message) => match never {},
        };
        let acknowledgement = if has_ended {
            AckKind::Ack
        } else if self.runtime.stop_reason().is_some() {
            AckKind::Nak(None)
        } else {
            // Another worker has taken the task over, so NATS should not deliver it again at once.
            AckKind::Nak(Some(ACK_WAIT))
        };
        self.store.forget(&id);
        self.pulled.lock().remove(&id);
        self.has_room.notify_one();
        // If this is lost the task is delivered again, and its journal says how it stands.
        let _ = message.ack_with(acknowledgement).await;
    }

    /// Returns whether the task has ended.
    async fn run_task(&self, queued: QueuedTask, is_first_delivery: bool) -> bool {
        let QueuedTask { id, repeat, has_variant, duplicate, start, journal_len, restart, known_failure } = queued;
        let mut task = Task::new("").key(Naming { repeats: Repeats(repeat), has_variants: has_variant }.key_of(&id));
        (task.start, task.duplicate) = (start, duplicate);
        task.known_failure = known_failure.map(TaskError::bad_task);

        let mut starts_over = false;
        if restart {
            let Ok(records) = self.store.load(&id).await else { return false };
            // A longer journal means that another worker has started it over already.
            starts_over = records.len() == journal_len;
        }
        if starts_over {
            task.past = Past::Restart;
        } else if journal_len == 0 && is_first_delivery {
            task = task.known_to_be_new();
        }
        self.runtime.run(task).await.is_ok()
    }
}

/// Keeps NATS from giving the task to another worker.
async fn send_heartbeats(message: &Message) -> Infallible {
    loop {
        sleep(ACK_WAIT / 4).await;
        let _ = message.ack_with(AckKind::Progress).await;
    }
}
