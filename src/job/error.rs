//! What is wrong with a job, and where.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::store::StoreError;

/// A job file, task file, output or store that cannot be used. Nothing has been sent to a model.
#[derive(Debug)]
pub struct JobError {
    pub(crate) message: String,
    pub(crate) span: Option<SourceSpan>,
    pub(crate) ways: Vec<WayForward>,
}

/// Something that the user may want, and the options to add for it.
#[derive(Debug)]
pub(crate) struct WayForward {
    pub(crate) aim: &'static str,
    pub(crate) options: Vec<String>,
}

pub(crate) type Result<T, E = JobError> = std::result::Result<T, E>;

/// A range of bytes in a job file, with the file's whole text.
#[derive(Debug)]
pub(crate) struct SourceSpan {
    pub(crate) path: Arc<Path>,
    pub(crate) text: Arc<str>,
    pub(crate) range: Range<usize>,
}

impl SourceSpan {
    fn place(&self) -> String {
        let line = self.text.bytes().take(self.range.start).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}: ", self.path.display())
    }
}

impl JobError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), span: None, ways: Vec::new() }
    }

    /// Says which variant is meant, unless it is the job as it is written.
    pub(crate) fn in_variant(self, variant: Option<&Arc<str>>) -> Self {
        let Some(name) = variant else { return self };
        Self { message: format!("variant `{name}`: {}", self.message), ..self }
    }

    /// The place and the message, and then each way forward, which starts with the `command` if that is known.
    pub(crate) fn with_ways_after(&self, command: &[String]) -> String {
        let mut text = self.span.as_ref().map(SourceSpan::place).unwrap_or_default() + &self.message;
        let (start, files) = command.split_at(command.iter().take_while(|&word| word != "--").count());
        for WayForward { aim, options } in &self.ways {
            let words = start.iter().chain(options).chain(files).map(String::as_str);
            let words = shlex::try_join(words).unwrap_or_default();
            text += &format!("\n  To {aim}{}{words}", if command.is_empty() { ", add " } else { ":\n    " });
        }
        text
    }

    pub(crate) fn file(path: &Path, why: impl fmt::Display) -> Self {
        Self::new(format!("{}: {why}", path.display()))
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_ways_after(&[]))
    }
}

impl std::error::Error for JobError {}

impl From<StoreError> for JobError {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}

/// Says that `name` is not a known `what`. It suggests a similar name, or else lists the known ones.
pub(super) fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let similarity = |other: &&S| (strsim::jaro_winkler(name, other.as_ref()) * 1000.0) as u32;
    match known.iter().max_by_key(similarity) {
        Some(nearest) if similarity(&nearest) >= 800 => {
            format!("unknown {what} `{name}`; did you mean `{}`?", nearest.as_ref())
        }
        _ => format!("unknown {what} `{name}`; the known ones are: {}", crate::text::list(&known)),
    }
}
