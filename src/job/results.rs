//! Results as JSON Lines or CSV.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::Value;

use super::JobError;

/// The columns after the input's, each with the JSON pointer to its value in a result.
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
    // New columns go last, for scripts that read them by position.
    ("tool_errors", "/tool_errors"),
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
    /// With the JSON pointer of each column.
    Csv(Box<csv::Writer<Box<dyn Write + Send>>>, Vec<String>),
}

impl ResultWriter {
    pub(super) fn new(mut sink: Box<dyn Write + Send>, format: Format, fields: Fields<'_>) -> io::Result<Self> {
        if format != Format::Csv {
            return Ok(Self::Text(BufWriter::new(sink), format));
        }
        // Without a byte order mark, Excel reads UTF-8 as the system's own encoding.
        sink.write_all("\u{feff}".as_bytes())?;
        let mut table = csv::Writer::from_writer(sink);
        let columns = columns(fields);
        table.write_record(columns.iter().map(|column| escape_formula(&column.name).into_owned()))?;
        Ok(Self::Csv(Box::new(table), columns.into_iter().map(|column| column.pointer).collect()))
    }

    pub(super) fn write(&mut self, line: &str) -> io::Result<()> {
        match self {
            Self::Text(out, Format::Answers) => match serde_json::from_str::<crate::TaskResult>(line)?.answer() {
                Ok(answer) => writeln!(out, "{}", answer.trim_end()),
                Err(_) => Ok(()),
            },
            Self::Text(out, _) => writeln!(out, "{line}"),
            Self::Csv(table, pointers) => {
                let result: Value = serde_json::from_str(line)?;
                let values = pointers.iter().map(|pointer| result.pointer(pointer).unwrap_or(&Value::Null));
                Ok(table.write_record(values.map(|value| cell(value).into_owned()))?)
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

/// What a table has a column for, besides the fields of every result.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub(super) input: &'a IndexSet<String>,
    pub(super) answer: &'a [String],
    pub(super) scores: &'a [&'a str],
}

struct Column {
    name: String,
    /// The JSON pointer to its value in a result.
    pointer: String,
}

/// The input's columns, and then the result's. If the input has an `id` column, it shows the result's id.
fn columns(fields: Fields<'_>) -> Vec<Column> {
    let Fields { input: input_fields, answer: answer_fields, scores } = fields;
    let mut result_columns = Vec::new();
    for &(name, pointer) in COLUMNS {
        if name == "id" && input_fields.contains("id") {
            continue;
        }
        result_columns.push(Column { name: name.to_owned(), pointer: pointer.to_owned() });
        if name == "output" {
            for field in answer_fields {
                result_columns
                    .push(Column { name: format!("output.{field}"), pointer: field_pointer("output", field) });
            }
        }
    }
    for score in scores {
        result_columns.push(Column { name: format!("scores.{score}"), pointer: field_pointer("scores", score) });
    }
    let mut columns = Vec::new();
    for field in input_fields {
        let is_name_taken = result_columns.iter().any(|column| column.name == *field);
        let name = if is_name_taken { format!("input.{field}") } else { field.clone() };
        let pointer = if field == "id" { "/id".to_owned() } else { field_pointer("input", field) };
        columns.push(Column { name, pointer });
    }
    columns.extend(result_columns);
    columns
}

/// Whether `text` is what a table shows of `result` under the heading `column`.
pub(super) fn is_cell_of(result: &Value, column: &str, text: &str) -> bool {
    let shows = |value: &Value| cell(value) == text;
    let own = COLUMNS.iter().find(|(name, _)| *name == column).and_then(|(_, pointer)| result.pointer(pointer));
    // A heading alone does not say whether it is the input's, nor whether it was escaped or renamed.
    let input_fields = [Some(column), column.strip_prefix('\''), column.strip_prefix("input.")];
    let mut candidates: Vec<&Value> = own.into_iter().collect();
    candidates.extend(column.strip_prefix("output.").and_then(|field| result["output"].get(field)));
    candidates.extend(column.strip_prefix("scores.").and_then(|score| result["scores"].get(score)));
    candidates.extend(input_fields.into_iter().flatten().filter_map(|field| result["input"].get(field)));
    if candidates.is_empty() { text.is_empty() } else { candidates.into_iter().any(shows) }
}

fn field_pointer(object: &str, field: &str) -> String {
    format!("/{object}/{}", field.replace('~', "~0").replace('/', "~1"))
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => escape_formula(text),
        // With no exponent, since spreadsheets differ in how they show 1e-7.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string().into(),
        other => other.to_string().into(),
    }
}

/// Puts an apostrophe before what a spreadsheet would run as a formula. A plain number is left alone.
fn escape_formula(text: &str) -> Cow<'_, str> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = text.starts_with('-') && text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{text}").into() } else { text.into() }
}
