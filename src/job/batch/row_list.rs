//! Tells the host which tasks belong to which row, so that it can put each result on its own row.
//! `python/regie/_host.py` describes the file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::planner::Planner;
use super::row::CheckedRow;
use crate::job::JobError;
use crate::job::task_factory::TaskFactory;

pub(super) struct RowList {
    path: PathBuf,
    file: BufWriter<File>,
}

impl RowList {
    pub(super) fn create(path: PathBuf, task_factory: &TaskFactory, planner: &Planner) -> Result<Self, JobError> {
        let file = File::create(&path).map_err(|error| JobError::file(&path, error))?;
        let mut list = Self { path, file: BufWriter::new(file) };
        let answer_fields: Vec<_> = task_factory.answer_fields.keys().collect();
        let scores = planner.scores.as_ref().map(|scores| scores.names()).unwrap_or_default();
        list.write(&json!({"output": answer_fields, "scores": scores}))?;
        Ok(list)
    }

    pub(super) fn add(&mut self, row: &CheckedRow, tasks: impl Iterator<Item = String>) -> Result<(), JobError> {
        let input = (!row.has_own_id).then_some(&row.fields);
        self.write(&json!({"tasks": tasks.collect::<Vec<_>>(), "input": input}))
    }

    pub(super) fn finish(mut self) -> Result<(), JobError> {
        self.file.flush().map_err(|error| self.error(error))
    }

    fn write(&mut self, line: &Value) -> Result<(), JobError> {
        writeln!(self.file, "{line}").map_err(|error| self.error(error))
    }

    fn error(&self, error: io::Error) -> JobError {
        JobError::file(&self.path, error)
    }
}
