//! From a job file to a prepared job: chooses what is needed, sets it up and checks it.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::error::{JobError, unknown};
use super::file::apply;
use super::load::Job;
use super::models::ModelSetup;
use super::prepared::PreparedJob;
use super::tools::{Rehearsal, ToolSetup};
use super::{agents, lint, scores};
use crate::agent::{Agent, answer_shape};
use crate::model::price_table;
use crate::runtime::{BuildError, Runtime, RuntimeBuilder};
use crate::template::Shape;
use crate::tool::Tool;
use crate::workflow::Workflow;

impl Job {
    /// Finds the keys and programs, starts the MCP servers and the simulated model if they are
    /// used, and checks everything. No model is asked.
    ///
    /// # Errors
    ///
    /// At the first thing that is wrong, with its line.
    pub async fn prepare(mut self) -> Result<PreparedJob, JobError> {
        self.check_settings()?;
        self.read_agent_files()?;
        self.judges = self.find_judges()?;
        if let Some(agent) = self.entry()?.map(str::to_owned) {
            self.offer_hosted_tools(&agent);
        }
        let entry = self.entry()?;
        let names = self.names_to_prepare(entry)?;

        let rehearsal = Rehearsal::of(&self, names.iter().copied().chain(self.judges.iter().map(String::as_str)));
        let mut tool_setup = ToolSetup::new(&self, rehearsal)?;
        let mut model_setup = ModelSetup::new(Arc::clone(&tool_setup.secrets));
        let mut agents = Vec::new();
        let mut workflows = Vec::new();
        let mut task_factories = IndexMap::new();
        for &name in &names {
            if let Some(table) = self.file.workflows.get(name) {
                let workflow = agents::workflow(&self, name, table, &mut tool_setup).await?;
                task_factories.insert(name.to_owned(), agents::workflow_task_factory(&self, name, &workflow)?);
                workflows.push(workflow);
            } else {
                let table = &self.file.agents[name];
                let agent = agents::agent(&self, name, table, &mut model_setup, &mut tool_setup).await?;
                task_factories.insert(name.to_owned(), agents::agent_task_factory(&self, &agent, table)?);
                agents.push(agent);
            }
        }
        let mut judges = Vec::new();
        for name in self.judges.iter().filter(|&name| !names.contains(name.as_str())) {
            judges.push(agents::agent(&self, name, &self.file.agents[name], &mut model_setup, &mut tool_setup).await?);
        }
        let team = [agents.as_slice(), &judges].concat();
        for (name, factory) in &mut task_factories {
            factory.answer_shape = match workflows.iter().find(|workflow| workflow.name() == name) {
                Some(workflow) => workflow.answer_shape(&team),
                None => answer_shape(name, &team),
            };
        }
        let answer_shape = entry.map_or(&Shape::Any, |entry| &task_factories[entry].answer_shape);
        let scores = scores::scores(&self, &team, answer_shape, &mut tool_setup).await?.map(Arc::new);
        if let (Some(scores), Some(factory)) = (&scores, entry.and_then(|entry| task_factories.get_mut(entry))) {
            factory.columns.extend(scores.columns.clone());
        }
        if self.prepares_everything {
            tool_setup.select(&["*".to_owned()], &[]).await?;
        }
        let summarizers = agents::summarizers(&self, &mut model_setup, &tool_setup).await?;
        let mut builder = self.runtime_builder(&team, &summarizers, &workflows);
        // Only a batch is scored, but every use of the job is checked with its scores.
        builder.scorer = scores.clone().map(|scores| scores as _);
        builder.check().map_err(|error| self.build_error(error))?;
        builder.scorer = None;

        let tools: Vec<Tool> = tool_setup.tools.into_values().collect();
        let mut warnings = tool_setup.warnings;
        warnings.extend(tool_setup.rehearsal.as_ref().and_then(Rehearsal::notice));
        warnings.extend(lint::likely_mistakes(&self, &team, &tools));
        warnings.extend(lint::price_warnings(&self, &model_setup.models));
        if self.prepares_everything {
            warnings.extend(lint::tool_advice(&self, &team, &tools));
        }
        Ok(PreparedJob {
            builder,
            task_factories,
            entry: entry.map(str::to_owned),
            agents,
            judges,
            scores,
            workflows,
            models: model_setup.models,
            tools,
            warnings,
            rehearsal: tool_setup.rehearsal,
            servers: tool_setup.servers,
            _simulator: model_setup.simulator,
            job: self,
        })
    }

    /// Checks what the types of the file's keys cannot.
    fn check_settings(&self) -> Result<(), JobError> {
        let file = &self.file;
        if let Some(name) = file.workflows.keys().find(|&name| file.agents.contains_key(name)) {
            return Err(self.error(&["workflows", name], format!("`{name}` names both an agent and a workflow")));
        }
        if let Some(agent) = self.agent_overrides.keys().find(|&agent| !file.agents.contains_key(agent)) {
            return Err(JobError::new(format!("--model names an {}", unknown("agent", agent, file.agents.keys()))));
        }
        if let Some(root) = self.attach_root().filter(|root| !root.is_dir()) {
            return Err(self.error(&["job", "attach_root"], format!("{} is not a folder", root.display())));
        }
        if file.job.max_failure_rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
            return Err(
                self.error(&["job", "max_failure_rate"], "`max_failure_rate` is a share of the tasks, from 0 to 1")
            );
        }
        Ok(())
    }

    /// The names of all agents and workflows.
    fn all_names(&self) -> IndexSet<&str> {
        self.file.agents.keys().chain(self.file.workflows.keys()).map(String::as_str).collect()
    }

    /// The agent or workflow that gets each task: the one that is named, or else the only one.
    pub(super) fn entry(&self) -> Result<Option<&str>, JobError> {
        let all = self.all_names();
        match self.file.job.agent.as_deref() {
            Some(name) if all.contains(name) => Ok(Some(name)),
            Some(name) => Err(self.error(&["job", "agent"], unknown("agent", name, &all))),
            None if all.is_empty() => {
                Err(JobError::file(&self.path, "it has no agent; add an [agents.NAME] table with a `model`"))
            }
            None => {
                let others: Vec<_> = all.into_iter().filter(|&name| !self.judges.contains(name)).collect();
                Ok(if let [only] = others[..] { Some(only) } else { None })
            }
        }
    }

    /// The agents that scores use, and that have no part in the tasks themselves.
    pub(super) fn find_judges(&self) -> Result<IndexSet<String>, JobError> {
        let mut named = Vec::new();
        for (name, score) in &self.file.scores {
            if let Some(agent) = &score.agent {
                self.agent_table(agent, &["scores", name, "agent"])?;
                named.push(agent.as_str());
            }
        }
        let judging = self.reached_from(named)?;
        let mut starts: Vec<&str> = match self.file.job.agent.as_deref() {
            Some(entry) => vec![entry],
            None => self.all_names().into_iter().filter(|name| !judging.contains(name)).collect(),
        };
        if starts.is_empty() {
            // An agent that judges its own answers.
            starts.extend(self.all_names());
        }
        let working = self.reached_from(starts)?;
        Ok(judging.difference(&working).map(|&name| name.to_owned()).collect())
    }

    /// The entry and every agent that it can reach. With no entry, all agents and workflows.
    pub(super) fn names_to_prepare<'a>(&'a self, entry: Option<&'a str>) -> Result<IndexSet<&'a str>, JobError> {
        let mut names = IndexSet::new();
        if let Some(name) = entry {
            names.insert(name);
        }
        if self.prepares_everything || entry.is_none() {
            names.extend(self.all_names().into_iter().filter(|&name| !self.judges.contains(name)));
        }
        self.reached_from(names)
    }

    /// These agents and workflows, and every agent that they can come to use.
    pub(super) fn reached_from<'a>(
        &'a self,
        starts: impl IntoIterator<Item = &'a str>,
    ) -> Result<IndexSet<&'a str>, JobError> {
        let mut names = IndexSet::from_iter(starts);
        // The set grows while it is walked.
        let mut next = 0;
        while let Some(&name) = names.get_index(next) {
            names.extend(self.agents_used_by(name)?);
            next += 1;
        }
        Ok(names)
    }

    /// The agents that a workflow names in its steps, or an agent as its sub-agents and handoffs.
    fn agents_used_by(&self, name: &str) -> Result<Vec<&str>, JobError> {
        let mut used = Vec::new();
        if let Some(workflow) = self.file.workflows.get(name) {
            for (step_name, step) in &workflow.steps {
                if let Some(agent) = &step.agent {
                    self.agent_table(agent, &["workflows", name, "steps", step_name, "agent"])?;
                    used.push(agent.as_str());
                }
            }
        }
        if let Some(table) = self.file.agents.get(name) {
            for (key, agents) in [("subagents", &table.subagents), ("handoffs", &table.handoffs)] {
                for agent in agents {
                    self.agent_table(agent, &["agents", name, key])?;
                    used.push(agent.as_str());
                }
            }
        }
        Ok(used)
    }

    /// A builder with the job's settings.
    fn runtime_builder(&self, agents: &[Agent], summarizers: &[Agent], workflows: &[Workflow]) -> RuntimeBuilder {
        let mut builder = Runtime::builder();
        for agent in agents.iter().chain(summarizers) {
            builder = builder.agent(agent.clone());
        }
        for workflow in workflows {
            builder = builder.workflow(workflow.clone());
        }
        apply!(builder, self.file.job; concurrency, outage_timeout, grace, deadline);
        if let Some(mebibytes) = self.file.job.live_memory_mib {
            builder = builder.live_memory(mebibytes.get().saturating_mul(1 << 20));
        }
        if let Some(cap) = self.file.job.budget_usd {
            builder = builder.budget(cap);
        }
        builder
    }

    /// Puts the runtime's error at its line, or says how to mend it in a job file.
    pub(super) fn build_error(&self, error: BuildError) -> JobError {
        match &error {
            BuildError::Agent { name, .. } if self.file.workflows.contains_key(name) => {
                self.error_in(["workflows", name], &error)
            }
            BuildError::Agent { name, .. } => self.error_in(["agents", name], &error),
            BuildError::Tool { name, .. } => self.error_in(["tools", name], &error),
            BuildError::Unpriced(model) => {
                let nearest = price_table::nearest_name(model).map(|name| format!(" (did you mean {name}?)"));
                JobError::new(format!(
                    "a budget needs the price of {model}, which is not known{}; add it to the job file:\n\n\
                     [models.\"{model}\"]\nprice = {{ input = 1.0, output = 5.0 }}  # USD per million tokens",
                    nearest.unwrap_or_default()
                ))
            }
            BuildError::NoWayToAsk(_) => {
                JobError::new(format!("{error}; use -o FILE or --store FILE, and decide with `regie approve`"))
            }
            _ => JobError::new(error),
        }
    }
}
