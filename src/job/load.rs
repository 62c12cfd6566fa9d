//! Reads a job file, and finds the line that an error belongs to.

use std::fmt::Display;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use toml::de::{DeTable, DeValue};

use super::error::{JobError, SourceSpan, unknown};
use super::file::{JobFile, Time};
use crate::model::Tier;
use crate::usage::Usd;

/// A job file that has been read, with whatever a command line sets over it.
#[derive(Debug)]
#[must_use]
pub struct Job {
    pub(super) file: JobFile,
    pub(super) path: Arc<Path>,
    /// Paths are relative to it, and commands run in it.
    pub(super) folder: PathBuf,
    pub(super) model_override: Option<String>,
    /// The models that single agents get instead, by agent.
    pub(super) agent_overrides: IndexMap<String, String>,
    /// The agents that only scores use. It is filled when the job is prepared.
    pub(super) judges: IndexSet<String>,
    pub(super) prepares_everything: bool,
    pub(super) runs_tools: bool,
    text: Arc<str>,
}

impl Job {
    /// Reads the file. It looks at nothing else yet: no key, program or server.
    ///
    /// # Errors
    ///
    /// If it cannot be read, is not TOML, or has an unknown key or a value of the wrong type.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, JobError> {
        let path: Arc<Path> = path.as_ref().into();
        let unreadable = |error| JobError::file(&path, error);
        let text: Arc<str> = read_text(&path).map_err(unreadable)?.into();
        let folder = std::path::absolute(&path).map_err(unreadable)?.parent().map(Path::to_owned).unwrap_or_default();
        match toml::from_str(&text) {
            Ok(file) => Ok(Self {
                file,
                path,
                folder,
                model_override: None,
                agent_overrides: IndexMap::new(),
                judges: IndexSet::new(),
                prepares_everything: false,
                runs_tools: false,
                text,
            }),
            Err(error) => {
                let mut message = reword(error.message());
                if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
                    message.push_str("; it is read as the job file, which is TOML and is named before the tasks");
                }
                Err(JobError {
                    message,
                    span: Some(SourceSpan { path, text, range: error.span().unwrap_or_default() }),
                })
            }
        }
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
        self.model_override = Some(name.into());
        self
    }

    /// Has one agent use this model, whatever [`model`](Self::model) says.
    pub fn model_of(mut self, agent: impl Into<String>, model: impl Into<String>) -> Self {
        self.agent_overrides.insert(agent.into(), model.into());
        self
    }

    /// Has a rehearsal run the tools that have side effects. By default, once [`model`](Self::model) or
    /// [`model_of`](Self::model_of) has put an agent on a simulated model, their calls get a stand-in result.
    pub fn run_tools(mut self, run: bool) -> Self {
        self.runs_tools = run;
        self
    }

    /// Sets the number of live tasks.
    pub fn concurrency(mut self, tasks: NonZeroUsize) -> Self {
        self.file.job.concurrency = Some(tasks);
        self
    }

    /// Sets the job's budget, over all its runs.
    pub fn budget(mut self, cap: Usd) -> Self {
        self.file.job.override_budget(cap);
        self
    }

    /// Sets every agent's `tier`.
    pub fn tier(mut self, tier: Tier) -> Self {
        for agent in self.file.agents.values_mut() {
            agent.tier = Some(tier);
        }
        self
    }

    /// Sets `deadline`.
    pub fn deadline(mut self, after: Duration) -> Self {
        self.file.job.deadline = Some(Time(after));
        self
    }

    /// Prepares every agent, workflow and tool, and not only those that the job's agent can reach.
    pub fn everything(mut self) -> Self {
        self.prepares_everything = true;
        self
    }

    /// An error at the deepest of these nested keys that the file has.
    pub(super) fn error(&self, keys: &[&str], message: impl Display) -> JobError {
        let span = self.find_key(keys).map(|range| SourceSpan {
            path: Arc::clone(&self.path),
            text: Arc::clone(&self.text),
            range,
        });
        JobError { message: message.to_string(), span }
    }

    /// An error at the first key of `table` that the message quotes, or else at the table itself.
    pub(super) fn error_in(&self, table: [&str; 2], message: impl Display) -> JobError {
        let message = message.to_string();
        let table_range = self.find_key(&table);
        for key in quoted_words(&message) {
            let keys = [table[0], table[1], key];
            if self.find_key(&keys) != table_range {
                return self.error(&keys, &message);
            }
        }
        self.error(&table, &message)
    }

    /// Where in the text the deepest of these nested keys is written.
    fn find_key(&self, keys: &[&str]) -> Option<Range<usize>> {
        let root = DeTable::parse(&self.text).ok()?;
        let mut table = root.get_ref();
        let mut range = None;
        for &wanted in keys {
            let Some((key, value)) = table.iter().find(|(key, _)| key.get_ref() == wanted) else { break };
            range = Some(key.span());
            let DeValue::Table(inner) = value.get_ref() else { break };
            table = inner;
        }
        range
    }
}

/// Reads the job file, or a file that goes with it, with LF for whichever line ending it was saved with.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let text = crate::text::decode(&std::fs::read(path)?).map_err(io::Error::other)?;
    let line_ending = if text.contains('\n') { "\r\n" } else { "\r" };
    Ok(text.replace(line_ending, "\n"))
}

/// The parts of a message that stand between backticks.
fn quoted_words(message: &str) -> impl Iterator<Item = &str> {
    message.split('`').skip(1).step_by(2)
}

/// Rewrites serde's message, which lists every valid key and names Rust's types.
fn reword(message: &str) -> String {
    let mut quoted = quoted_words(message);
    match quoted.next() {
        Some(name) if message.starts_with("unknown field") => unknown("key", name, quoted),
        Some(name) if message.starts_with("unknown variant") => unknown("value", name, quoted),
        Some(name) if message.starts_with("missing field") => format!("the key `{name}` is missing"),
        _ => message
            .replace("expected a nonzero usize", "expected a whole number above zero")
            .replace("expected a nonzero u64", "expected a whole number above zero")
            .replace("expected u32", "expected a whole number")
            .replace("expected u64", "expected a whole number")
            .replace("expected f64", "expected a number"),
    }
}
