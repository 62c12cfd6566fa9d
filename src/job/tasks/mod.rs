//! Task files, read row by row in constant memory.

mod json;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::PathBuf;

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

    pub(super) fn path(&self) -> Option<&std::path::Path> {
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
        let label = self.encoding.as_deref();
        let encoding = label.map(|label| {
            Encoding::for_label(label.as_bytes()).ok_or_else(|| JobError::new(format!("unknown encoding `{label}`")))
        });
        let encoding = encoding.transpose()?;
        let decoded = |bytes: Box<dyn Read + Send>| {
            BufReader::new(
                DecodeReaderBytesBuilder::new()
                    .encoding(encoding)
                    .bom_override(true)
                    .utf8_passthru(true)
                    .strip_bom(true)
                    .build(bytes),
            )
        };
        let read = match self.source {
            Source::Prompt(text) => {
                let _ = visit(Row { line: 1, fields: Ok(json!({"prompt": text})) });
                Ok(())
            }
            Source::Lines(reader) => read_lines(decoded(reader), 1, json::parse_row, visit),
            Source::File(path) => File::open(&path).and_then(|file| {
                let text = decoded(Box::new(file));
                match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
                    Some("jsonl" | "ndjson" | "json") => json::read(text, visit),
                    Some("csv") => table::read(text, b",;\t|", wanted, visit),
                    Some("tsv" | "tab") => table::read(text, b"\t,;", wanted, visit),
                    Some("txt") => read_lines(text, 1, parse_prompt, visit),
                    _ => Err(io::Error::other("a task file's name must end in .jsonl, .json, .csv, .tsv or .txt")),
                }
            }),
        };
        read.map_err(|error| JobError::new(format!("{name}: {error}")))
    }
}

impl std::fmt::Debug for Tasks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tasks").field(&self.name()).finish()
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
        let is_cut = bytes.len() > MAX_ROW_BYTES && !bytes.ends_with(b"\n");
        let fields = match std::str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}')) {
            _ if is_cut => Err(TOO_LARGE.to_owned()),
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => parse(text),
            Err(_) => Err(NOT_UTF8.to_owned()),
        };
        if visit(Row { line, fields }).is_break() {
            break;
        }
        if is_cut {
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
        Value::String(id) => Ok(Some(id.clone()).filter(|id| !id.trim().is_empty())),
        Value::Number(id) if id.is_f64() && id.as_f64().is_some_and(|id| id.abs() >= 1e15) => {
            Err("its id is too large a number to keep exactly; put it in quotes".to_owned())
        }
        Value::Number(id) => Ok(Some(id.to_string())),
        _ => Err("its id is neither text nor a number".to_owned()),
    }
}
