//! A new output file, which is written beside the old one and then moved, so that a crash leaves a whole one.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::digest::{Digest, DigestedFile};
use super::index::Index;
use crate::job::data::results::{Fields, Finished, Format, InputFields, ResultWriter};
use crate::job::{JobError, Result};
use crate::store::sqlite::{follow_links, with_suffix};

/// How long a file that another program has open is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub(super) struct Draft {
    output: PathBuf,
    writer: ResultWriter,
    /// Declared after `writer`, so that an abandoned draft is closed before it is removed.
    file: TempPath,
    is_empty: bool,
}

impl Draft {
    pub(super) fn create(output: &Path, index: &Index, input: &InputFields, digest: &Digest) -> Result<Self> {
        let failed = |error: io::Error| unwritable(Some(output), &error);
        // A link is followed, so that it is not replaced by a file.
        let target = follow_links(output);
        let file = TempPath::try_from_path(with_suffix(&target, ".tmp")).map_err(failed)?;
        let opened = File::create(&file).map_err(failed)?;
        if let Ok(old) = target.metadata() {
            opened.set_permissions(old.permissions()).map_err(failed)?;
        }
        let opened = Box::new(DigestedFile { file: opened, digest: digest.clone() });
        let scores = index.planner.edits.scores.as_ref().map(|scores| scores.names()).unwrap_or_default();
        let fields = Fields { input, answer: &index.answer_fields(), scores: &scores };
        let writer = ResultWriter::new(opened, Format::of(output)?, fields).map_err(failed)?;
        Ok(Self { output: output.to_owned(), file, writer, is_empty: true })
    }

    pub(super) fn write(&mut self, line: &str) -> Result<()> {
        self.is_empty = false;
        self.writer.write(line).map_err(|error| unwritable(Some(&self.output), &error))
    }

    /// Replaces the output.
    pub(super) fn finish(mut self) -> Result<Finished> {
        let failed = |error: io::Error| unwritable(Some(&self.output), &error);
        let finished = self.writer.finish().map_err(failed)?;
        // The next run could not tell such a file without results from somebody's own, and would refuse to replace it.
        if self.is_empty && finished.writer.is_none() {
            return Ok(finished);
        }
        replace(&self.file, &follow_links(&self.output)).map_err(failed)?;
        self.file.disable_cleanup(true);
        Ok(finished)
    }
}

/// On Windows a virus scanner or an indexer opens each new file for a moment, and nothing can replace it meanwhile.
fn replace(draft: &Path, output: &Path) -> io::Result<()> {
    // ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
    let is_in_use = |error: &io::Error| cfg!(windows) && matches!(error.raw_os_error(), Some(5 | 32));
    let deadline = Instant::now() + LONGEST_WAIT;
    loop {
        match std::fs::rename(draft, output) {
            Err(error) if is_in_use(&error) && Instant::now() < deadline => std::thread::sleep(RETRY_AFTER),
            Err(error) if is_in_use(&error) => {
                return Err(io::Error::new(error.kind(), format!("{error}; close it if another program has it open")));
            }
            renamed => return renamed,
        }
    }
}

pub(super) fn unwritable(path: Option<&Path>, error: &io::Error) -> JobError {
    let name = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
    JobError::new(format!("the output{name} cannot be written: {error}"))
}
