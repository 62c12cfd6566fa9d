//! One tool's limits, its supervisor, and the idle workers that agents check out.
//!
//! A call goes straight from its agent to an idle worker. The supervisor hears of it only when the
//! group has to grow, so it is never a bottleneck.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

use super::count::ActorGuard;
use super::tool_log::ToolLog;
use super::tool_worker::{Arguments, CallPermit, Data, IdleWorkers, ToolJob, Worker, WorkerError};
use crate::limit::{Admission, StopReason, ToolHealth, ToolPacer};
use crate::tool::{Backend, CallContext, ResultChecks, SetupError, Tool, ToolHandler};

/// How long a handler gets to stop what it runs, when the runtime shuts down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The limits and the health that the tools of one MCP server share. Any other tool has its own.
pub(in crate::runtime) struct BackendLimits {
    pub(in crate::runtime) health: Arc<ToolHealth>,
    rate: Option<ToolPacer>,
    permits: Option<Arc<Semaphore>>,
}

impl BackendLimits {
    pub(in crate::runtime) fn new(backend: Option<&Backend>, health: Arc<ToolHealth>) -> Self {
        Self {
            health,
            rate: backend.and_then(|backend| backend.rate).map(ToolPacer::new),
            permits: backend.and_then(|backend| backend.concurrency).map(permits),
        }
    }
}

fn permits(concurrency: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(concurrency.clamp(1, Semaphore::MAX_PERMITS)))
}

pub(in crate::runtime) struct WorkerGroup {
    pub(in crate::runtime) tool: Tool,
    pub(in crate::runtime) result_checks: ResultChecks,
    pub(in crate::runtime) previewer: Option<Arc<WorkerGroup>>,
    pub(in crate::runtime) backend: Arc<BackendLimits>,
    pub(in crate::runtime) log: ToolLog,
    rate: Option<ToolPacer>,
    permits: Arc<Semaphore>,
    waiting: AtomicUsize,
    idle: IdleWorkers,
    supervisor: OnceLock<ActorRef<ToolJob>>,
}

impl WorkerGroup {
    pub(in crate::runtime) fn new(
        tool: Tool,
        previewer: Option<Arc<WorkerGroup>>,
        backend: Arc<BackendLimits>,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            result_checks: ResultChecks::compile(&tool)?,
            previewer,
            backend,
            log: ToolLog::default(),
            rate: tool.policy.rate.map(ToolPacer::new),
            permits: permits(tool.policy.concurrency),
            waiting: AtomicUsize::new(0),
            idle: IdleWorkers::default(),
            supervisor: OnceLock::new(),
            tool,
        })
    }

    pub(super) async fn start(&self, root: ActorCell, guard: ActorGuard) -> Result<(), SpawnErr> {
        let supervisor = Supervisor { handler: Arc::clone(&self.tool.handler), idle: Arc::clone(&self.idle), guard };
        let (supervisor, _) = Actor::spawn_linked(None, supervisor, (), root).await?;
        self.supervisor.get_or_init(|| supervisor);
        Ok(())
    }

    pub(in crate::runtime) async fn close(&self) {
        self.idle.lock().clear();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.tool.handler.close()).await;
    }

    pub(in crate::runtime) fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    fn has_rate(&self) -> bool {
        self.rate.is_some() || self.backend.rate.is_some()
    }

    /// A permit for one call, if one is free and there is nothing else to wait for.
    pub(in crate::runtime) fn try_admit(&self, admission: &Admission) -> Option<CallPermit> {
        if self.has_rate() || admission.is_paused() || admission.stop_reason().is_some() {
            return None;
        }
        let tool = Arc::clone(&self.permits).try_acquire_owned().ok()?;
        let backend = self.backend.permits.clone().map(Semaphore::try_acquire_owned).transpose().ok()?;
        Some(CallPermit { _tool: tool, _backend: backend })
    }

    /// Fails every call that waits for a worker, so that each need not watch for the stop itself.
    pub(in crate::runtime) fn stop_admitting(&self) {
        self.permits.close();
        if let Some(permits) = &self.backend.permits {
            permits.close();
        }
    }

    /// Waits for `pause`, for a free worker and then for the rate, so that calls start evenly.
    /// Says when the wait ended, which may be well before its caller is ready.
    pub(in crate::runtime) async fn admit(
        &self,
        pause: Duration,
        admission: &Admission,
    ) -> Result<(CallPermit, Instant), StopReason> {
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = WaitingGuard(&self.waiting);
        if !pause.is_zero() {
            Box::pin(admission.unless_stopped(tokio::time::sleep(pause))).await?;
        }
        let permit = self.acquire().await;
        if self.has_rate() || admission.is_paused() {
            Box::pin(admission.unless_stopped(self.pace_when_resumed(admission))).await?;
        }
        match (permit, admission.stop_reason()) {
            (Some(permit), None) => Ok((permit, Instant::now())),
            (_, reason) => Err(reason.cloned().unwrap_or(StopReason::Internal)),
        }
    }

    /// `None` once the runtime has stopped.
    async fn acquire(&self) -> Option<CallPermit> {
        let tool = Arc::clone(&self.permits).acquire_owned().await.ok()?;
        let backend = match &self.backend.permits {
            Some(permits) => Some(Arc::clone(permits).acquire_owned().await.ok()?),
            None => None,
        };
        Some(CallPermit { _tool: tool, _backend: backend })
    }

    /// A call whose time comes during a pause is paced again, or all such calls would start together after it.
    async fn pace_when_resumed(&self, admission: &Admission) {
        loop {
            admission.until_resumed().await;
            self.pace(admission).await;
            if !admission.is_paused() {
                return;
            }
        }
    }

    pub(in crate::runtime) async fn pace(&self, admission: &Admission) {
        for rate in self.rate.iter().chain(&self.backend.rate) {
            rate.pass(|| admission.rate_share()).await;
        }
    }

    /// Runs one dispatch on a worker, and says how long it ran. Dropping the future ends the call.
    pub(in crate::runtime) fn call(
        &self,
        permit: CallPermit,
        arguments: Arguments,
        context: CallContext,
        timeout: Duration,
    ) -> impl Future<Output = (Result<Data, WorkerError>, Duration)> {
        let (reply, outcome) = oneshot::channel();
        let idle = self.idle.lock().pop();
        if let Some(actor) = idle.as_ref().or(self.supervisor.get()) {
            let _ = actor.cast(ToolJob { arguments, context, timeout, reply, permit });
        }
        // A worker that panics drops its job, and with it the sender.
        outcome.map(|outcome| outcome.unwrap_or((Err(WorkerError::Crashed), Duration::ZERO)))
    }
}

struct WaitingGuard<'a>(&'a AtomicUsize);

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Grows the group, and replaces a worker that has crashed.
struct Supervisor {
    handler: Arc<dyn ToolHandler>,
    idle: IdleWorkers,
    guard: ActorGuard,
}

impl Supervisor {
    async fn spawn(&self, myself: &ActorRef<ToolJob>) -> Result<ActorRef<ToolJob>, SpawnErr> {
        let worker =
            Worker { handler: Arc::clone(&self.handler), idle: Arc::clone(&self.idle), _guard: self.guard.another() };
        Ok(Actor::spawn_linked(None, worker, (), myself.get_cell()).await?.0)
    }
}

impl Actor for Supervisor {
    /// A job for which no worker was idle. The permits bound how many there can be.
    type Msg = ToolJob;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<ToolJob>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, myself: ActorRef<ToolJob>, job: ToolJob, (): &mut ()) -> Result<(), ActorProcessingErr> {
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
        myself: ActorRef<ToolJob>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // A crashed worker is replaced only if none is idle.
        if matches!(event, SupervisionEvent::ActorFailed(..)) && self.idle.lock().is_empty() {
            let replacement = self.spawn(&myself).await?;
            self.idle.lock().push(replacement);
        }
        Ok(())
    }
}
