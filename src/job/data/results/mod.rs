//! Results as JSON Lines, CSV, Parquet or a workbook.

mod columns;
pub(crate) mod formula;
mod parquet;
mod spool;
mod workbook;

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::columns::{Column, RESULT_COLUMNS, columns};
pub(crate) use self::columns::{Fields, InputFields};
use self::spool::Spool;
pub(crate) use self::workbook::{CUT_MARK, MAX_RESULTS as MAX_WORKBOOK_RESULTS};
use crate::job::{JobError, Result};

type Destination = Box<dyn Write + Send>;

/// Where a batch's results go.
#[must_use]
pub struct Output(pub(crate) Target);

pub(crate) enum Target {
    File(PathBuf),
    Stream(Destination, Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    JsonLines,
    Csv,
    Parquet,
    Workbook,
    Answers,
}

impl Output {
    /// A `.jsonl` or `.csv` file. Lines are appended as tasks end, and in the end it holds each
    /// ended task once, in input order. A `.parquet` or `.xlsx` file is written only then.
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

    pub(crate) fn path(&self) -> Option<&Path> {
        if let Target::File(path) = &self.0 { Some(path) } else { None }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.path()).finish()
    }
}

impl Format {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("jsonl" | "ndjson") => Ok(Self::JsonLines),
            Some("csv") => Ok(Self::Csv),
            Some("parquet") => Ok(Self::Parquet),
            Some("xlsx") => Ok(Self::Workbook),
            _ => Err(JobError::file(path, "an output's name must end in .jsonl, .csv, .parquet or .xlsx")),
        }
    }

    /// Whether results can be added to such a file one by one.
    pub(crate) fn can_append(self) -> bool {
        !matches!(self, Self::Parquet | Self::Workbook)
    }
}

/// Takes results as their JSON lines, which is how the store keeps them.
pub(crate) enum ResultWriter {
    Text(BufWriter<Destination>, Format),
    Csv(Box<csv::Writer<Destination>>, Vec<Column>),
    /// It writes nothing until it is [finished](Self::finish).
    Whole(Spool, Format, Destination),
}

/// What is left once a file is whole.
#[derive(Default)]
pub(crate) struct Finished {
    /// The writer, if its format can be appended to.
    pub(crate) writer: Option<ResultWriter>,
    /// The cells whose text was too long for a workbook.
    pub(crate) cut_cells: u64,
}

impl ResultWriter {
    pub(crate) fn new(mut out: Destination, format: Format, fields: Fields<'_>) -> io::Result<Self> {
        match format {
            Format::JsonLines | Format::Answers => Ok(Self::Text(BufWriter::with_capacity(64 << 10, out), format)),
            Format::Parquet | Format::Workbook => Ok(Self::Whole(Spool::new(columns(fields)?)?, format, out)),
            Format::Csv => {
                // Without a byte order mark, Excel reads UTF-8 as the system's own encoding.
                out.write_all("\u{feff}".as_bytes())?;
                let mut table = csv::Writer::from_writer(out);
                let columns = columns(fields)?;
                table.write_record(columns.iter().map(|column| formula::escape(&column.name).into_owned()))?;
                Ok(Self::Csv(Box::new(table), columns))
            }
        }
    }

    pub(crate) fn write(&mut self, line: &str) -> io::Result<()> {
        match self {
            Self::Text(out, Format::Answers) => {
                match serde_json::from_str::<crate::agent::TaskResult>(line)?.answer() {
                    Ok(answer) => writeln!(out, "{}", answer.trim_end()),
                    Err(_) => Ok(()),
                }
            }
            Self::Text(out, _) => writeln!(out, "{line}"),
            Self::Csv(table, columns) => {
                let result: Value = serde_json::from_str(line)?;
                Ok(table.write_record(columns.iter().map(|column| cell(column.value(&result)).into_owned()))?)
            }
            Self::Whole(spool, ..) => spool.add(line),
        }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Text(out, _) => out.flush(),
            Self::Csv(table, _) => table.flush(),
            Self::Whole(..) => Ok(()),
        }
    }

    /// Makes the file whole.
    pub(crate) fn finish(mut self) -> io::Result<Finished> {
        match self {
            Self::Whole(spool, Format::Parquet, out) => {
                parquet::write(spool, BufWriter::new(out)).map(|()| Finished::default())
            }
            Self::Whole(spool, _, out) => Ok(Finished { writer: None, cut_cells: workbook::write(spool, out)? }),
            _ => self.flush().map(|()| Finished { writer: Some(self), cut_cells: 0 }),
        }
    }
}

/// Whether `text` is what a table shows of `result` under the heading `column`.
pub(crate) fn is_cell_of(result: &Value, column: &str, text: &str) -> bool {
    let shows = |value: &Value| cell(value) == text;
    let own =
        RESULT_COLUMNS.iter().find(|(name, ..)| *name == column).and_then(|(_, pointer, _)| result.pointer(pointer));
    // A heading alone does not say whether it is the input's, nor whether it was renamed.
    let input_fields = [Some(formula::unescape(column)), column.strip_prefix("input.")];
    let mut candidates: Vec<&Value> = own.into_iter().collect();
    candidates.extend(column.strip_prefix("output.").and_then(|field| result["output"].get(field)));
    candidates.extend(column.strip_prefix("scores.").and_then(|score| result["scores"].get(score)));
    candidates.extend(input_fields.into_iter().flatten().filter_map(|field| result["input"].get(field)));
    if candidates.is_empty() { text.is_empty() } else { candidates.into_iter().any(shows) }
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => formula::escape(text),
        // With no exponent, since spreadsheets differ in how they show 1e-7.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string().into(),
        other => other.to_string().into(),
    }
}
