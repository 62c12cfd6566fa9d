//! Results as JSON Lines or CSV.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::Value;

use super::JobError;

/// The columns after the input's, each with its place in a result.
const COLUMNS: &[(&str, &str)] = &[
    ("id", "/id"),
    ("status", "/status"),
    ("output", "/output"),
    ("error_kind", "/error/kind"),
    ("error_message", "/error/message"),
    ("model", "/model"),
    ("turns", "/turns"),
    ("tool_calls", "/tool_calls"),
    ("input_tokens", "/usage/input_tokens"),
    ("output_tokens", "/usage/output_tokens"),
    ("cache_read_tokens", "/usage/cache_read_tokens"),
    ("cache_write_tokens", "/usage/cache_write_tokens"),
    ("cost_usd", "/cost_usd"),
    ("cost_estimated", "/cost_estimated"),
    ("duration_ms", "/duration_ms"),
    ("trace_id", "/trace_id"),
];

/// Where a batch's results go.
#[must_use]
pub struct Output(pub(super) Target);

pub(super) enum Target {
    File(PathBuf),
    Stream(Box<dyn Write + Send>, Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    JsonLines,
    Csv,
    Answers,
}

impl Output {
    /// A `.jsonl` or `.csv` file. Lines are appended as tasks end, and in the end it holds each
    /// ended task once, in input order.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Target::File(path.into()))
    }

    /// JSON Lines, as tasks end.
    pub fn lines(writer: impl Write + Send + 'static) -> Self {
        Self(Target::Stream(Box::new(writer), Format::JsonLines))
    }

    /// Just the answers of the tasks that complete.
    pub fn answers(writer: impl Write + Send + 'static) -> Self {
        Self(Target::Stream(Box::new(writer), Format::Answers))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        if let Target::File(path) = &self.0 { Some(path) } else { None }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.path()).finish()
    }
}

impl Format {
    pub(super) fn of(path: &Path) -> Result<Self, JobError> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("jsonl" | "ndjson") => Ok(Self::JsonLines),
            Some("csv") => Ok(Self::Csv),
            _ => Err(JobError::file(path, "an output's name must end in .jsonl or .csv")),
        }
    }
}

/// Takes results as their JSON lines, which is how the store keeps them.
pub(super) enum ResultWriter {
    Text(BufWriter<Box<dyn Write + Send>>, Format),
    Csv(Box<csv::Writer<Box<dyn Write + Send>>>, IndexSet<String>),
}

impl ResultWriter {
    pub(super) fn new(
        mut sink: Box<dyn Write + Send>,
        format: Format,
        input_columns: &IndexSet<String>,
    ) -> io::Result<Self> {
        if format != Format::Csv {
            return Ok(Self::Text(BufWriter::new(sink), format));
        }
        // Without the mark, Excel reads UTF-8 as the system's own encoding.
        sink.write_all("\u{feff}".as_bytes())?;
        let mut table = csv::Writer::from_writer(sink);
        let renamed = input_columns.iter().map(|column| match column.as_str() {
            name if name != "id" && COLUMNS.iter().any(|(own, _)| *own == name) => format!("input.{name}"),
            name => inert(name.into()).into_owned(),
        });
        table.write_record(renamed.chain(own_columns(input_columns).map(|(name, _)| name.to_owned())))?;
        Ok(Self::Csv(Box::new(table), input_columns.clone()))
    }

    pub(super) fn write(&mut self, line: &str) -> io::Result<()> {
        match self {
            Self::Text(out, Format::Answers) => match serde_json::from_str::<crate::TaskResult>(line)?.answer() {
                Ok(answer) => writeln!(out, "{}", answer.trim_end()),
                Err(_) => Ok(()),
            },
            Self::Text(out, _) => writeln!(out, "{line}"),
            Self::Csv(table, input_columns) => {
                let result: Value = serde_json::from_str(line)?;
                let given = input_columns
                    .iter()
                    .map(|column| if column == "id" { &result["id"] } else { &result["input"][column] });
                let own = own_columns(input_columns).map(|(_, place)| result.pointer(place).unwrap_or(&Value::Null));
                Ok(table.write_record(given.chain(own).map(|value| cell(value).into_owned()))?)
            }
        }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Text(out, _) => out.flush(),
            Self::Csv(table, _) => table.flush(),
        }
    }
}

/// An input's own `id` column is the result's too.
fn own_columns(input_columns: &IndexSet<String>) -> impl Iterator<Item = (&'static str, &'static str)> {
    COLUMNS.iter().copied().skip(usize::from(input_columns.contains("id")))
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => inert(text.into()),
        // In full, since a spreadsheet shows 1e-7 as it likes.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string().into(),
        other => other.to_string().into(),
    }
}

/// Puts an apostrophe before what a spreadsheet would run as a formula. A plain number is left alone.
fn inert(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = text.starts_with('-') && text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{text}").into() } else { text }
}
