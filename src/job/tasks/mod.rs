//! Task files, read row by row in constant memory.

mod json;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, json};

use super::JobError;

/// Larger than any context window.
const MAX_ROW_BYTES: usize = 8 << 20;
const TOO_LARGE: &str = "the row is larger than 8 MiB";
const NOT_UTF8: &str = "it is not UTF-8; name the file's encoding, as in --encoding windows-1252";

/// Where a batch's tasks come from.
#[must_use]
pub struct Tasks {
    source: Source,
    encoding: Option<String>,
}

enum Source {
    File(PathBuf),
    Lines(Box<dyn Read + Send>),
    Prompt(String),
}

/// One task as its file has it.
#[derive(Debug)]
pub(super) struct Row {
    pub(super) line: u64,
    /// Its fields, or what is wrong with it.
    pub(super) fields: Result<Value, String>,
}

pub(super) type Visitor<'a> = dyn FnMut(Row) -> ControlFlow<()> + 'a;

impl Tasks {
    /// A `.jsonl`, `.json`, `.csv`, `.tsv` or `.txt` file. It is checked whole before anything is spent.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), encoding: None }
    }

    /// JSON Lines that are run as they arrive. A bad row fails alone, as `bad_task`.
    pub fn lines(reader: impl Read + Send + 'static) -> Self {
        Self { source: Source::Lines(Box::new(reader)), encoding: None }
    }

    /// One task.
    pub fn prompt(text: impl Into<String>) -> Self {
        Self { source: Source::Prompt(text.into()), encoding: None }
    }

    /// Reads text in this encoding, such as `windows-1252`. Default: UTF-8, or what a byte order mark says.
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.encoding = Some(label.into());
        self
    }

    pub(super) fn is_stream(&self) -> bool {
        matches!(self.source, Source::Lines(_))
    }

    pub(super) fn is_prompt(&self) -> bool {
        matches!(self.source, Source::Prompt(_))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        if let Source::File(path) = &self.source { Some(path) } else { None }
    }

    pub(super) fn name(&self) -> String {
        match &self.source {
            Source::File(path) => path.display().to_string(),
            Source::Lines(_) => "the input".to_owned(),
            Source::Prompt(_) => "the prompt".to_owned(),
        }
    }

    /// Visits each row. A table's columns take the spelling of the `wanted` fields that they match.
    pub(super) fn read(self, wanted: &[String], visit: &mut Visitor<'_>) -> Result<(), JobError> {
        let name = self.name();
        let encoding = self.encoding.as_deref().map(find_encoding).transpose()?;
        let read = match self.source {
            Source::Prompt(text) => {
                let _ = visit(Row { line: 1, fields: Ok(json!({"prompt": text})) });
                Ok(())
            }
            Source::Lines(reader) => read_lines(decode(reader, encoding), 1, json::parse_row, visit),
            Source::File(path) => read_file(&path, encoding, wanted, visit),
        };
        read.map_err(|error| JobError::new(format!("{name}: {error}")))
    }
}

impl std::fmt::Debug for Tasks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tasks").field(&self.name()).finish()
    }
}

fn find_encoding(label: &str) -> Result<&'static Encoding, JobError> {
    Encoding::for_label(label.as_bytes()).ok_or_else(|| JobError::new(format!("unknown encoding `{label}`")))
}

/// Converts to UTF-8. A byte order mark wins over `encoding`, and with neither the bytes pass unchanged.
fn decode(bytes: impl Read, encoding: Option<&'static Encoding>) -> impl BufRead {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
    BufReader::new(decoder.build(bytes))
}

fn read_file(
    path: &Path,
    encoding: Option<&'static Encoding>,
    wanted: &[String],
    visit: &mut Visitor<'_>,
) -> io::Result<()> {
    let text = decode(File::open(path)?, encoding);
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("jsonl" | "ndjson" | "json") => json::read(text, visit),
        Some("csv") => table::read(text, b",;\t|", wanted, visit),
        Some("tsv" | "tab") => table::read(text, b"\t,;", wanted, visit),
        Some("txt") => read_lines(text, 1, parse_prompt, visit),
        _ => Err(io::Error::other("a task file's name must end in .jsonl, .json, .csv, .tsv or .txt")),
    }
}

/// One row for each line that is not blank.
fn read_lines(
    mut text: impl BufRead,
    first_line: u64,
    parse: fn(&str) -> Result<Value, String>,
    visit: &mut Visitor<'_>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for line in first_line.. {
        bytes.clear();
        if text.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let is_too_large = bytes.len() > MAX_ROW_BYTES && !bytes.ends_with(b"\n");
        let fields = match std::str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}')) {
            _ if is_too_large => Err(TOO_LARGE.to_owned()),
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => parse(text),
            Err(_) => Err(NOT_UTF8.to_owned()),
        };
        if visit(Row { line, fields }).is_break() {
            break;
        }
        if is_too_large {
            text.skip_until(b'\n')?;
        }
    }
    Ok(())
}

fn parse_prompt(line: &str) -> Result<Value, String> {
    if line.trim().contains('\r') {
        return Err("its lines end with a bare carriage return; save the file with LF or CRLF".to_owned());
    }
    Ok(json!({"prompt": line.trim()}))
}

/// A task's `id` field, if it has one that is not empty.
pub(super) fn id_of(fields: &Value) -> Result<Option<String>, String> {
    match &fields["id"] {
        Value::Null => Ok(None),
        Value::String(id) if id.len() > 512 => Err("its id is longer than 512 bytes".to_owned()),
        Value::String(id) if id.trim().is_empty() => Ok(None),
        Value::String(id) => Ok(Some(id.clone())),
        Value::Number(id) if id.is_f64() && id.as_f64().is_some_and(|id| id.abs() >= 1e15) => {
            Err("its id is too large a number to keep exactly; put it in quotes".to_owned())
        }
        Value::Number(id) => Ok(Some(id.to_string())),
        _ => Err("its id is neither text nor a number".to_owned()),
    }
}
