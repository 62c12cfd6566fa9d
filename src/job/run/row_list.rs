//! Tells the host which tasks belong to which row, so that it can put each result on its own row. It also sums up the
//! columns for the host's scores. `python/regie/_host.py` describes the two files.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::{CheckedRow, Index};
use crate::job::{JobError, Result};

/// Rows of JSON may each have fields of their own.
const MAX_COLUMNS: usize = 16_384;

/// What a column holds. A single cell cannot show that it only spells a value of another type.
#[derive(Default, Serialize)]
struct Column {
    has_empty_text: bool,
    /// Text such as `18.0`.
    has_whole_floats: bool,
    /// Text such as `2025-02-28T00:00:00`.
    has_midnights: bool,
    /// Anything else but null.
    has_others: bool,
}

impl Column {
    fn add(&mut self, cell: &Value) {
        static WHOLE_FLOAT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^-?(0|[1-9][0-9]{0,15})\.0$"));
        static MIDNIGHT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T00:00:00(\.0+)?$"));
        match cell.as_str() {
            _ if self.has_others || cell.is_null() => {}
            Some("") => self.has_empty_text = true,
            Some(text) if WHOLE_FLOAT.is_match(text) => self.has_whole_floats = true,
            Some(text) if MIDNIGHT.is_match(text) => self.has_midnights = true,
            _ => self.has_others = true,
        }
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub(super) struct RowList {
    path: PathBuf,
    file: BufWriter<File>,
    columns: IndexMap<String, Column>,
}

impl RowList {
    pub(super) fn create(path: PathBuf, index: &Index) -> Result<Self> {
        let file = File::create(&path).map_err(|error| JobError::file(&path, error))?;
        let mut list = Self { path, file: BufWriter::new(file), columns: IndexMap::new() };
        let answer_fields: Vec<_> = index.answer_fields().into_iter().map(|(name, _)| name).collect();
        let scores = index.planner.edits.scores.as_ref().map(|scores| scores.names()).unwrap_or_default();
        list.write(&json!({"output": answer_fields, "scores": scores}))?;
        Ok(list)
    }

    pub(super) fn add(&mut self, row: &CheckedRow, tasks: impl Iterator<Item = Arc<str>>) -> Result<()> {
        for (name, cell) in row.fields.as_object().into_iter().flatten() {
            if let Some(column) = self.columns.get_mut(name) {
                column.add(cell);
            } else if self.columns.len() < MAX_COLUMNS {
                self.columns.entry(name.clone()).or_default().add(cell);
            }
        }
        let input = (!row.has_own_id).then_some(&row.fields);
        self.write(&json!({"tasks": tasks.collect::<Vec<_>>(), "input": input}))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let path = self.path.with_extension("columns");
        std::fs::write(&path, json!(self.columns).to_string()).map_err(|error| JobError::file(&path, error))?;
        self.file.flush().map_err(|error| self.error(error))
    }

    fn write(&mut self, line: &Value) -> Result<()> {
        writeln!(self.file, "{line}").map_err(|error| self.error(error))
    }

    fn error(&self, error: io::Error) -> JobError {
        JobError::file(&self.path, error)
    }
}
