//! The text of a job file, and the line in it that an error belongs to.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::JobSpec;
use crate::job::error::{JobError, Result, SourceSpan, unknown};

#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) path: Arc<Path>,
    text: Arc<str>,
}

impl Source {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), text: read_text(path)?.into() })
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let mut message = reword(error.message());
            if !self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
                message.push_str("; it is read as the job file, which is TOML and is named before the tasks");
            }
            JobError { span: Some(self.span(error.span().unwrap_or_default())), ..JobError::new(message) }
        })
    }

    fn span(&self, range: Range<usize>) -> SourceSpan {
        SourceSpan { path: Arc::clone(&self.path), text: Arc::clone(&self.text), range }
    }
}

impl JobSpec {
    /// An error at these nested keys: where the variant sets them, or else where the job does.
    pub(crate) fn error(&self, keys: &[&str], message: impl Display) -> JobError {
        let own = self.variant.as_deref().filter(|_| !keys.is_empty()).map(|name| [&["variants", name], keys].concat());
        match own.filter(|own| self.source.find_key(own) != self.source.find_key(&own[..own.len() - 1])) {
            Some(own) => self.source.error(&own, message),
            None => self.source.error(keys, message),
        }
    }

    /// An error at the first key of `table` that the message quotes, or else at the table itself.
    pub(crate) fn error_in(&self, table: [&str; 2], message: impl Display) -> JobError {
        let message = message.to_string();
        let table_range = self.source.find_key(&table);
        for key in quoted_words(&message) {
            let keys = [table[0], table[1], key];
            if self.source.find_key(&keys) != table_range {
                return self.error(&keys, &message);
            }
        }
        self.error(&table, &message)
    }
}

impl Source {
    /// An error at the deepest of these nested keys that the file has.
    pub(super) fn error(&self, keys: &[&str], message: impl Display) -> JobError {
        JobError { span: self.find_key(keys).map(|range| self.span(range)), ..JobError::new(message) }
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
pub(super) fn reword(message: &str) -> String {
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
