//! A job file, and what is set over it before it is resolved.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;

use super::{JobFile, Source, Time, VariantChoice};
use crate::job::{JobError, Result};
use crate::model::Tier;
use crate::usage::Usd;

/// A job file that has been read, with whatever a command line sets over it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(super) source: Source,
    pub(super) file: JobFile,
    pub(super) folder: PathBuf,
    pub(in crate::job) overrides: Overrides,
}

/// What cannot be written into the file's keys at once, since its effect depends on the rest of the job.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    pub(super) model: Option<String>,
    /// By agent.
    pub(super) models: IndexMap<String, String>,
    pub(super) tier: Option<Tier>,
    /// The keys that a variant sets, each after its agent or workflow, which these overrides leave alone.
    pub(super) varied: BTreeSet<(String, String)>,
    pub(crate) variants: VariantChoice,
    pub(super) cache: Option<PathBuf>,
    pub(crate) budget: Option<Usd>,
    pub(crate) runs_tools: bool,
    pub(crate) prepares_everything: bool,
}

impl Job {
    /// Reads the file. It looks at nothing else yet: no key, program or server.
    ///
    /// # Errors
    ///
    /// If it cannot be read, is not TOML, or has an unknown key or a value of the wrong type.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |error| JobError::file(path, error);
        let source = Source::read(path).map_err(unreadable)?;
        let folder = std::path::absolute(path).map_err(unreadable)?.parent().map(Path::to_owned).unwrap_or_default();
        Ok(Self { file: source.parse()?, source, folder, overrides: Overrides::default() })
    }

    /// Gives each task to this agent or workflow.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.file.job.agent = Some(name.into());
        self
    }

    /// Has every agent and summary use this model, named as `provider/id`. A simulated one also
    /// replaces fallbacks, escalation and judges, so that a rehearsal never reaches a real provider.
    /// Nor does a rehearsal run tools that have side effects, without [`run_tools`](Self::run_tools).
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.overrides.model = Some(name.into());
        self
    }

    /// Has one agent use this model, whatever [`model`](Self::model) says.
    pub fn model_of(mut self, agent: impl Into<String>, model: impl Into<String>) -> Self {
        self.overrides.models.insert(agent.into(), model.into());
        self
    }

    /// Has a rehearsal run the tools that have side effects. By default, once [`model`](Self::model) or
    /// [`model_of`](Self::model_of) has put an agent on a simulated model, their calls get a stand-in result.
    pub fn run_tools(mut self, run: bool) -> Self {
        self.overrides.runs_tools = run;
        self
    }

    /// Sets the number of live tasks.
    pub fn concurrency(mut self, tasks: NonZeroUsize) -> Self {
        self.file.job.concurrency = Some(tasks);
        self
    }

    /// Sets the job's budget, over all its runs.
    pub fn budget(mut self, cap: Usd) -> Self {
        self.overrides.budget = Some(cap);
        self
    }

    /// Sets every agent's `tier`.
    pub fn tier(mut self, tier: Tier) -> Self {
        self.overrides.tier = Some(tier);
        self
    }

    /// Sets `cache`. The path starts at the current folder, and not at the job file's.
    pub fn cache(mut self, path: impl Into<PathBuf>) -> Self {
        self.overrides.cache = Some(path.into());
        self
    }

    /// Sets `dedupe`.
    pub fn dedupe(mut self, dedupe: bool) -> Self {
        self.file.job.dedupe = dedupe;
        self
    }

    /// Has a run over rows take these variants. `base` is the job as it is written, and `all` stands for each one.
    pub fn variants<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.overrides.variants.names.extend(names.into_iter().map(Into::into));
        self
    }

    /// Has a run over rows take a variant for each of these `values` of a `key`, such as `agents.clerk.temperature` and
    /// `0,1`. Each is TOML, or else text without a comma. Several keys give the whole grid.
    pub fn vary(mut self, key: impl Into<String>, values: impl Into<String>) -> Self {
        self.overrides.variants.grid.push((key.into(), values.into()));
        self
    }

    /// Sets `deadline`.
    pub fn deadline(mut self, after: Duration) -> Self {
        self.file.job.deadline = Some(Time(after));
        self
    }

    /// Prepares every agent, workflow and tool, and not only those that the job's agent can reach.
    pub fn everything(mut self) -> Self {
        self.overrides.prepares_everything = true;
        self
    }
}
