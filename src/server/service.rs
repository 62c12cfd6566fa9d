//! The runtime behind the routes, and the tasks that are open on it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::error::ApiError;
use super::feed::Feed;
use super::metrics::Metrics;
use super::users::{User, Users};
use crate::job::{JobError, PreparedJob, TaskFactory};
use crate::limit::{Budget, StopReason};
use crate::report::Progress;
use crate::runtime::{Runtime, Task, unix_millis};
use crate::store::sqlite::{Archive, TaskFilter};
use crate::store::{SqliteStore, Store};

/// How long running tasks may take further steps once the server is told to stop.
const DRAIN: Duration = Duration::from_secs(15);
const MAX_PARKED: usize = 100_000;

pub(super) struct Service {
    pub(super) job: PreparedJob,
    pub(super) runtime: Runtime,
    pub(super) metrics: Arc<Metrics>,
    store: SqliteStore,
    open: Mutex<HashMap<String, Arc<Feed>>>,
    max_open: usize,
    budget: Option<Budget>,
    is_draining: AtomicBool,
}

impl Service {
    pub(super) async fn start(
        job: PreparedJob,
        store: SqliteStore,
        users: &Users,
        max_queue: usize,
    ) -> Result<Arc<Self>, JobError> {
        if let Some(model) = job.models.iter().find(|model| model.price.is_none() && users.any_capped()) {
            return Err(JobError::new(crate::BuildError::Unpriced(model.name().to_owned())));
        }
        let archive = Archive::open(store.path())?;
        // A batch stops at its budget. A server stays up, and the tasks that it cannot pay for fail.
        let spent = store.spent().await?;
        let budget = job.budget().map(|cap| Budget::new(cap, spent));
        users.recall_spending(&archive, budget.as_ref())?;
        let unfinished = archive.tasks(&TaskFilter { state: Some("open".to_owned()), ..TaskFilter::default() })?;
        let metrics = Arc::new(Metrics::default());
        let mut job = job.with_store(store.clone())?.configure(|builder| builder.observer(Arc::clone(&metrics)));
        job.builder.budget = None;
        let (runtime, max_open) = (job.start().await?, job.concurrency().saturating_add(max_queue));
        let service = Arc::new(Self {
            job,
            runtime,
            metrics,
            store,
            open: Mutex::default(),
            max_open,
            budget,
            is_draining: false.into(),
        });
        for summary in unfinished {
            let task = summary.session.into_iter().fold(Task::new(""), Task::session);
            let task = service.charged(task, summary.owner.and_then(|owner| users.named(&owner)));
            // One by one, so that each session keeps its order.
            let feed = service.launch(&mut service.open.lock(), summary.id, task);
            feed.accepted().await.map_err(JobError::new)?;
        }
        Ok(service)
    }

    fn charged(&self, task: Task, user: Option<&User>) -> Task {
        let budget = user.map_or_else(|| self.budget.clone(), |user| user.budget(self.budget.as_ref()));
        budget.into_iter().fold(task, Task::budget)
    }

    /// Tasks that wait for a person have a bound of their own, so that they keep nobody else out.
    fn is_full(&self, open: usize) -> bool {
        open >= self.max_open
            && (open.saturating_sub(self.runtime.stats().parked) >= self.max_open
                || open >= self.max_open.saturating_add(MAX_PARKED))
    }

    pub(super) fn task_factory(&self, agent: Option<&str>) -> Result<&TaskFactory, ApiError> {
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

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Starts a task under `key`, unless it is open already or has ended. Returns once it is in the store.
    pub(super) async fn submit(self: &Arc<Self>, user: &User, key: String, task: Task) -> Result<Arc<Feed>, ApiError> {
        if self.is_draining() {
            return Err(ApiError::stopping("it takes no new tasks"));
        }
        let feed = {
            let mut open = self.open.lock();
            match open.get(&key) {
                Some(feed) => Arc::clone(feed),
                None if self.is_full(open.len()) => {
                    return Err(ApiError::busy("the queue is full", Duration::from_secs(1)));
                }
                None => {
                    user.check_rate()?;
                    let task = self.charged(user.name.iter().fold(task, Task::owner), Some(user));
                    self.launch(&mut open, key, task)
                }
            }
        };
        feed.accepted().await.map_err(ApiError::stopping)?;
        Ok(feed)
    }

    /// The task runs apart from the request that brought it, so a caller who leaves does not cancel it.
    fn launch(self: &Arc<Self>, open: &mut HashMap<String, Arc<Feed>>, key: String, task: Task) -> Arc<Feed> {
        let (service, feed) = (Arc::clone(self), Arc::new(Feed::default()));
        open.insert(key.clone(), Arc::clone(&feed));
        let (task, launched) = (task.id(&key).observer(Arc::clone(&feed)), Arc::clone(&feed));
        tokio::spawn(async move {
            let outcome = async {
                let mut handle = service.runtime.enqueue(task).await?;
                feed.state.send_modify(|state| state.is_accepted = true);
                if let Some(outcome) = feed.cancel.run_until_cancelled(&mut handle).await {
                    return outcome;
                }
                handle.cancel();
                handle.await
            };
            let outcome = outcome.await.map_err(|unfinished| unfinished.reason);
            service.open.lock().remove(&key);
            feed.state.send_modify(|state| state.outcome = Some(outcome));
        });
        launched
    }

    pub(super) async fn run(&self, shutdown: impl Future<Output = ()>) -> Option<StopReason> {
        let reason = tokio::select! {
            () = shutdown => None,
            reason = self.runtime.stopped() => Some(reason),
            never = self.leave_notes() => match never {},
        };
        self.is_draining.store(true, Relaxed);
        let drained = async {
            while self.runtime.stop_reason().is_none() && !self.runtime.is_idle() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(DRAIN, drained).await;
        self.runtime.shutdown().await;
        let _ = self.store.set_note(Progress::NOTE, &self.progress(0)).await;
        self.store.close().await;
        reason
    }

    async fn leave_notes(&self) -> std::convert::Infallible {
        loop {
            // A store that cannot be written stops the runtime through its tasks.
            let _ = self.store.set_note(Progress::NOTE, &self.progress(unix_millis())).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn progress(&self, at: u64) -> Progress {
        let (completed, failed, tasks_per_second) = self.metrics.ended();
        let (budget_usd, unpriced, stats) = (self.job.budget(), self.job.is_unpriced(), self.runtime.stats());
        Progress { at, completed, failed, tasks_per_second, budget_usd, unpriced, stats, ..Progress::default() }
    }
}
