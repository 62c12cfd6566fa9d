//! Resolves a job file and its overrides into a spec. Nothing else changes a spec.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::file::{AgentTable, ModelNames};
use super::{Job, JobSpec, is_simulated, read_text};
use crate::job::error::{JobError, Result, unknown};

impl Job {
    /// It reads the files that the job names, and starts nothing.
    pub(crate) fn resolve(self, variant: Option<Arc<str>>) -> Result<JobSpec> {
        let mut spec = self.with_roles(variant)?;
        spec.check_settings()?;
        if let Some(agent) = spec.entry.clone().filter(|agent| !spec.is_varied(agent, "tools")) {
            spec.offer_hosted_tools(&agent);
        }
        for position in 0..spec.file.agents.len() {
            let Some((name, table)) = spec.file.agents.get_index(position) else { break };
            spec.file.agents[position] = spec.with_overrides(name, spec.with_files(name, table.clone())?);
        }
        Ok(spec)
    }

    pub(super) fn with_roles(self, variant: Option<Arc<str>>) -> Result<JobSpec> {
        let Self { source, file, folder, overrides } = self;
        let mut spec = JobSpec {
            source,
            file,
            folder,
            overrides,
            entry: None,
            workers: IndexSet::new(),
            judges: IndexSet::new(),
            variant,
        };
        spec.judges = spec.find_judges()?;
        spec.entry = spec.find_entry()?.map(str::to_owned);
        spec.workers = spec.find_workers()?.into_iter().map(str::to_owned).collect();
        Ok(spec)
    }
}

impl JobSpec {
    /// Checks what the types of the file's keys cannot.
    fn check_settings(&self) -> Result<()> {
        let file = &self.file;
        if let Some(name) = file.workflows.keys().find(|&name| file.agents.contains_key(name)) {
            return Err(self.error(&["workflows", name], format!("`{name}` names both an agent and a workflow")));
        }
        if let Some(agent) = self.overrides.models.keys().find(|&agent| !file.agents.contains_key(agent)) {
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

    /// Puts what an agent's files hold into its keys, as if the job file said it.
    fn with_files(&self, name: &str, mut table: AgentTable) -> Result<AgentTable> {
        let read = |key: &str, is_also_given: bool, path: &Option<PathBuf>| {
            let invalid = |why: String| self.error(&["agents", name, &format!("{key}_file")], why);
            let read = |path: &Path| match is_also_given {
                true => Err(invalid(format!("give either `{key}` or `{key}_file`, not both"))),
                false => {
                    read_text(&self.folder.join(path)).map_err(|error| invalid(format!("{}: {error}", path.display())))
                }
            };
            path.as_deref().map(read).transpose()
        };
        table.prompt = read("prompt", table.prompt.is_some(), &table.prompt_file)?.or(table.prompt);
        let schema = read("output_schema", table.output_schema.is_some(), &table.output_schema_file)?;
        if let Some((schema, path)) = schema.zip(table.output_schema_file.as_ref()) {
            let invalid = |error| format!("{} is not a JSON object: {error}", path.display());
            let schema = serde_json::from_str(&schema).map_err(invalid);
            table.output_schema = Some(schema.map_err(|why| self.error(&["agents", name, "output_schema_file"], why))?);
        }
        // Only an agent in use needs its system prompt.
        if self.workers.contains(name) || self.judges.contains(name) {
            table.system = read("system", table.system.is_some(), &table.system_file)?.or(table.system);
        }
        table.system = table.system.filter(|system| !system.is_empty());
        Ok(table)
    }

    /// An override also replaces a model to fall back on or escalate to if either is simulated, so that a rehearsal
    /// reaches no real provider, and a real run gets no simulated answer.
    fn with_overrides(&self, name: &str, mut table: AgentTable) -> AgentTable {
        table.tier = self.overrides.tier.filter(|_| !self.is_varied(name, "tier")).or(table.tier);
        let Some(model) = self.override_for(name) else { return table };
        table.model = ModelNames::One(model.to_owned());
        for backup in table.fallback.iter_mut().chain(&mut table.escalate_to) {
            if is_simulated(model) || is_simulated(backup) {
                model.clone_into(backup);
            }
        }
        table
    }
}
