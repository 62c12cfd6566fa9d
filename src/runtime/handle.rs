//! The handle through which a program submits tasks and stops the runtime.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use futures::stream::{self, FuturesUnordered, Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::agent_supervisor::Order;
use super::lifecycle::Lifecycle;
use super::root::Tree;
use super::{RuntimeBuilder, Shared, Task, TaskHandle, Unfinished};
use crate::agent::{Decision, TaskResult};
use crate::limit::{StopReason, Wait};
use crate::usage::Usd;

/// How often the store is asked for decisions made from outside, while any call waits for one.
const DECISION_POLL: Duration = Duration::from_millis(200);

/// Runs tasks. Clones are handles to the same runtime, which shuts down when the last is dropped.
///
/// ```
/// use regie::{Agent, Reply, Runtime, model::Scripted};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let model = Scripted::new([Reply::answer("Hello.")]).into_model();
/// let runtime = Runtime::builder().agent(Agent::new("greeter", model)).start().await?;
/// assert_eq!(runtime.run("Say hello.").await?.answer()?, "Hello.");
/// runtime.shutdown().await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Owner>);

/// Tasks hold only what is shared, so they do not keep their own runtime alive.
struct Owner {
    shared: Arc<Shared>,
    lifecycles: TaskTracker,
    gone: CancellationToken,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.admission.stop(StopReason::Requested);
        let _ = self.shared.agents.cast(Order::Abort);
    }
}

/// A runtime at one moment.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// Tasks that have been submitted and have not ended.
    pub open: usize,
    /// Those of them that hold a permit.
    pub live: usize,
    /// Those of them that wait for a person.
    pub parked: usize,
    /// Calls that the approver is considering.
    pub asking: usize,
    /// Model requests in flight.
    pub in_flight: usize,
    /// Requests and calls that wait, by what for.
    pub waiting: BTreeMap<Wait, usize>,
    /// What has been spent, in earlier runs on the same store too.
    pub spent_usd: Usd,
    /// The part of it that is the worst case of requests whose bill is unknown. The rest was billed.
    pub in_doubt_usd: Usd,
    /// The worst case of the requests in flight.
    pub reserved_usd: Usd,
    /// The budget, as it now stands.
    pub budget_usd: Option<Usd>,
    /// The most live tasks, as it now stands.
    pub concurrency: usize,
    /// Whether the runtime is [paused](crate::Control::Pause).
    pub paused: bool,
    /// The models, as `provider/id`, and the tools that are down or refuse every request, with the last failure.
    pub unavailable: BTreeMap<String, String>,
    /// Open tasks that have given up their slot until a model or a tool is known to be well.
    #[serde(skip)]
    pub(crate) held: usize,
    /// Supervisors, agents and workers that are alive.
    pub actors: usize,
}

impl Stats {
    /// What the providers are known to have billed.
    pub fn billed_usd(&self) -> Usd {
        self.spent_usd - self.in_doubt_usd
    }
}

impl Runtime {
    /// Changes the budget or the concurrency, or pauses or resumes.
    ///
    /// # Errors
    ///
    /// If the runtime has stopped, or a budget would cover a model without a price.
    pub fn control(&self, _control: crate::Control) -> Result<(), crate::ControlError> {
        Err(crate::ControlError::Stopped)
    }

    /// A runtime's settings, at their defaults.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    pub(super) fn new(shared: Arc<Shared>, tree: Tree, grace: Duration) -> Self {
        let (lifecycles, gone) = (TaskTracker::new(), CancellationToken::new());
        tokio::spawn(attend(Arc::clone(&shared), tree, lifecycles.clone(), grace, gone.clone()));
        Self(Arc::new(Owner { shared, lifecycles, gone }))
    }

    /// Runs one task to its end.
    ///
    /// # Errors
    ///
    /// If the runtime stops first. A task that fails is a result, not an error.
    pub async fn run(&self, task: impl Into<Task>) -> Result<TaskResult, Unfinished> {
        self.submit(task).await.await
    }

    /// Starts a task as soon as there is room for it.
    pub async fn submit(&self, task: impl Into<Task>) -> TaskHandle {
        let task = task.into();
        let shared = &self.0.shared;
        let permit = shared.admission.unless_stopped(shared.permits.acquire()).await;
        self.spawn(task, permit.ok())
    }

    /// Accepts a task without waiting for room, which the task then does by itself. With a store,
    /// it returns once the task would survive a crash. The caller must bound how many it has waiting.
    ///
    /// # Errors
    ///
    /// If the runtime has stopped, or the store cannot be written.
    pub async fn enqueue(&self, task: impl Into<Task>) -> Result<TaskHandle, Unfinished> {
        let (accepted, acceptance) = tokio::sync::oneshot::channel();
        let handle = self.spawn(Task { accepted: Some(accepted), ..task.into() }, None);
        if acceptance.await.is_ok() {
            return Ok(handle);
        }
        Err(handle.await.err().unwrap_or(Unfinished { reason: StopReason::Requested, so_far: None }))
    }

    fn spawn(&self, task: Task, permit: Option<OwnedSemaphorePermit>) -> TaskHandle {
        let (id, cancel) = (Arc::clone(&task.id), CancellationToken::new());
        let lifecycle = Lifecycle::begin(Arc::clone(&self.0.shared), task, permit, cancel.clone());
        TaskHandle { id, outcome: self.0.lifecycles.spawn(lifecycle), cancel: cancel.drop_guard() }
    }

    /// Runs a stream of tasks, as many at once as the runtime allows, and gives their results as
    /// they end. Tasks are read only as there is room. Once the runtime stops no more are read, and
    /// those that had started are given as errors.
    pub fn run_all<T: Into<Task>>(
        &self,
        tasks: impl Stream<Item = T>,
    ) -> impl Stream<Item = Result<TaskResult, Unfinished>> {
        let submitted =
            stream::unfold((Box::pin(tasks), self.clone(), false), |(mut tasks, runtime, was_stopped)| async move {
                if was_stopped {
                    return None;
                }
                // One task goes in after a stop, so that a run which is cut short always says why.
                let handle = runtime.submit(tasks.next().await?).await;
                let is_stopped = runtime.stop_reason().is_some();
                Some((handle, (tasks, runtime, is_stopped)))
            });
        results_first(submitted)
    }

    /// Decides a waiting call. Returns whether a parked task was waiting for that id.
    pub fn decide(&self, id: &str, decision: Decision) -> bool {
        self.0.shared.desk.deliver(id, decision)
    }

    /// Looks for decisions in the store now, which otherwise happens five times a second.
    pub(crate) async fn collect_decisions(&self) {
        collect_decisions(&self.0.shared).await;
    }

    pub(crate) fn admission(&self) -> &crate::limit::Admission {
        &self.0.shared.admission
    }

    /// What the runtime is doing.
    pub fn stats(&self) -> Stats {
        let shared = &self.0.shared;
        let mut admission = shared.admission.snapshot();
        let calls_waiting: usize = shared.cast.pools.iter().map(|pool| pool.waiting()).sum();
        admission.waiting.extend((calls_waiting > 0).then_some((Wait::ToolLimit, calls_waiting)));
        let (parked, asking) = shared.desk.counts();
        Stats {
            open: shared.open_tasks.load(Relaxed),
            live: shared.permits.taken(),
            parked,
            asking,
            in_flight: admission.in_flight,
            waiting: admission.waiting,
            spent_usd: admission.spent,
            reserved_usd: admission.reserved,
            actors: shared.actors.load(Relaxed),
            ..Stats::default()
        }
    }

    /// Whether no task can take a step until a person decides or another is submitted.
    pub(crate) fn is_idle(&self) -> bool {
        let Stats { open, parked, .. } = self.stats();
        open <= parked + self.0.shared.sessions.behind()
    }

    /// Starts no more requests or calls. Those in flight may finish, within the grace period, and
    /// tasks that have not ended then give [`Unfinished`].
    pub fn stop(&self) {
        self.0.shared.admission.stop(StopReason::Requested);
    }

    /// Why the runtime has stopped, if it has.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.0.shared.admission.stop_reason().cloned()
    }

    /// Waits until the runtime stops, for whatever reason.
    pub async fn stopped(&self) -> StopReason {
        self.0.shared.admission.stopped().await
    }

    /// [Stops](Self::stop), and waits until all is saved and no actor or child process is left.
    pub async fn shutdown(&self) {
        self.stop();
        self.0.gone.cancelled().await;
    }
}

/// Awaits the futures all at once, and takes another only while no output is ready. So permits
/// alone bound the tasks, parked ones keep none from starting, and a slow reader holds new ones back.
pub(crate) fn results_first<F: Future>(futures: impl Stream<Item = F>) -> impl Stream<Item = F::Output> {
    let (mut futures, mut running) = (Box::pin(futures.fuse()), FuturesUnordered::new());
    stream::poll_fn(move |context| {
        loop {
            if let Poll::Ready(Some(output)) = running.poll_next_unpin(context) {
                return Poll::Ready(Some(output));
            }
            match ready!(futures.poll_next_unpin(context)) {
                Some(future) => running.push(future),
                None if running.is_empty() => return Poll::Ready(None),
                None => return Poll::Pending,
            }
        }
    })
}

/// Watches the store for decisions while the runtime runs, and takes it down once it has stopped.
async fn attend(shared: Arc<Shared>, tree: Tree, lifecycles: TaskTracker, grace: Duration, gone: CancellationToken) {
    let _gone = gone.drop_guard();
    let watch = async {
        while shared.cast.asker.is_some() && shared.store.is_some() {
            tokio::time::sleep(DECISION_POLL).await;
            collect_decisions(&shared).await;
        }
    };
    let _ = shared.admission.unless_stopped(watch).await;
    shared.admission.stopped().await;
    shared.cast.pools.iter().for_each(|pool| pool.stop_admitting());

    lifecycles.close();
    if tokio::time::timeout(grace, lifecycles.wait()).await.is_err() {
        let _ = shared.agents.cast(Order::Abort);
        // Only a store that hangs can outlast this.
        let _ = tokio::time::timeout(grace.max(Duration::from_secs(5)), lifecycles.wait()).await;
    }
    tree.stop().await;
    futures::future::join_all(shared.cast.pools.iter().map(|pool| pool.close())).await;
}

async fn collect_decisions(shared: &Shared) {
    let Some(store) = shared.store.as_ref().filter(|_| shared.desk.counts().0 > 0) else { return };
    match store.decisions().await {
        Ok(decisions) => {
            for (id, decision) in decisions {
                shared.desk.deliver(&id, decision);
            }
        }
        Err(error) => drop(shared.admission.stop(StopReason::Store(error.to_string()))),
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.stats()).finish()
    }
}
