//! Pulls tasks as there is room, and runs them on an ordinary runtime.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Message, kv};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::journal::Journal;
use super::lease::Lease;
use super::nats::{self, ACK_WAIT, Kind, Nats};
use super::pool::{Pool, Watch};
use super::wire::{MANIFEST, Manifest, Ticket};
use crate::job::{Fingerprints, JobError, PreparedJob, changes};
use crate::limit::StopReason;
use crate::runtime::{Runtime, Task};
use crate::store::Store;
use crate::usage::Usd;

const RENEW_EVERY: Duration = Duration::from_millis(200);
const PULL_WAIT: Duration = Duration::from_millis(500);
/// A worker that has not reached the pool for this long gives up.
const CUT_OFF: Duration = Duration::from_secs(60);

/// Why a worker left.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Departure {
    /// The coordinator's run has ended.
    JobOver,
    /// It could not go on, or was told to stop. Its tasks go to other workers.
    Stopped(StopReason),
}

struct Worker {
    runtime: Runtime,
    journal: Journal,
    concurrency: usize,
    held: Mutex<HashSet<String>>,
    has_room: Notify,
}

pub(super) async fn work(
    nats: Arc<Nats>,
    job: PreparedJob,
    shutdown: impl Future<Output = ()>,
) -> Result<Departure, JobError> {
    let mut shutdown = pin!(shutdown);
    let (bucket, manifest) = tokio::select! {
        found = wait_for_job(&nats) => found,
        () = &mut shutdown => return Ok(Departure::Stopped(StopReason::Requested)),
    };
    let terms = job.terms();
    agree(&nats, &manifest, &terms)?;
    let journal = Journal::open(nats.channel(&manifest.epoch, Kind::Journal), bucket.clone()).await?;
    let queue = nats.queue(&manifest.epoch).await?;
    let mut watch = Watch::new(bucket.clone(), &manifest.epoch);
    // The worker's own budget counts for nothing. It starts with none, and leases what it needs.
    let counts_money = job.models.iter().all(|model| model.price.is_some())
        || watch.read().await.is_ok_and(|(pool, _)| pool.cap.is_some());
    let mut job = job.configure(|builder| builder.store(journal.clone()));
    job.builder.budget = counts_money.then_some(Usd::ZERO);
    let runtime = job.start().await?;
    runtime.admission().renew_lease(Usd::ZERO, 0.0, Instant::now());

    let worker = Arc::new(Worker {
        runtime,
        journal,
        concurrency: job.concurrency(),
        held: Mutex::default(),
        has_room: Notify::new(),
    });
    let (mut lease, tasks) = (Lease::new(watch, manifest.digest()), TaskTracker::new());
    let is_over = tokio::select! {
        is_over = worker.keep_lease(&mut lease) => is_over,
        never = worker.pull(&queue, &tasks) => match never {},
        _ = worker.runtime.stopped() => false,
        () = shutdown => false,
    };
    tasks.close();
    let wound_down = async {
        worker.runtime.shutdown().await;
        tasks.wait().await;
    };
    // The lease is kept up meanwhile, or the others would take the worker for dead.
    let run_is_gone = async {
        while !worker.journal.channel().is_deleted().await {
            worker.keep_lease(&mut lease).await;
            sleep(RENEW_EVERY).await;
        }
    };
    tokio::select! {
        () = wound_down => {}
        // The worker slept through the end, and there is nowhere left to save to.
        () = run_is_gone => return Ok(Departure::JobOver),
    }

    let reason = worker.runtime.stop_reason().unwrap_or(StopReason::Requested);
    lease.end(worker.runtime.stats().spent_usd, (reason != StopReason::Requested).then(|| reason.to_string())).await;
    if let Ok(Some((latest, _))) = nats::read(&bucket, MANIFEST).await {
        agree(&nats, &latest, &terms)?;
    }
    Ok(if is_over { Departure::JobOver } else { Departure::Stopped(reason) })
}

fn agree(nats: &Nats, manifest: &Manifest, terms: &Fingerprints) -> Result<(), JobError> {
    let Some(changed) = changes(&manifest.terms, terms) else { return Ok(()) };
    Err(JobError::new(format!("this worker's job `{}` differs from the coordinator's in: {changed}", nats.name)))
}

async fn wait_for_job(nats: &Nats) -> (kv::Store, Manifest) {
    loop {
        if let Some(bucket) = nats.bucket().await
            && let Ok(Some((manifest, _))) = nats::read::<Manifest>(&bucket, MANIFEST).await
            && let Ok(Some((pool, _))) = nats::read::<Pool>(&bucket, &Pool::key(&manifest.epoch)).await
            && !pool.is_over
            && pool.terms == manifest.digest()
        {
            return (bucket, manifest);
        }
        sleep(RENEW_EVERY).await;
    }
}

impl Worker {
    /// Returns true once the job is over, and false if the pool is out of reach for good.
    async fn keep_lease(&self, lease: &mut Lease) -> bool {
        let mut failing_since = None;
        loop {
            let pause = match lease.renew(self.runtime.admission(), self.runtime.stats()).await {
                Ok(true) => return true,
                Ok(false) => {
                    failing_since = None;
                    RENEW_EVERY
                }
                Err(_) if failing_since.is_some() && self.journal.channel().is_deleted().await => return true,
                Err(error) if failing_since.get_or_insert_with(Instant::now).elapsed() > CUT_OFF => {
                    self.runtime.admission().stop(StopReason::Store(format!("the cluster is out of reach: {error}")));
                    return false;
                }
                // Most likely another worker wrote first.
                Err(_) => RENEW_EVERY.mul_f64(fastrand::f64() / 4.0),
            };
            sleep(pause).await;
        }
    }

    async fn pull(self: &Arc<Self>, queue: &PullConsumer, tasks: &TaskTracker) -> std::convert::Infallible {
        loop {
            let live = self.held.lock().len().saturating_sub(self.runtime.stats().parked);
            let room = self.concurrency.saturating_sub(live);
            if room == 0 {
                // A task that parks frees its place without a word.
                let _ = timeout(RENEW_EVERY, self.has_room.notified()).await;
                continue;
            }
            let batch = async {
                let mut messages = queue.batch().max_messages(room).expires(PULL_WAIT).messages().await.ok()?;
                while let Some(message) = messages.next().await {
                    self.take(message.ok()?, tasks);
                }
                Some(())
            };
            // During an election a pull may fail or go unanswered. What it was sent is sent again.
            if !matches!(timeout(4 * PULL_WAIT, batch).await, Ok(Some(()))) {
                sleep(RENEW_EVERY).await;
            }
        }
    }

    fn take(self: &Arc<Self>, message: Message, tasks: &TaskTracker) {
        // A ticket that cannot be read is left for a worker of the coordinator's version. One that
        // is held here already, as after a freeze, is acknowledged when it ends.
        let Ok(ticket) = serde_json::from_slice::<Ticket>(&message.payload) else { return };
        if self.held.lock().insert(ticket.id.clone()) {
            tasks.spawn(Arc::clone(self).run(ticket, message));
        }
    }

    async fn run(self: Arc<Self>, ticket: Ticket, message: Message) {
        let Ticket { id, start, known, restart, flaw } = ticket;
        let mut task = Task::new("").id(&id);
        task.start = start;
        task.known_failure = flaw.map(crate::TaskError::bad_task);
        let ended = async {
            if restart && self.journal.load(&id).await.ok()?.len() == known {
                task = task.restart();
            } else if known == 0 && message.info().is_ok_and(|info| info.delivered == 1) {
                task = task.known_to_be_new();
            }
            self.runtime.run(task).await.ok()
        };
        let still_working = async {
            loop {
                sleep(ACK_WAIT / 4).await;
                let _ = message.ack_with(AckKind::Progress).await;
            }
        };
        let has_ended = tokio::select! { ended = ended => ended.is_some(), never = still_working => never };
        // A task that another worker has taken is theirs for as long as they keep it.
        let delay = self.runtime.stop_reason().is_none().then_some(ACK_WAIT);
        self.journal.forget(&id);
        self.held.lock().remove(&id);
        self.has_room.notify_one();
        // If this is lost the task is delivered again, and its journal says how it stands.
        let _ = message.ack_with(if has_ended { AckKind::Ack } else { AckKind::Nak(delay) }).await;
    }
}
