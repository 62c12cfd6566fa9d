//! One tool's limits, its supervisor, and the idle workers that agents check out.
//!
//! A call goes straight from its agent to an idle worker. The supervisor hears of it only when the
//! pool has to grow, so it is never a bottleneck.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::root::Alive;
use super::tool_worker::{Failure, Idle, Job, Worker};
use crate::limit::{Admission, RateGate, StopReason};
use crate::tool::{CallContext, ResultChecks, SetupError, Tool, ToolHandler};

/// How long a handler gets to stop what it runs, when the runtime shuts down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct ToolPool {
    pub(super) tool: Tool,
    pub(super) result_checks: ResultChecks,
    pub(super) previewer: Option<Arc<ToolPool>>,
    pub(super) rate: Option<RateGate>,
    permits: Arc<Semaphore>,
    waiting: AtomicUsize,
    idle: Idle,
    supervisor: OnceLock<ActorRef<Job>>,
}

impl ToolPool {
    pub(super) fn new(tool: Tool, previewer: Option<Arc<ToolPool>>) -> Result<Self, SetupError> {
        Ok(Self {
            result_checks: ResultChecks::compile(&tool)?,
            previewer,
            rate: tool.policy.rate.map(RateGate::new),
            permits: Arc::new(Semaphore::new(tool.policy.concurrency.min(Semaphore::MAX_PERMITS))),
            waiting: AtomicUsize::new(0),
            idle: Idle::default(),
            supervisor: OnceLock::new(),
            tool,
        })
    }

    pub(super) async fn start(&self, root: ActorCell, alive: Alive) -> Result<(), SpawnErr> {
        let supervisor = Supervisor { handler: Arc::clone(&self.tool.handler), idle: Arc::clone(&self.idle), alive };
        let (supervisor, _) = Actor::spawn_linked(None, supervisor, (), root).await?;
        self.supervisor.get_or_init(|| supervisor);
        Ok(())
    }

    pub(super) async fn close(&self) {
        self.idle.lock().clear();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.tool.handler.close()).await;
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    /// Leave to run one call, if it can be had without waiting.
    pub(super) fn try_admit(&self) -> Option<OwnedSemaphorePermit> {
        self.rate.is_none().then(|| Arc::clone(&self.permits).try_acquire_owned().ok())?
    }

    /// Sends away all who wait for a worker. That spares each of them from watching for the stop.
    pub(super) fn stop_admitting(&self) {
        self.permits.close();
    }

    /// Waits for `pause`, for a free worker and then for the rate, so that calls start evenly.
    /// Says when the wait ended, which may be well before its caller is ready.
    pub(super) async fn admit(
        &self,
        pause: Duration,
        admission: &Admission,
    ) -> Result<(OwnedSemaphorePermit, Instant), StopReason> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        if !pause.is_zero() {
            Box::pin(admission.unless_stopped(tokio::time::sleep(pause))).await?;
        }
        let permit = Arc::clone(&self.permits).acquire_owned().await.ok();
        if self.rate.is_some() {
            Box::pin(admission.unless_stopped(self.pace(admission))).await?;
        }
        match (permit, admission.stop_reason()) {
            (Some(permit), None) => Ok((permit, Instant::now())),
            (_, reason) => Err(reason.cloned().unwrap_or(StopReason::Requested)),
        }
    }

    pub(super) async fn pace(&self, admission: &Admission) {
        if let Some(rate) = &self.rate {
            rate.pass(|| admission.share()).await;
        }
    }

    /// Runs one attempt on a worker, and says how long it ran. Dropping the future ends the call.
    pub(super) fn call(
        &self,
        permit: OwnedSemaphorePermit,
        arguments: Value,
        context: CallContext,
        timeout: Duration,
    ) -> impl Future<Output = (Result<Value, Failure>, Duration)> {
        let (reply, outcome) = oneshot::channel();
        let idle = self.idle.lock().pop();
        if let Some(actor) = idle.as_ref().or(self.supervisor.get()) {
            let _ = actor.cast(Job { arguments, context, timeout, reply, permit });
        }
        // A worker that panics drops its job, and with it the sender.
        outcome.map(|outcome| outcome.unwrap_or((Err(Failure::Crashed), Duration::ZERO)))
    }
}

/// Grows the pool, and replaces a worker that has crashed.
struct Supervisor {
    handler: Arc<dyn ToolHandler>,
    idle: Idle,
    alive: Alive,
}

impl Supervisor {
    async fn spawn(&self, myself: &ActorRef<Job>) -> Result<ActorRef<Job>, SpawnErr> {
        let worker =
            Worker { handler: Arc::clone(&self.handler), idle: Arc::clone(&self.idle), _alive: self.alive.another() };
        Ok(Actor::spawn_linked(None, worker, (), myself.get_cell()).await?.0)
    }
}

impl Actor for Supervisor {
    /// A job for which no worker was idle. The permits bound how many there can be.
    type Msg = Job;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, myself: ActorRef<Job>, job: Job, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let idle = self.idle.lock().pop();
        let worker = match idle {
            Some(worker) => worker,
            None => self.spawn(&myself).await?,
        };
        let _ = worker.cast(job);
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Job>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // With a worker idle already, a replacement would only make the pool larger than its need.
        if matches!(event, SupervisionEvent::ActorFailed(..)) && self.idle.lock().is_empty() {
            let replacement = self.spawn(&myself).await?;
            self.idle.lock().push(replacement);
        }
        Ok(())
    }
}
