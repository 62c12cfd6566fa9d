//! From a job file to a prepared job: chooses what is needed, sets it up and checks it.

use std::sync::Arc;

use indexmap::IndexMap;

use super::tools::{Rehearsal, ToolSetup};
use super::{ModelSetup, PreparedJob, agents, lint, scores};
use crate::agent::{Agent, answer_shape};
use crate::job::spec::file::apply;
use crate::job::spec::{Job, JobSpec};
use crate::job::{JobError, Result};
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
    pub async fn prepare(self) -> Result<PreparedJob> {
        self.resolve()?.prepare().await
    }
}

impl JobSpec {
    async fn prepare(self) -> Result<PreparedJob> {
        let entry = self.entry.as_deref();
        let mut tool_setup = ToolSetup::new(&self)?;
        let mut model_setup = ModelSetup::new(Arc::clone(&tool_setup.secrets));
        let mut agents = Vec::new();
        let mut workflows = Vec::new();
        let mut task_factories = IndexMap::new();
        for name in &self.workers {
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
        for name in self.judges.iter().filter(|&name| !self.workers.contains(name)) {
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
        if self.overrides.prepares_everything {
            tool_setup.select(&["*".to_owned()], &[]).await?;
        }
        let summarizers = agents::summarizers(&self, &mut model_setup, &tool_setup).await?;
        let mut builder = self.runtime_builder(&team, &summarizers, &workflows);
        // Only a run over rows is scored, but every use of the job is checked with its scores.
        builder.scorer = scores.clone().map(|scores| scores as _);
        builder.check().map_err(|error| self.build_error(error))?;
        builder.scorer = None;

        let tools: Vec<Tool> = tool_setup.tools.into_values().collect();
        let mut warnings = tool_setup.warnings;
        warnings.extend(tool_setup.rehearsal.as_ref().and_then(Rehearsal::notice));
        warnings.extend(lint::likely_mistakes(&self, &team, &tools));
        warnings.extend(lint::price_warnings(&self, &model_setup.models));
        warnings.extend(model_setup.warnings);
        warnings.extend(team.iter().flat_map(lint::refused_settings));
        if self.overrides.prepares_everything {
            warnings.extend(lint::tool_advice(&self, &team, &tools));
        }
        Ok(PreparedJob {
            builder,
            task_factories,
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
            spec: self,
        })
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
        if let Some(cap) = self.budget() {
            builder = builder.budget(cap);
        }
        builder
    }

    /// Puts the runtime's error at its line, or says how to fix it in a job file.
    pub(crate) fn build_error(&self, error: BuildError) -> JobError {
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
            BuildError::NoBatchStore => JobError::new(format!("{error}; use -o FILE or --store FILE")),
            _ => JobError::new(error),
        }
    }
}
