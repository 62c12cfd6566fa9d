//! A job with everything that it needs found and checked, ready to start a runtime.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::tools::Rehearsal;
use super::{StoreUse, TaskFactory, Variant};
use crate::agent::{Agent, BASE, CompiledAgent, Role};
use crate::job::data::tasks::Tasks;
use crate::job::eval::Scores;
use crate::job::spec::{Job, JobSpec, UserTable, is_simulated};
use crate::job::{JobError, Result};
use crate::media::{AttachRoot, Attachment, AttachmentError, resolve};
use crate::model::Model;
use crate::runtime::{Runtime, RuntimeBuilder};
use crate::sim::Simulator;
use crate::store::{Archive, Cache, Identity, Part, SqliteStore, StatedBudget};
use crate::tool::{McpServer, Tool};
use crate::usage::Usd;
use crate::workflow::Workflow;

/// A job whose keys, programs and servers have all been found. Keep it for as long as its runtime
/// runs, since it holds the simulated model.
pub struct PreparedJob {
    pub(crate) spec: JobSpec,
    /// What it was prepared from. A cluster's worker prepares that again with the coordinator's variants.
    pub(crate) unresolved: Job,
    pub(crate) builder: RuntimeBuilder,
    pub(crate) task_factories: IndexMap<String, TaskFactory>,
    pub(crate) agents: Vec<Agent>,
    /// The agents that only scores use. They are no part of the job's identity.
    pub(crate) judges: Vec<Agent>,
    pub(crate) scores: Option<Arc<Scores>>,
    pub(crate) workflows: Vec<Workflow>,
    /// Those that a run over rows takes. Empty if none were asked for.
    pub(crate) chosen_variants: Vec<Arc<str>>,
    /// The same without `base`, whose parts are those above.
    pub(crate) variants: Vec<Variant>,
    pub(crate) models: Vec<Model>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) warnings: Vec<String>,
    pub(crate) rehearsal: Option<Rehearsal>,
    pub(crate) servers: Vec<McpServer>,
    pub(crate) _simulator: Option<Simulator>,
}

impl PreparedJob {
    /// Changes the runtime's settings, to add an approver or an observer, say.
    #[must_use]
    pub fn configure(mut self, change: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder) -> Self {
        self.builder = change(self.builder);
        self
    }

    /// Keeps the journals in `store`, and the tasks' scratch folders beside it.
    ///
    /// # Errors
    ///
    /// If the job would mix simulated and real work in the store, or a cluster may hold records that the store lacks.
    pub fn with_store(self, store: SqliteStore) -> Result<Self> {
        let archive = Archive::open(store.path())?;
        if archive.manifest()?.naming().has_variants {
            return Err(JobError::file(store.path(), "it holds the variants of a run over rows; name another store"));
        }
        let kinds = self.model_kinds();
        let stale_simulated = kinds.check_fit(&archive, StoreUse::Tasks)?;
        let job = self.with_checked_store(store)?;
        kinds.record(&archive, &stale_simulated)?;
        if !stale_simulated.is_empty() {
            let warning = format!(
                "the store also holds simulated tasks ({}); they can be read, but are not resumed and are left out of \
                 their sessions",
                stale_simulated.len()
            );
            job.warn(&warning);
        }
        Ok(job)
    }

    /// The same for a run over rows, which checks the kinds of its models before it touches a file.
    pub(crate) fn with_checked_store(mut self, store: SqliteStore) -> Result<Self> {
        if Archive::open(store.path())?.manifest()?.unfinished_cluster_run.is_some() {
            let why = "its last run was on a cluster and did not end; continue with --cluster, or use --fresh";
            return Err(JobError::file(store.path(), why));
        }
        self.declare_agents(store.path())?;
        self.keep_lowered_budget(store.path())?;
        Ok(self.configure(|builder| builder.scratch_dir(store.scratch_dir()).store(store)))
    }

    /// Takes up a budget that was lowered during an earlier run on `store`, unless the job has been given a new one.
    pub(crate) fn keep_lowered_budget(&mut self, store: &Path) -> Result<()> {
        let stated = match self.spec.overrides.budget {
            Some(_) => StatedBudget { in_file: self.spec.file.job.budget_usd, given: self.budget() },
            None => StatedBudget { in_file: self.budget(), given: None },
        };
        if let Some(lowered) = Archive::open(store)?.update_manifest(|manifest| manifest.budget.start_run(stated))? {
            self.builder.budget = Some(lowered);
            self.warn(&format!(
                "the budget is {lowered}, as it was set during an earlier run; to change it, use `regie set` or give \
                 --budget a new value"
            ));
        }
        Ok(())
    }

    fn warn(&self, warning: &str) {
        self.builder.observers.iter().for_each(|observer| observer.on_warning(warning));
    }

    /// Has the store keep each agent's system prompt and tools, without which its transcripts would not be whole.
    pub(crate) fn declare_agents(&self, store: &Path) -> Result<()> {
        let archive = Archive::open(store)?;
        let base = self.team();
        let variants = self.variants.iter().map(|variant| (variant.spec.variant.as_deref(), &variant.agents));
        for (variant, team) in [(None, &base)].into_iter().chain(variants) {
            for agent in team {
                let compiled = CompiledAgent::compile(agent, team).map_err(JobError::new)?;
                archive.declare(agent.name(), variant, &compiled.declaration())?;
            }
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
    /// If its store or its cache cannot be read, or a tool needs approval and there is no way to ask.
    pub async fn start(&mut self) -> Result<Runtime> {
        self.open_cache().await?;
        self.builder.take().start().await.map_err(|error| self.spec.build_error(error))
    }

    /// Opens the job's cache, if it has one that is not yet open.
    pub(crate) async fn open_cache(&mut self) -> Result<()> {
        if let Some(path) = self.spec.cache().filter(|_| self.builder.cache.is_none()) {
            let cache = crate::threads::blocking(|| Cache::open(path)).await.map_err(JobError::new)??;
            self.builder.cache = Some(Arc::new(cache));
        }
        // Duplicates share an answer, so their judges are often asked the same.
        if self.spec.file.job.dedupe && self.builder.cache.is_none() && !self.judges.is_empty() {
            self.builder.verdicts = Some(Arc::new(Cache::temporary()?));
        }
        Ok(())
    }

    /// `None` for `base`, which is the job itself.
    pub(crate) fn variant(&self, name: &str) -> Option<&Variant> {
        self.variants.iter().find(|variant| *variant.name() == *name)
    }

    /// The factory and the identity of each variant that a run over rows takes. Without any, those of the job.
    pub(crate) fn runs(&self) -> Result<Vec<(TaskFactory, Identity)>> {
        let run = |name: &str| {
            let (factory, identity) = match self.variant(name) {
                Some(variant) => (&variant.task_factory, self.identity_of(&variant.spec, &variant.agents)),
                None => (self.task_factory()?, self.identity()),
            };
            Ok((TaskFactory { job: Some(identity.digest()), ..factory.clone() }, identity))
        };
        if self.chosen_variants.is_empty() {
            return Ok(vec![run(BASE)?]);
        }
        self.chosen_variants.iter().map(|name| run(name)).collect()
    }

    /// The tasks as this job reads them.
    pub(crate) fn fit(&self, mut tasks: Tasks) -> Tasks {
        if self.tools.is_empty() && !self.task_factories.values().any(TaskFactory::opens_files) {
            tasks.warn_if_files();
        }
        tasks.or_id_field(self.spec.file.job.id_field.as_deref())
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

    /// What is allowed but unwise. After [`Job::everything`](crate::job::Job::everything), that includes what makes models misuse tools.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn task_factory(&self) -> Result<&TaskFactory> {
        match &self.spec.entry {
            Some(name) => Ok(&self.task_factories[name]),
            None => Err(JobError::new(format!(
                "say which gets the tasks, with `agent` under [job] or with --agent: {}",
                crate::text::list(self.task_factories.keys())
            ))),
        }
    }

    /// The attachment that a server's caller means by a path or a data URL. It blocks.
    pub(crate) fn attachment(&self, reference: &str) -> Result<Attachment, AttachmentError> {
        resolve(reference, &[], self.spec.attach_root().map(AttachRoot::at).as_ref())
    }

    pub(crate) fn users(&self) -> &IndexMap<String, UserTable> {
        &self.spec.file.users
    }

    pub(crate) fn budget(&self) -> Option<Usd> {
        self.builder.budget
    }

    pub(crate) fn concurrency(&self) -> usize {
        self.builder.concurrency
    }

    /// What has to be the same for a later run to continue this one.
    pub(crate) fn identity(&self) -> Identity {
        self.identity_of(&self.spec, &self.agents)
    }

    pub(super) fn identity_of(&self, spec: &JobSpec, agents: &[Agent]) -> Identity {
        let tools = self.tools.iter().filter(|tool| super::lint::is_used(spec, agents, &tool.spec.name));
        let mut identity = spec.identity(agents, tools);
        let runs_tools =
            self.rehearsal.as_ref().is_some_and(|rehearsal| rehearsal.runs_tools && !rehearsal.tools.is_empty());
        identity.add(Part::Job { key: "run_tools".to_owned() }, &runs_tools.into());
        identity
    }

    pub(super) fn used_tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| super::lint::is_used(&self.spec, &self.agents, &tool.spec.name))
    }

    pub(crate) fn is_unpriced(&self) -> bool {
        self.agents
            .iter()
            .chain(&self.judges)
            .chain(self.variants.iter().flat_map(|variant| &variant.agents))
            .flat_map(|agent| agent.models_as(Role::Member))
            .any(|model| model.price.is_none())
    }

    /// Whether an agent attaches, or a model is known to take images.
    pub(crate) fn takes_media(&self) -> bool {
        self.task_factories.values().any(TaskFactory::attaches)
            || self.models.iter().any(|model| model.facts.max_image_tokens.is_some())
    }

    /// The models of the variants that a run takes.
    pub(crate) fn models_in_use(&self) -> impl Iterator<Item = &Model> {
        let has_base = self.chosen_variants.is_empty() || self.chosen_variants.iter().any(|name| &**name == BASE);
        let in_variants =
            self.variants.iter().flat_map(|variant| &variant.agents).chain(&self.judges).flat_map(Agent::models);
        self.models.iter().filter(move |_| has_base).chain(in_variants.filter(move |_| !has_base))
    }

    pub(crate) fn simulated_models(&self) -> usize {
        self.models.iter().filter(|model| is_simulated(&model.name)).count()
    }
}

impl fmt::Debug for PreparedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedJob")
            .field("path", &self.spec.source.path)
            .field("agents", &self.agents)
            .finish_non_exhaustive()
    }
}
