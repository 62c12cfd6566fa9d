//! A job with everything that it needs found and checked, ready to start a runtime.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::agents::{self, DEFAULT_PROMPT};
use super::batch::CLUSTER_NOTE;
use super::error::{JobError, unknown};
use super::load::Job;
use super::models::Models;
use super::task_factory::{Prompter, TaskFactory, render_prompt};
use super::tools::Toolbox;
use super::{Tasks, lint};
use crate::agent::Agent;
use crate::model::Model;
use crate::runtime::{BuildError, Runtime, RuntimeBuilder};
use crate::sim::Simulator;
use crate::store::Archive;
use crate::store::SqliteStore;
use crate::template::Template;
use crate::tool::{McpServer, Tool};
use crate::usage::Usd;

/// A job whose keys, programs and servers have all been found. Keep it for as long as its runtime
/// runs, since it holds the simulated model.
pub struct PreparedJob {
    pub(super) job: Job,
    pub(crate) builder: RuntimeBuilder,
    pub(crate) task_factories: IndexMap<String, TaskFactory>,
    pub(super) entry: Option<String>,
    pub(crate) agents: Vec<Agent>,
    #[cfg(feature = "cli")]
    pub(crate) workflows: Vec<crate::workflow::Workflow>,
    #[cfg_attr(not(any(feature = "server", feature = "cluster")), expect(dead_code))]
    pub(crate) models: Vec<Model>,
    pub(super) tools: Vec<Tool>,
    warnings: Vec<String>,
    servers: Vec<McpServer>,
    _simulator: Option<Simulator>,
}

impl Job {
    /// Finds the keys and programs, starts the MCP servers and the simulated model if they are
    /// used, and checks everything. No model is asked.
    ///
    /// # Errors
    ///
    /// At the first thing that is wrong, with its line.
    pub async fn prepare(self) -> Result<PreparedJob, JobError> {
        let (entry, names) = self.choose_players()?;
        let (mut models, mut toolbox) = (Models::default(), Toolbox::new(&self)?);
        let (mut agents, mut workflows, mut task_factories) = (Vec::new(), Vec::new(), IndexMap::new());
        for &name in &names {
            let (fields, prompt): (_, Arc<Prompter>) = if let Some(table) = self.file.workflows.get(name) {
                let workflow = agents::workflow(&self, name, table, &mut toolbox).await?;
                let (fields, check) = (workflow.fields(), workflow.input_checker());
                workflows.push(workflow);
                (fields, Arc::new(move |input| check(input).map(|()| String::new())))
            } else {
                let table = &self.file.agents[name];
                agents.push(agents::agent(&self, name, table, &mut models, &mut toolbox).await?);
                let template = Template::new(table.prompt.as_deref().unwrap_or(DEFAULT_PROMPT));
                let template = template.map_err(|error| {
                    let hint = "a column such as `Order No.` is written {{ order_no }}";
                    self.error(&["agents", name, "prompt"], format!("the prompt is not valid: {error} ({hint})"))
                })?;
                (template.fields().map(str::to_owned).collect(), Arc::new(move |input| render_prompt(&template, input)))
            };
            let schema = self.file.agents.get(name).and_then(|table| table.output_schema.as_ref());
            let properties = schema.and_then(|schema| schema.get("properties")?.as_object());
            let answer_fields = properties.into_iter().flat_map(|all| all.keys().cloned()).collect();
            task_factories
                .insert(name.to_owned(), TaskFactory { name: name.to_owned(), fields, answer_fields, prompt });
        }
        if self.everything {
            toolbox.select(&["*".to_owned()], &[]).await?;
        }
        let mut builder = agents.iter().cloned().fold(Runtime::builder(), RuntimeBuilder::agent);
        for (agent, (model, [kind, table])) in &toolbox.summarizers {
            let model =
                models.get(&self, self.effective_model(model, false), &[kind, table, "summarize_model"]).await?;
            builder = builder.agent(Agent::summarizer(agent, model));
        }
        builder = workflows.iter().cloned().fold(builder, RuntimeBuilder::workflow);
        super::file::apply!(builder, self.file.job; concurrency, outage_timeout, grace);
        builder = self.file.job.budget_usd.into_iter().fold(builder, RuntimeBuilder::budget);
        builder.check().map_err(|error| self.build_error(error))?;

        let (tools, servers, mut warnings): (Vec<_>, _, _) =
            (toolbox.tools.into_values().collect(), toolbox.servers, toolbox.warnings);
        warnings.extend(lint::slips(&self, &agents, &tools));
        if self.everything {
            warnings.extend(lint::advice(&self, &agents, &tools));
        }
        let (entry, Models { used, simulator, .. }) = (entry.map(str::to_owned), models);
        Ok(PreparedJob {
            job: self,
            builder,
            task_factories,
            entry,
            agents,
            #[cfg(feature = "cli")]
            workflows,
            models: used,
            tools,
            warnings,
            servers,
            _simulator: simulator,
        })
    }

    /// The agent or workflow that gets each task, and all that are to be prepared.
    fn choose_players(&self) -> Result<(Option<&str>, IndexSet<&str>), JobError> {
        let file = &self.file;
        let all: IndexSet<&str> = file.agents.keys().chain(file.workflows.keys()).map(String::as_str).collect();
        if let Some(name) = file.workflows.keys().find(|&name| file.agents.contains_key(name)) {
            return Err(self.error(&["workflows", name], format!("`{name}` names both an agent and a workflow")));
        }
        if file.job.max_failure_rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
            return Err(
                self.error(&["job", "max_failure_rate"], "`max_failure_rate` is a share of the tasks, from 0 to 1")
            );
        }
        let entry = match (file.job.agent.as_deref(), all.len()) {
            (Some(name), _) if !all.contains(name) => {
                return Err(self.error(&["job", "agent"], unknown("agent", name, &all)));
            }
            (_, 0) => {
                return Err(JobError::file(&self.path, "it has no agent; add an [agents.NAME] table with a `model`"));
            }
            (None, 1) => all.first().copied(),
            (named, _) => named,
        };
        let mut chosen: IndexSet<&str> = entry.into_iter().collect();
        if self.everything || entry.is_none() {
            chosen.extend(&all);
        }
        let mut next = 0;
        while let Some(&name) = chosen.get_index(next) {
            next += 1;
            for (step, agent) in file
                .workflows
                .get(name)
                .iter()
                .flat_map(|table| &table.steps)
                .filter_map(|(step, table)| Some((step, table.agent.as_ref()?)))
            {
                self.known_agent(agent, &["workflows", name, "steps", step, "agent"])?;
                chosen.insert(agent);
            }
            for (key, agents) in file
                .agents
                .get(name)
                .iter()
                .flat_map(|table| [("subagents", &table.subagents), ("handoffs", &table.handoffs)])
            {
                for agent in agents {
                    self.known_agent(agent, &["agents", name, key])?;
                    chosen.insert(agent);
                }
            }
        }
        Ok((entry, chosen))
    }

    fn build_error(&self, error: BuildError) -> JobError {
        match &error {
            BuildError::Agent { name, .. } if self.file.workflows.contains_key(name) => {
                self.error_in(["workflows", name], &error)
            }
            BuildError::Agent { name, .. } => self.error_in(["agents", name], &error),
            BuildError::Tool { name, .. } => self.error_in(["tools", name], &error),
            BuildError::Unpriced(model) => JobError::new(format!(
                "a budget needs the price of {model}, which is not known; add it to the job file:\n\n\
                 [models.\"{model}\"]\nprice = {{ input = 1.0, output = 5.0 }}  # USD per million tokens"
            )),
            BuildError::NoWayToAsk(_) => {
                JobError::new(format!("{error}; use -o FILE or --store FILE, and decide with `regie approve`"))
            }
            _ => JobError::new(error),
        }
    }
}

impl PreparedJob {
    /// Changes the runtime's settings, to add an approver or an observer, say.
    #[must_use]
    pub fn configure(mut self, change: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder) -> Self {
        self.builder = change(self.builder);
        // A server and a cluster hold these by other means than the runtime's.
        let table = &mut self.job.file.job;
        (table.budget_usd, table.concurrency) = (self.builder.budget, NonZeroUsize::new(self.builder.concurrency));
        self
    }

    /// Keeps the journals in `store`, and the tasks' scratch folders beside it.
    ///
    /// # Errors
    ///
    /// If a cluster may hold records that the store lacks.
    pub fn with_store(self, store: SqliteStore) -> Result<Self, JobError> {
        if Archive::open(store.path())?.note::<String>(CLUSTER_NOTE)?.is_some() {
            let why = "its last run was on a cluster and did not end; go on with --cluster, or use --fresh";
            return Err(JobError::file(store.path(), why));
        }
        Ok(self.configure(|builder| builder.scratch_dir(store.scratch_dir()).store(store)))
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
    /// At the first row that is wrong, with its line.
    pub fn check_tasks(&self, tasks: Tasks) -> Result<u64, JobError> {
        super::batch::check_tasks(self.task_factory()?, tasks)
    }

    /// Stops the MCP servers of a job that will not be started.
    pub async fn close(self) {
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
        let choice = || {
            JobError::new(format!(
                "say which gets the tasks, with `agent` under [job] or with --agent: {}",
                crate::text::list(self.task_factories.keys())
            ))
        };
        self.entry.as_ref().map(|name| &self.task_factories[name]).ok_or_else(choice)
    }

    #[cfg(feature = "server")]
    pub(crate) fn users(&self) -> &IndexMap<String, super::UserTable> {
        &self.job.file.users
    }

    /// The job's name on a cluster.
    #[cfg(feature = "cluster")]
    pub(crate) fn name(&self) -> String {
        self.job
            .file
            .job
            .name
            .clone()
            .unwrap_or_else(|| self.job.path.file_stem().unwrap_or_default().to_string_lossy().into_owned())
    }

    /// For a job whose tasks run elsewhere.
    #[cfg(feature = "cluster")]
    pub(crate) fn take_observers(&mut self) -> Vec<Box<dyn crate::Observer>> {
        std::mem::take(&mut self.builder.observers)
    }

    pub(crate) fn budget(&self) -> Option<Usd> {
        self.job.file.job.budget_usd
    }

    #[cfg(any(feature = "server", feature = "cluster"))]
    pub(crate) fn concurrency(&self) -> usize {
        self.job.file.job.concurrency.map_or(RuntimeBuilder::DEFAULT_CONCURRENCY, Into::into)
    }

    pub(crate) fn is_unpriced(&self) -> bool {
        self.agents.iter().any(|agent| agent.model.price.is_none())
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_simulated(&self) -> bool {
        self.models.iter().any(|model| super::models::is_simulated(&model.name))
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
