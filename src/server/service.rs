//! The runtime behind the routes, and the tasks that are open on it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::metrics::Metrics;
use super::{ApiError, Feed, Result, User, Users};
use crate::agent::{TaskError, TaskResult};
use crate::job::{JobError, PreparedJob, TaskFactory};
use crate::limit::StopReason;
use crate::report::{LastRun, Progress};
use crate::runtime::{BuildError, Runtime, Task, Unfinished};
use crate::store::{Archive, SqliteStore, TaskFilter, TaskSummary};

/// How long running tasks may take further steps once the server is told to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
/// Tasks that wait for a person have this bound of their own, so that they keep nobody else out.
const MAX_PARKED: usize = 100_000;

pub(super) struct Service {
    pub(super) job: PreparedJob,
    pub(super) runtime: Runtime,
    pub(super) metrics: Arc<Metrics>,
    store: SqliteStore,
    /// By the task's id in the store.
    open: Mutex<HashMap<String, Arc<Feed>>>,
    /// The tasks that may be open beyond the concurrency.
    max_queue: usize,
    started: Instant,
    is_draining: AtomicBool,
}

impl Service {
    pub(super) async fn start(
        job: PreparedJob,
        store: SqliteStore,
        users: &Users,
        max_queue: usize,
    ) -> Result<Arc<Self>, JobError> {
        if users.any_has_budget()
            && let Some(model) = job.models.iter().find(|model| model.price.is_none())
        {
            return Err(JobError::new(BuildError::Unpriced(model.name().to_owned())));
        }
        let archive = Archive::open(store.path())?;
        users.load_spending(&archive)?;
        let unfinished = archive.tasks(&TaskFilter::open())?;

        // Resumed without its agent, a task would fail for good.
        if let Some(task) = unfinished.iter().find(|task| !job.task_factories.contains_key(&task.agent)) {
            return Err(JobError::new(format!(
                "the store's open task `{}` needs the agent `{}`, which the job lacks; put it back until its tasks have ended or are cancelled",
                task.id, task.agent
            )));
        }

        let started = Instant::now();
        let metrics = Arc::new(Metrics::new());
        let mut job = job
            .with_store(store.clone())?
            .configure(|builder| builder.observer_without_text(Arc::clone(&metrics)).keep_running(true));
        let runtime = job.start().await?;
        let service = Arc::new(Self {
            job,
            runtime,
            metrics,
            store,
            open: Mutex::default(),
            max_queue,
            started,
            is_draining: AtomicBool::new(false),
        });
        // One by one, so that each session keeps its order.
        for summary in unfinished {
            let is_set_aside = archive.is_set_aside(&summary.id)?;
            service.resume(summary, is_set_aside, users).await.map_err(JobError::new)?;
        }
        Ok(service)
    }

    /// Continues with a task that the store holds open, or cancels it if it is set aside as simulated.
    async fn resume(
        self: &Arc<Self>,
        summary: TaskSummary,
        is_set_aside: bool,
        users: &Users,
    ) -> Result<(), StopReason> {
        // Its prompt is in its journal.
        let mut task = Task::new("").id(summary.id);
        if is_set_aside {
            task = task.failing(TaskError::set_aside());
        }
        if let Some(session) = summary.session {
            task = task.session(session);
        }
        let owner = summary.owner.and_then(|owner| users.by_name(&owner));
        if let Some(budget) = owner.and_then(User::budget) {
            task = task.budget(budget);
        }
        let feed = self.launch(&mut self.open.lock(), task);
        feed.accepted().await?;
        if is_set_aside {
            // Its calls must be gone before anyone can approve them.
            feed.outcome().await?;
        }
        Ok(())
    }

    fn is_full(&self, open: usize) -> bool {
        // Most submissions end here, and take none of the runtime's locks.
        if open <= self.max_queue {
            return false;
        }
        let stats = self.runtime.stats();
        let max_open = stats.concurrency.saturating_add(self.max_queue);
        open.saturating_sub(stats.parked) >= max_open || open >= max_open.saturating_add(MAX_PARKED)
    }

    pub(super) fn task_factory(&self, agent: Option<&str>) -> Result<&TaskFactory> {
        match agent {
            Some(name) => self.job.task_factories.get(name).ok_or_else(|| ApiError::not_found("agent", name)),
            None => self
                .job
                .task_factory()
                .map_err(|_| ApiError::invalid("this job has several agents; name one with `agent`")),
        }
    }

    pub(super) fn feed(&self, key: &str) -> Option<Arc<Feed>> {
        self.open.lock().get(key).cloned()
    }

    /// A feed that has only the result of a task which has ended.
    pub(super) fn ended_feed(&self, result: TaskResult) -> Arc<Feed> {
        let feed = Feed::new(self.store.clone(), result.id.clone());
        feed.set_outcome(Ok(result));
        Arc::new(feed)
    }

    pub(super) fn is_workflow(&self, task_factory: &TaskFactory) -> bool {
        self.job.agents.iter().all(|agent| agent.name() != task_factory.name())
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Starts a task, whose id is its key in the store, unless it is open already or has ended. Returns once it is in the store.
    pub(super) async fn submit(self: &Arc<Self>, user: &User, task: Task) -> Result<Arc<Feed>> {
        if self.is_draining() {
            return Err(ApiError::stopping("it takes no new tasks"));
        }
        let feed = self.find_or_launch(user, task)?;
        feed.accepted().await.map_err(ApiError::stopped)?;
        Ok(feed)
    }

    /// Holds the lock throughout, so that two requests with one key share one task.
    fn find_or_launch(self: &Arc<Self>, user: &User, mut task: Task) -> Result<Arc<Feed>> {
        let mut open = self.open.lock();
        if let Some(feed) = open.get(&*task.key.id()) {
            return Ok(Arc::clone(feed));
        }
        if self.is_full(open.len()) {
            return Err(ApiError::busy("the queue is full", Duration::from_secs(1)));
        }
        user.check_rate()?;
        if let Some(name) = &user.name {
            task = task.owner(name);
        }
        if let Some(budget) = user.budget() {
            task = task.budget(budget);
        }
        Ok(self.launch(&mut open, task))
    }

    /// The task runs apart from the request that brought it, so a caller who leaves does not cancel it.
    fn launch(self: &Arc<Self>, open: &mut HashMap<String, Arc<Feed>>, task: Task) -> Arc<Feed> {
        let key = task.key.id().to_string();
        let feed = Arc::new(Feed::new(self.store.clone(), key.clone()));
        open.insert(key.clone(), Arc::clone(&feed));
        let task = task.observer(Arc::clone(&feed));
        let service = Arc::clone(self);
        let task_feed = Arc::clone(&feed);
        tokio::spawn(async move {
            let outcome = service.run_task(task, &task_feed).await;
            service.open.lock().remove(&key);
            task_feed.set_outcome(outcome.map_err(|unfinished| unfinished.reason));
        });
        feed
    }

    async fn run_task(&self, task: Task, feed: &Feed) -> Result<TaskResult, Unfinished> {
        let mut handle = self.runtime.enqueue(task).await?;
        feed.set_accepted();
        if let Some(outcome) = feed.cancel.run_until_cancelled(&mut handle).await {
            return outcome;
        }
        handle.cancel();
        handle.await
    }

    /// Serves until `shutdown` completes, and then drains. Returns the reason if the runtime stopped first.
    pub(super) async fn run(&self, shutdown: impl Future<Output = ()>) -> Option<StopReason> {
        let reason = tokio::select! {
            biased;
            () = shutdown => None,
            reason = self.runtime.stopped() => Some(reason),
            never = self.keep_saving_progress() => match never {},
            never = self.store.serve_controls(|control| self.runtime.control(control)) => match never {},
        };
        self.is_draining.store(true, Relaxed);
        let drained = async {
            while self.runtime.stop_reason().is_none() && !self.runtime.is_idle() && !self.runtime.stats().paused {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, drained).await;
        self.runtime.shutdown().await;
        // A time of zero tells readers that the run is over.
        let last = Progress { at: 0, stop_cause: reason.as_ref().map(StopReason::to_string), ..self.progress() };
        self.save(last).await;
        self.store.close().await;
        reason
    }

    async fn keep_saving_progress(&self) -> Infallible {
        loop {
            self.save(self.progress()).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn save(&self, progress: Progress) {
        // A store that cannot be written stops the runtime through its tasks.
        let _ = self.store.set_status(&LastRun { progress: Some(progress), ..LastRun::default() }, |_| ()).await;
    }

    fn progress(&self) -> Progress {
        // A rate over less than a second would be noise.
        let elapsed = self.started.elapsed().max(Duration::from_secs(1));
        let ended = self.metrics.ended_tasks();
        let progress = Progress::new(&ended, elapsed, self.job.budget(), self.job.is_unpriced(), self.runtime.stats());
        Progress { failed_calls: self.metrics.failed_calls(), ..progress }
    }
}
