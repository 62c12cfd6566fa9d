//! The handle through which a program submits tasks and stops the runtime.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures::stream::{self, FuturesUnordered, Stream, StreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::actors::{ActorTree, SupervisorMessage};
use super::{OutcomeQueue, Shared, Stats, Task, TaskHandle, Unfinished, lifecycle};
use crate::agent::{Decision, TaskResult};
use crate::limit::{Admission, Control, ControlError, StopReason};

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
    /// Cancelled once all actors have stopped.
    gone: CancellationToken,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.admission.stop(StopReason::Requested);
        let _ = self.shared.agents.cast(SupervisorMessage::Abort);
    }
}

impl Runtime {
    pub(super) fn new(shared: Arc<Shared>, tree: ActorTree, grace: Duration) -> Self {
        let gone = CancellationToken::new();
        tokio::spawn(run_until_stopped(Arc::clone(&shared), tree, grace, gone.clone()));
        Self(Arc::new(Owner { shared, gone }))
    }

    /// Runs one task to its end.
    ///
    /// # Errors
    ///
    /// If the runtime stops first. A task that fails is a result, not an error.
    pub async fn run(&self, task: impl Into<Task>) -> Result<TaskResult, Unfinished> {
        self.submit(task).await.await
    }

    /// Starts a task as soon as there is room for it: a slot of the concurrency, and under a budget, money
    /// beyond what the started tasks are expected to need. Parked tasks need theirs too.
    pub async fn submit(&self, task: impl Into<Task>) -> TaskHandle {
        lifecycle::submit(&self.0.shared, task.into()).await
    }

    /// As [`submit`](Self::submit), for a task that nobody will cancel or wait for alone.
    pub(crate) async fn submit_to(&self, task: Task, outcomes: OutcomeQueue) {
        lifecycle::submit_to(&self.0.shared, task, outcomes).await;
    }

    /// Accepts a task without waiting for room, which the task then does by itself. With a store,
    /// it returns once the task would survive a crash. The caller must bound how many it has waiting.
    ///
    /// # Errors
    ///
    /// If the runtime has stopped, or the store cannot be written.
    pub async fn enqueue(&self, task: impl Into<Task>) -> Result<TaskHandle, Unfinished> {
        let (accepted, acceptance) = tokio::sync::oneshot::channel();
        let handle = lifecycle::enqueue(&self.0.shared, task.into(), accepted);
        if acceptance.await.is_ok() {
            return Ok(handle);
        }
        Err(handle.await.err().unwrap_or(Unfinished { reason: StopReason::Internal, so_far: None }))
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
                // One more task is submitted after a stop, so that the stream always yields the reason.
                let handle = runtime.submit(tasks.next().await?).await;
                let is_stopped = runtime.stop_reason().is_some();
                Some((handle, (tasks, runtime, is_stopped)))
            });
        results_first(submitted)
    }

    /// Decides a waiting call. Returns whether a task was waiting for that id.
    pub fn decide(&self, id: &str, decision: Decision) -> bool {
        self.0.shared.approvals.decide(id, decision)
    }

    /// Looks for decisions in the store now, which otherwise happens five times a second.
    pub(crate) async fn collect_decisions(&self) {
        collect_decisions(&self.0.shared).await;
    }

    pub(crate) fn admission(&self) -> &Admission {
        &self.0.shared.admission
    }

    /// What the runtime is doing.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.0.shared)
    }

    /// Whether no task can take a step until something from outside lets it: a decision, a resume, or
    /// the end of an outage.
    pub(crate) fn is_idle(&self) -> bool {
        let stats = self.stats();
        let without_slot: usize = stats.waiting.values().sum();
        let waiting = if stats.live == 0 { without_slot } else { 0 };
        let is_paused = stats.paused && stats.in_flight == 0;
        is_paused || stats.open <= stats.parked + waiting + self.0.shared.sessions.behind()
    }

    /// Changes the budget or the concurrency, or pauses or resumes.
    ///
    /// # Errors
    ///
    /// If the runtime has stopped, or a budget would cover a model without a price.
    pub fn control(&self, control: Control) -> Result<(), ControlError> {
        let shared = &self.0.shared;
        if shared.admission.stop_reason().is_some() {
            return Err(ControlError::Stopped);
        }
        if let (Control::Budget(_), Some(model)) = (control, &shared.registry.unpriced_model) {
            return Err(ControlError::Unpriced(model.clone()));
        }
        shared.admission.control(control);
        Ok(())
    }

    /// Starts no more requests or calls. Those in flight may finish, within the grace period, and
    /// tasks that have not ended then give [`Unfinished`].
    ///
    /// From here on, dropping a [`TaskHandle`] or the stream of [`run_all`](Self::run_all) cancels nothing.
    /// So stop first to leave tasks open in the store, for a later run.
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

/// Awaits the futures all at once, and takes another only while no output is ready. So task slots
/// alone bound the tasks, parked ones keep none from starting, and a slow reader holds new ones back.
fn results_first<F: Future>(futures: impl Stream<Item = F>) -> impl Stream<Item = F::Output> {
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
async fn run_until_stopped(shared: Arc<Shared>, tree: ActorTree, grace: Duration, gone: CancellationToken) {
    let _gone = gone.drop_guard();
    if shared.registry.asking_tool.is_some() && shared.store.is_some() {
        let _ = shared.admission.unless_stopped(watch_decisions(&shared)).await;
    }
    shared.admission.stopped().await;
    for group in &shared.registry.worker_groups {
        group.stop_admitting();
    }
    shared.approvals.wake_all();

    shared.lifecycles.close();
    if tokio::time::timeout(grace, shared.lifecycles.wait()).await.is_err() {
        let _ = shared.agents.cast(SupervisorMessage::Abort);
        // This timeout is reached only if the store hangs.
        let _ = tokio::time::timeout(grace.max(Duration::from_secs(5)), shared.lifecycles.wait()).await;
    }
    if let Some(batches) = &shared.batches {
        batches.finish_sending().await;
        if shared.lifecycles.is_empty() {
            batches.lower_unclaimed().await;
        }
    }
    tree.stop().await;
    futures::future::join_all(shared.registry.worker_groups.iter().map(|group| group.close())).await;
}

async fn watch_decisions(shared: &Shared) {
    let mut pause = DECISION_POLL;
    loop {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        collect_decisions(shared).await;
        // A decision stays in the store until its task has had a slot, so the list can be long.
        pause = DECISION_POLL.max(began.elapsed() * 5);
    }
}

async fn collect_decisions(shared: &Shared) {
    let Some(store) = &shared.store else { return };
    if shared.approvals.is_empty() {
        return;
    }
    match store.decisions().await {
        Ok(decisions) => {
            for (id, decision) in decisions {
                shared.approvals.decide(&id, decision);
            }
        }
        Err(error) => {
            shared.admission.stop(StopReason::Store(error.to_string()));
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.stats()).finish()
    }
}
