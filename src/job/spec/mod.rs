//! The job spec: a job file and its overrides, resolved once and only read afterwards.

pub(crate) mod file;
mod host;
mod identity;
pub(crate) mod load;
mod resolve;
mod roles;
mod source;
mod variants;

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexSet;

pub(super) use self::file::{AgentTable, Builtin, HttpTable, Overflow, SandboxTable, ScoreTable, ToolTable, UserTable};
use self::file::{JobFile, Time};
pub(crate) use self::host::Overlay;
pub(super) use self::load::Job;
use self::load::Overrides;
use self::source::Source;
pub(crate) use self::source::read_text;
pub(crate) use self::variants::VariantChoice;
use crate::model::Model;
use crate::usage::Usd;

/// The provider whose models are simulated.
pub(crate) const SIM: &str = "sim";
pub(crate) const DEFAULT_PROMPT: &str = "{{ prompt }}";

#[derive(Debug)]
pub(crate) struct JobSpec {
    pub(crate) source: Source,
    /// With each agent's files read into its keys, and its models overridden.
    pub(crate) file: JobFile,
    /// Paths are relative to it, and commands run in it.
    pub(crate) folder: PathBuf,
    pub(crate) overrides: Overrides,
    /// The agent or workflow that gets each task, unless the job leaves the choice open.
    pub(crate) entry: Option<String>,
    /// The agents and workflows that have a part in the tasks.
    pub(crate) workers: IndexSet<String>,
    /// The agents that only scores use.
    pub(crate) judges: IndexSet<String>,
    /// `None` for the job as it is written.
    pub(crate) variant: Option<Arc<str>>,
}

impl JobSpec {
    /// The `name` under `[job]`, or else the file's name without its extension.
    pub(crate) fn name(&self) -> String {
        let of_file = || self.source.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        self.file.job.name.clone().unwrap_or_else(of_file)
    }

    pub(crate) fn budget(&self) -> Option<Usd> {
        self.overrides.budget.or(self.file.job.budget_usd)
    }

    pub(crate) fn cache(&self) -> Option<PathBuf> {
        self.overrides.cache.clone().or_else(|| self.file.job.cache.as_ref().map(|path| self.folder.join(path)))
    }

    fn is_varied(&self, agent: &str, key: &str) -> bool {
        self.overrides.varied.contains(&(agent.to_owned(), key.to_owned()))
    }

    pub(crate) fn attach_root(&self) -> Option<PathBuf> {
        self.file.job.attach_root.as_ref().map(|root| self.folder.join(root))
    }

    /// The model that takes the place of the one in the file. A judge keeps its own when other models are
    /// tried, so that their scores can be compared. So does a variant, except in a rehearsal.
    pub(crate) fn override_for(&self, agent: &str) -> Option<&str> {
        let for_all = self.overrides.model.as_ref().filter(|model| is_simulated(model) || !self.judges.contains(agent));
        let model = self.overrides.models.get(agent).or(for_all).map(String::as_str);
        model.filter(|model| is_simulated(model) || !self.is_varied(agent, "model"))
    }

    /// Whether an override has put an agent on a simulated model.
    pub(crate) fn is_rehearsal(&self) -> bool {
        let mut agents =
            self.workers.iter().chain(&self.judges).filter(|&name| self.file.agents.contains_key(name)).peekable();
        match agents.peek() {
            // A workflow may have nothing but tool steps.
            None => self.overrides.model.as_deref().is_some_and(is_simulated),
            Some(_) => agents.filter_map(|agent| self.override_for(agent)).any(is_simulated),
        }
    }

    pub(crate) fn is_hidden_tool(&self, name: &str) -> bool {
        self.file.tools.get(name).and_then(|table| table.hosted.as_ref()).is_some_and(|hosted| !hosted.is_offered)
    }
}

/// In a pattern, `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest_of_pattern)) = pattern.split_once('*') else { return pattern == name };
    let Some(rest_of_name) = name.strip_prefix(prefix) else { return false };
    let mut suffixes = (0..=rest_of_name.len()).filter_map(|start| rest_of_name.get(start..));
    suffixes.any(|suffix| matches(rest_of_pattern, suffix))
}

pub(crate) fn is_simulated(model: &str) -> bool {
    Model::split(model).is_ok_and(|(provider, _)| provider == SIM)
}
