//! Reads a job file, and points at its lines.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::error::{JobError, SourceSpan, unknown};
use super::file::JobFile;
use crate::usage::Usd;

/// A job file that has been read, with whatever a command line sets over it.
#[derive(Debug)]
#[must_use]
pub struct Job {
    pub(super) file: JobFile,
    pub(super) path: Arc<Path>,
    /// Paths are relative to it, and commands run in it.
    pub(super) folder: PathBuf,
    pub(super) model: Option<String>,
    pub(super) everything: bool,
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
        let text: Arc<str> = std::fs::read_to_string(&path)
            .map_err(unreadable)?
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .into();
        let folder = std::path::absolute(&path).map_err(unreadable)?.parent().map(Path::to_owned).unwrap_or_default();
        match toml::from_str(&text) {
            Ok(file) => Ok(Self { file, path, folder, model: None, everything: false, text }),
            Err(error) => {
                let mut message = reworded(error.message());
                if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
                    message.push_str("; it is read as the job file, which is TOML and is named before the tasks");
                }
                Err(JobError {
                    message,
                    place: Some(SourceSpan { path, text, span: error.span().unwrap_or_default() }),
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
    /// replaces fallbacks and escalation, so that a rehearsal never reaches a real provider.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    /// Sets the number of live tasks.
    pub fn concurrency(mut self, tasks: NonZeroUsize) -> Self {
        self.file.job.concurrency = Some(tasks);
        self
    }

    /// Sets the job's budget, over all its runs.
    pub fn budget(mut self, cap: Usd) -> Self {
        self.file.job.budget_usd = Some(cap);
        self
    }

    /// Prepares every agent, workflow and tool, and not only those that the job's agent can reach.
    pub fn everything(mut self) -> Self {
        self.everything = true;
        self
    }

    /// An error at the deepest of these nested keys that the file has.
    pub(super) fn error(&self, keys: &[&str], message: impl Display) -> JobError {
        let root = DeTable::parse(&self.text).ok();
        let (mut table, mut span) = (root.as_ref().map(|root| root.get_ref()), None);
        for &wanted in keys {
            let Some((key, value)) = table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == wanted))
            else {
                break;
            };
            span = Some(key.span());
            table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
        }
        let place = span.map(|span| SourceSpan { path: Arc::clone(&self.path), text: Arc::clone(&self.text), span });
        JobError { message: message.to_string(), place }
    }

    /// An error in a table, at the first key that its message names.
    pub(super) fn error_in(&self, table: [&str; 2], message: impl Display) -> JobError {
        let message = message.to_string();
        let named = message.split('`').skip(1).step_by(2).map(|key| self.error(&[table[0], table[1], key], &message));
        let at_table = self.error(&table, &message);
        let start = |error: &JobError| error.place.as_ref().map(|place| place.span.start);
        named.into_iter().find(|error| start(error) != start(&at_table)).unwrap_or(at_table)
    }
}

/// serde lists every valid key. The nearest is of more use.
fn reworded(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(name) if message.starts_with("unknown field") => unknown("key", name, quoted),
        Some(name) if message.starts_with("unknown variant") => unknown("value", name, quoted),
        Some(name) if message.starts_with("missing field") => format!("the key `{name}` is missing"),
        _ => {
            let plain = [
                ("a nonzero usize", "a whole number above zero"),
                ("a nonzero u64", "a whole number above zero"),
                ("u32", "a whole number"),
                ("u64", "a whole number"),
                ("f64", "a number"),
            ];
            plain.iter().fold(message.to_owned(), |message, (rust, words)| {
                message.replace(&format!("expected {rust}"), &format!("expected {words}"))
            })
        }
    }
}
