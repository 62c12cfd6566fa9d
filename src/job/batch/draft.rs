//! A new output file, which is written beside the old one and then moved, so that a crash leaves a whole one.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::digest::{Digest, DigestedFile};
use super::index::Index;
use crate::job::JobError;
use crate::job::results::{Fields, Format, ResultWriter};
use crate::store::sqlite::{follow_links, with_suffix};

pub(super) struct Draft {
    output: PathBuf,
    file: TempPath,
    writer: ResultWriter,
    is_empty: bool,
}

impl Draft {
    pub(super) fn create(output: &Path, index: &Index, digest: &Digest) -> Result<Self, JobError> {
        let failed = |error: io::Error| unwritable(Some(output), &error);
        // A link is followed, so that it is not replaced by a file.
        let target = follow_links(output);
        let file = TempPath::try_from_path(with_suffix(&target, ".tmp")).map_err(failed)?;
        let opened = File::create(&file).map_err(failed)?;
        if let Ok(old) = target.metadata() {
            opened.set_permissions(old.permissions()).map_err(failed)?;
        }
        let opened = Box::new(DigestedFile { file: opened, digest: digest.clone() });
        let scores = index.planner.scores.as_ref().map(|scores| scores.names()).unwrap_or_default();
        let fields = Fields { input: &index.columns, answer: &index.task_factory.answer_fields, scores: &scores };
        let writer = ResultWriter::new(opened, Format::of(output)?, fields).map_err(failed)?;
        Ok(Self { output: output.to_owned(), file, writer, is_empty: true })
    }

    pub(super) fn write(&mut self, line: &str) -> Result<(), JobError> {
        self.is_empty = false;
        self.writer.write(line).map_err(|error| unwritable(Some(&self.output), &error))
    }

    /// Replaces the output, and returns a writer that appends to it, if one can.
    pub(super) fn finish(self) -> Result<Option<ResultWriter>, JobError> {
        let failed = |error: io::Error| unwritable(Some(&self.output), &error);
        let writer = self.writer.finish().map_err(failed)?;
        // The next run could not tell such a file without results from somebody's own, and would refuse to replace it.
        if self.is_empty && writer.is_none() {
            return Ok(None);
        }
        self.file.persist(follow_links(&self.output)).map_err(|error| failed(error.error))?;
        Ok(writer)
    }
}

pub(super) fn unwritable(path: Option<&Path>, error: &io::Error) -> JobError {
    let name = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
    JobError::new(format!("the output{name} cannot be written: {error}"))
}
