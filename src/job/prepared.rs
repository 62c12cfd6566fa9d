//! A job with everything that it needs found and checked, ready to start a runtime.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::batch::CLUSTER_NOTE;
use super::error::JobError;
use super::file::UserTable;
use super::load::Job;
use super::model_kinds::{ModelKinds, StoreUse};
use super::quote::TaskSizes;
use super::scores::Scores;
use super::task_factory::TaskFactory;
use super::tasks::Tasks;
use super::tools::Rehearsal;
use crate::agent::{Agent, CompiledAgent};
use crate::media::{AttachRoot, Attachment, AttachmentError, resolve};
use crate::model::Model;
use crate::runtime::{Runtime, RuntimeBuilder};
use crate::sim::Simulator;
use crate::store::{Archive, SqliteStore};
use crate::tool::{McpServer, Tool};
use crate::usage::Usd;
use crate::workflow::Workflow;

/// A job whose keys, programs and servers have all been found. Keep it for as long as its runtime
/// runs, since it holds the simulated model.
pub struct PreparedJob {
    pub(super) job: Job,
    pub(crate) builder: RuntimeBuilder,
    pub(crate) task_factories: IndexMap<String, TaskFactory>,
    /// The agent or workflow that gets each task, unless the job leaves the choice open.
    pub(super) entry: Option<String>,
    pub(crate) agents: Vec<Agent>,
    /// The agents that only scores use. They are no part of the job's fingerprints.
    pub(super) judges: Vec<Agent>,
    pub(super) scores: Option<Arc<Scores>>,
    pub(crate) workflows: Vec<Workflow>,
    pub(crate) models: Vec<Model>,
    pub(super) tools: Vec<Tool>,
    pub(super) warnings: Vec<String>,
    pub(crate) rehearsal: Option<Rehearsal>,
    pub(super) servers: Vec<McpServer>,
    pub(super) _simulator: Option<Simulator>,
}

impl PreparedJob {
    /// Changes the runtime's settings, to add an approver or an observer, say.
    #[must_use]
    pub fn configure(mut self, change: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder) -> Self {
        self.builder = change(self.builder);
        // Copied back for `budget` and `concurrency`, which are still asked once the builder is used up.
        self.job.file.job.budget_usd = self.builder.budget;
        self.job.file.job.concurrency = NonZeroUsize::new(self.builder.concurrency);
        self
    }

    /// Keeps the journals in `store`, and the tasks' scratch folders beside it.
    ///
    /// # Errors
    ///
    /// If the job would mix simulated and real work in the store, or a cluster may hold records that the store lacks.
    pub fn with_store(self, store: SqliteStore) -> Result<Self, JobError> {
        let archive = Archive::open(store.path())?;
        let kinds = ModelKinds::of(&self);
        let stale_simulated = kinds.check_fit(&archive, StoreUse::Tasks)?;
        let job = self.with_checked_store(store)?;
        kinds.record(&archive, &stale_simulated)?;
        if !stale_simulated.is_empty() {
            let warning = format!(
                "the store also holds simulated tasks ({}); they can be read, but are not resumed and are left out of \
                 their sessions",
                stale_simulated.len()
            );
            job.builder.observers.iter().for_each(|observer| observer.on_warning(&warning));
        }
        Ok(job)
    }

    /// The same for a run over rows, which checks the kinds of its models before it touches a file.
    pub(super) fn with_checked_store(mut self, store: SqliteStore) -> Result<Self, JobError> {
        if Archive::open(store.path())?.note::<String>(CLUSTER_NOTE)?.is_some() {
            let why = "its last run was on a cluster and did not end; go on with --cluster, or use --fresh";
            return Err(JobError::file(store.path(), why));
        }
        self.declare_agents(store.path())?;
        self.keep_lowered_budget(store.path())?;
        Ok(self.configure(|builder| builder.scratch_dir(store.scratch_dir()).store(store)))
    }

    /// Has the store keep each agent's system prompt and tools, without which its transcripts would not be whole.
    pub(crate) fn declare_agents(&self, store: &Path) -> Result<(), JobError> {
        let archive = Archive::open(store)?;
        let team = self.team();
        for agent in &team {
            let compiled = CompiledAgent::compile(agent, &team).map_err(JobError::new)?;
            archive.declare(agent.name(), &compiled.declaration())?;
        }
        Ok(())
    }

    /// Has the runtime score each task that ends.
    pub(crate) fn with_scores(mut self) -> Self {
        self.builder.scorer = self.scores.clone().map(|scores| scores as _);
        self
    }

    pub(crate) fn scores(&self) -> Option<&Scores> {
        self.scores.as_deref()
    }

    /// The agents and the judges.
    pub(crate) fn team(&self) -> Vec<Agent> {
        [self.agents.as_slice(), &self.judges].concat()
    }

    /// Starts the job's runtime, for tasks of your own. A job starts only one.
    ///
    /// # Errors
    ///
    /// If its store cannot be read, or a tool needs approval and there is no way to ask.
    pub async fn start(&mut self) -> Result<Runtime, JobError> {
        std::mem::take(&mut self.builder).start().await.map_err(|error| self.job.build_error(error))
    }

    /// Checks a task file as a run would, and counts its tasks.
    ///
    /// # Errors
    ///
    /// If any row is wrong. It names the first few, with their lines.
    pub fn check_tasks(&self, tasks: Tasks) -> Result<u64, JobError> {
        Ok(self.measure_tasks(tasks)?.tasks)
    }

    pub(crate) fn measure_tasks(&self, tasks: Tasks) -> Result<TaskSizes, JobError> {
        super::batch::check_tasks(self.task_factory()?, self.fit(tasks))
    }

    /// The tasks as this job reads them.
    pub(super) fn fit(&self, mut tasks: Tasks) -> Tasks {
        if self.tools.is_empty() && !self.task_factories.values().any(TaskFactory::opens_files) {
            tasks.warn_if_files();
        }
        tasks.or_id_field(self.job.file.job.id_field.as_deref())
    }

    /// Stops the MCP servers and Python workers of a job that will not be started.
    pub async fn close(self) {
        futures::future::join_all(self.tools.iter().map(|tool| tool.handler.close())).await;
        futures::future::join_all(self.servers.iter().map(McpServer::close)).await;
    }

    /// The tools that were set up.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// What is allowed but unwise. After [`Job::everything`], that includes what makes models misuse tools.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn task_factory(&self) -> Result<&TaskFactory, JobError> {
        match &self.entry {
            Some(name) => Ok(&self.task_factories[name]),
            None => Err(JobError::new(format!(
                "say which gets the tasks, with `agent` under [job] or with --agent: {}",
                crate::text::list(self.task_factories.keys())
            ))),
        }
    }

    /// The attachment that a server's caller means by a path or a data URL. It blocks.
    pub(crate) fn attachment(&self, reference: &str) -> Result<Attachment, AttachmentError> {
        resolve(reference, &[], self.job.attach_root().map(AttachRoot::at).as_ref())
    }

    pub(crate) fn users(&self) -> &IndexMap<String, UserTable> {
        &self.job.file.users
    }

    /// The `name` under `[job]`, or else the file's name without its extension.
    pub(crate) fn name(&self) -> String {
        match &self.job.file.job.name {
            Some(name) => name.clone(),
            None => self.job.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }

    /// Hands over the observers, for a caller that runs the tasks without this job's runtime.
    pub(crate) fn take_observers(&mut self) -> Vec<Box<dyn crate::Observer>> {
        std::mem::take(&mut self.builder.observers)
    }

    pub(crate) fn budget(&self) -> Option<Usd> {
        self.job.file.job.budget_usd
    }

    pub(crate) fn concurrency(&self) -> usize {
        self.job.file.job.concurrency.map_or(RuntimeBuilder::DEFAULT_CONCURRENCY, Into::into)
    }

    pub(crate) fn is_unpriced(&self) -> bool {
        self.agents.iter().chain(&self.judges).flat_map(Agent::members).any(|model| model.price.is_none())
    }

    /// Whether an agent attaches, or a model is known to take images.
    pub(crate) fn takes_media(&self) -> bool {
        self.task_factories.values().any(TaskFactory::attaches)
            || self.models.iter().any(|model| model.facts.max_image_tokens.is_some())
    }

    pub(crate) fn simulated_models(&self) -> usize {
        self.models.iter().filter(|model| super::models::is_simulated(&model.name)).count()
    }
}

impl fmt::Debug for PreparedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedJob")
            .field("path", &self.job.path)
            .field("agents", &self.agents)
            .finish_non_exhaustive()
    }
}
