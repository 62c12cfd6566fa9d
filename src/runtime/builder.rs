//! Puts a runtime together.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::actors::ActorTree;
use super::approvals::{Approvals, Approver};
use super::batches::{Batches, cost_of_outcome};
use super::registry::{BuildError, Registry};
use super::reuse::Reuse;
use super::{Lineup, Runtime, Scorer, Shared};
use crate::agent::{Agent, Approval, Decision, Event, Observer};
use crate::limit::{Admission, Mode, Scheduler, Settings};
use crate::model::{Model, Tier};
use crate::store::Store;
use crate::store::batch_log::{BatchLog, StoredBatch};
use crate::store::replies::ReplyStore;
use crate::usage::Usd;

/// The settings of a [`Runtime`].
#[must_use]
pub struct RuntimeBuilder {
    pub(crate) lineup: Lineup,
    /// What takes its place for the tasks of each variant.
    pub(crate) variants: Vec<(Arc<str>, Lineup)>,
    /// The variants whose journals in the store are looked through for replies.
    pub(crate) stored_variants: Vec<Arc<str>>,
    pub(crate) cache: Option<Arc<dyn ReplyStore>>,
    /// A cache for judges alone.
    pub(crate) verdicts: Option<Arc<dyn ReplyStore>>,
    /// Whether the job has other tasks, even if this run takes only one.
    pub(crate) has_other_tasks: bool,
    pub(crate) scorer: Option<Arc<dyn Scorer>>,
    pub(crate) budget: Option<Usd>,
    store: Option<Arc<dyn Store>>,
    batch_log: Option<Arc<dyn BatchLog>>,
    deadline: Option<Duration>,
    pub(crate) cancels_batches: bool,
    approver: Option<Arc<Approver>>,
    pub(crate) concurrency: usize,
    memory: u64,
    outage_timeout: Duration,
    mode: Mode,
    pub(crate) grace: Duration,
    scratch_dir: Option<PathBuf>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    observes_text: bool,
    capture_content: bool,
}

impl Default for RuntimeBuilder {
    fn default() -> Self {
        Self {
            lineup: Lineup::default(),
            variants: Vec::new(),
            stored_variants: Vec::new(),
            cache: None,
            verdicts: None,
            has_other_tasks: false,
            scorer: None,
            budget: None,
            store: None,
            batch_log: None,
            deadline: None,
            cancels_batches: false,
            approver: None,
            concurrency: Self::DEFAULT_CONCURRENCY,
            memory: 1 << 30,
            outage_timeout: Duration::from_secs(600),
            mode: Mode::Job,
            // Just inside the 30 seconds after which Kubernetes and others send SIGKILL.
            grace: Duration::from_secs(25),
            scratch_dir: None,
            observers: Vec::new(),
            observes_text: false,
            capture_content: false,
        }
    }
}

impl Runtime {
    /// A runtime's settings, at their defaults.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }
}

impl RuntimeBuilder {
    pub(crate) const DEFAULT_CONCURRENCY: usize = 256;

    /// Takes all settings, and leaves only the numbers, which hold on to no store or observer.
    pub(crate) fn take(&mut self) -> Self {
        let Self { budget, concurrency, grace, .. } = *self;
        std::mem::replace(self, Self { budget, concurrency, grace, ..Self::default() })
    }

    /// Adds an agent. A task that names none goes to the first.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.lineup.agents.push(agent);
        self
    }

    /// Bounds the live tasks. Sub-agents and parked tasks do not count. Default: 256.
    pub fn concurrency(mut self, tasks: usize) -> Self {
        self.concurrency = tasks;
        self
    }

    /// Bounds the estimated memory of large live tasks and their requests, in bytes. Fewer than the concurrency run
    /// at once if they would need more. Default: 1 GiB.
    pub fn live_memory(mut self, bytes: u64) -> Self {
        self.memory = bytes;
        self
    }

    /// Caps the providers' bill, over all runs on the same store. Reaching it stops the runtime.
    pub fn budget(mut self, cap: Usd) -> Self {
        self.budget = Some(cap);
        self
    }

    /// Keeps every task's journal in `store`.
    pub fn store(mut self, store: impl Store) -> Self {
        self.batch_log = store.batches().map(|batches| batches.0);
        self.store = Some(Arc::new(store));
        self
    }

    /// Answers a request from `cache` if it was answered before, and sends identical requests in flight only once. A
    /// task never gets the reply of another [owner](crate::Task::owner), and sessions are left out.
    #[cfg(feature = "sqlite")]
    pub fn cache(mut self, cache: crate::store::Cache) -> Self {
        self.cache = Some(Arc::new(cache));
        self
    }

    /// The agents of all variants.
    pub(crate) fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.lineup.agents.iter().chain(self.variants.iter().flat_map(|(_, lineup)| &lineup.agents))
    }

    /// This long after the start, cancels and collects the open batches, and sends the rest on the standard tier.
    pub fn deadline(mut self, after: Duration) -> Self {
        self.deadline = Some(after);
        self
    }

    /// Asks `approver` about each call that needs approval, and each question. If it returns
    /// `None`, the call keeps waiting, for [`Runtime::decide`] or a decision in the store.
    pub fn approver<F, Fut>(mut self, approver: F) -> Self
    where
        F: Fn(Approval) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Option<Decision>> + Send + 'static,
    {
        self.approver = Some(Arc::new(move |approval| approver(approval).boxed()));
        self
    }

    /// Tells `observer` of every task's steps.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observes_text = true;
        self.observer_without_text(observer)
    }

    /// The same for one that ignores text. While no other is there, the events of a stream are not passed on.
    pub(crate) fn observer_without_text(mut self, observer: impl Observer) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// Stops the runtime when requests or calls have waited this long with no success. Default: 10 minutes.
    pub fn outage_timeout(mut self, timeout: Duration) -> Self {
        self.outage_timeout = timeout;
        self
    }

    /// Keeps running, as a server should, when the budget is used up or a model or tool cannot be used. The
    /// tasks that need them fail instead. Default: false.
    pub fn keep_running(mut self, keep: bool) -> Self {
        self.mode = if keep { Mode::Service } else { Mode::Job };
        self
    }

    /// How long requests and calls in flight may continue once the runtime has stopped. Default: 25 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Keeps the tasks' scratch folders here, where a resumed task finds its files again. By
    /// default they are temporary.
    pub fn scratch_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.scratch_dir = Some(folder.into());
        self
    }

    /// Puts prompts, arguments and results into spans. Default: false.
    pub fn capture_content(mut self, capture: bool) -> Self {
        self.capture_content = capture;
        self
    }

    /// Checks every setting, agent and tool, and starts nothing.
    ///
    /// # Errors
    ///
    /// If anything is not valid.
    pub fn check(&self) -> Result<(), BuildError> {
        self.compile()?;
        Ok(())
    }

    fn compile(&self) -> Result<(Registry, Scheduler), BuildError> {
        if self.concurrency == 0 {
            return Err(BuildError::Setting("`concurrency` must be at least 1"));
        }
        let mut scheduler = Scheduler::new(Settings {
            budget: self.budget,
            concurrency: self.concurrency,
            memory: self.memory,
            outage_timeout: self.outage_timeout,
            mode: self.mode,
        });
        let judges = self.scorer.as_ref().map(|scorer| scorer.needs());
        let registry = Registry::compile(&self.lineup, &self.variants, judges.as_ref(), &mut scheduler)?;
        if let (Some(_), Some(model)) = (self.budget, &registry.unpriced_model) {
            return Err(BuildError::Unpriced(model.clone()));
        }
        Ok((registry, scheduler))
    }

    /// Makes the same [checks](Self::check), and starts the actors on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If anything is not valid, or the store cannot be read.
    pub async fn start(self) -> Result<Runtime, BuildError> {
        let (registry, mut scheduler) = self.compile()?;
        let cost_of_outcome = cost_of_outcome(self.agents().flat_map(Agent::models));
        if let Some(log) = &self.batch_log {
            log.lower_unclaimed(&cost_of_outcome).await?;
        }
        let mut has_earlier_work = false;
        match (&self.store, &self.approver, &registry.asking_tool) {
            (Some(store), ..) => {
                scheduler.set_spent(store.spent().await?, store.in_doubt().await?);
                for record in store.latest_records().await? {
                    has_earlier_work = true;
                    if let Event::Replied { model, reply, .. } = record.event
                        && let Some(usage) = reply.usage
                    {
                        scheduler.add_earlier_reply(&model, usage.output_tokens);
                    }
                }
            }
            (None, None, Some(tool)) => return Err(BuildError::NoWayToAsk(tool.clone())),
            (None, ..) => {}
        }
        let open_batches = self.open_batches(&mut scheduler).await?;
        let tree = ActorTree::start(&registry.worker_groups).await;
        let tree = tree.map_err(|_| BuildError::Setting("the actors cannot be started"))?;

        let deadline = if self.cancels_batches { Some(Duration::ZERO) } else { self.deadline };
        let deadline = deadline.and_then(|after| Instant::now().checked_add(after));
        scheduler.set_deadline(deadline);
        let admission = Admission::start(scheduler);
        let batches = self
            .batch_log
            .map(|log| Batches::new(log, cost_of_outcome, Arc::clone(&admission), self.outage_timeout, deadline));
        if let (Some(batches), Some(open)) = (&batches, open_batches) {
            batches.resume(open);
        }
        let shared = Arc::new(Shared {
            registry,
            reuse: Reuse::new(self.cache, self.verdicts, self.store.clone(), self.stored_variants),
            admission,
            batches,
            deadline,
            cancels_batches: self.cancels_batches,
            agents: tree.agents.clone(),
            store: self.store,
            scorer: self.scorer,
            scratch_dir: self.scratch_dir.map(Arc::from),
            approvals: Approvals::new(self.approver),
            sessions: Default::default(),
            observers: self.observers,
            observes_text: self.observes_text,
            capture_content: self.capture_content,
            warned: Default::default(),
            tokio: tokio::runtime::Handle::current(),
            lifecycles: Default::default(),
            open_tasks: 0.into(),
            known_tasks: usize::from(has_earlier_work || self.has_other_tasks).into(),
            parked_tasks: 0.into(),
            actor_count: Arc::clone(&tree.actor_count),
        });
        Ok(Runtime::new(shared, tree, self.grace))
    }

    /// The batches of earlier runs, each with its model. `None` if nothing of theirs is awaited.
    async fn open_batches(&self, scheduler: &mut Scheduler) -> Result<Option<Vec<(StoredBatch, Model)>>, BuildError> {
        let Some(log) = &self.batch_log else {
            if self.agents().any(|agent| agent.tier == Tier::Batch) {
                return Err(BuildError::NoBatchStore);
            }
            return Ok(None);
        };
        let reserved = log.reserved().await?;
        scheduler.add_awaited(reserved);
        let mut open = Vec::new();
        for batch in log.open_batches().await? {
            let model = self.agents().flat_map(Agent::models).find(|model| model.name == batch.model);
            let model = model.ok_or_else(|| BuildError::OpenBatch(batch.model.to_string()))?;
            open.push((batch, model.clone()));
        }
        Ok((reserved > Usd::ZERO || !open.is_empty()).then_some(open))
    }
}

crate::text::debug_only!(RuntimeBuilder, lineup, budget);
