//! Writes a run's results. They are appended as they come, and a file is put in input order at the end.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;
use tempfile::TempPath;
use tokio::sync::mpsc;

use super::digest::Digest;
use super::draft::{Draft, unwritable};
use super::files::back_up;
use super::index::Index;
use super::planner::Planner;
use crate::agent::TaskResult;
use crate::job::results::{Fields, Format, MAX_WORKBOOK_RESULTS, ResultWriter, Target};
use crate::job::{JobError, Output};
use crate::store::sqlite::{Archive, TaskFilter, follow_links, with_suffix};

const RESULTS_PER_FLUSH: usize = 1024;
const TASKS_PER_PAGE: u32 = 256;
/// So many earlier results are written while the first tasks run. With fewer, it is worth more that an error in
/// writing them shows before any request.
const MANY_RESULTS: u64 = 10_000;

pub(super) struct Sink {
    /// `None` if the output is a stream.
    pub(super) path: Option<PathBuf>,
    /// A JSON Lines file that gets all results too, at the end.
    copy: Option<PathBuf>,
    /// `None` if the file can only be written whole, or has yet to be started.
    writer: Option<ResultWriter>,
    /// A file that has yet to get the earlier results. The archive is then frozen, so that it shows only those.
    unstarted: Option<Draft>,
    /// Of what has been written to the file.
    pub(super) digest: Digest,
    /// Whether the file has to be put in order at the end, even if no result comes.
    needs_rewrite: bool,
    index: Arc<Mutex<Index>>,
    archive: Option<Archive>,
}

/// What became of an output that is a file.
pub(super) struct WrittenFile {
    pub(super) digest: u64,
    /// Where it was copied to, if it was edited during the run.
    pub(super) backup: Option<PathBuf>,
}

/// Which of the stored results are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Selection {
    All,
    /// Not those of tasks that are about to run again or be judged, which a crash would leave stale.
    Lasting,
}

impl Sink {
    /// Starts with the tasks that have ended before, which also repairs a line torn by a crash.
    pub(super) fn open(
        output: Output,
        copy: Option<PathBuf>,
        index: Arc<Mutex<Index>>,
        archive: Option<Archive>,
    ) -> Result<Self, JobError> {
        let locked = index.lock();
        let results = Results { index: &locked, archive: archive.as_ref(), selection: Selection::Lasting };
        let earlier = locked.has_earlier_run().then_some(results);
        let digest = Digest::default();
        let mut unstarted = None;
        let (path, writer) = match output.0 {
            Target::File(path) if !Format::of(&path)?.can_append() => {
                check_whole_file(&path, &locked, &digest)?;
                (Some(path), None)
            }
            Target::File(path)
                if let Some(archive) = &archive
                    && may_start_late(&locked)? =>
            {
                unstarted = Some(Draft::create(&path, &locked, &digest)?);
                archive.freeze()?;
                (Some(path), None)
            }
            Target::File(path) => {
                let writer = rewrite_file(&path, &locked, earlier, &digest)?;
                (Some(path), writer)
            }
            Target::Stream(stream, format) => {
                let writer = ResultWriter::new(
                    stream,
                    format,
                    Fields { input: &IndexSet::new(), answer: &Default::default(), scores: &[] },
                );
                let mut writer = writer.map_err(|error| unwritable(None, &error))?;
                start_stream(&mut writer, earlier)?;
                (None, Some(writer))
            }
        };
        // Rows that are yet to be read will change a file's order and its columns, and a queued task may never start.
        let needs_rewrite = writer.is_none() || !locked.planner.is_finished() || locked.rows.has_queued()?;
        drop(locked);
        Ok(Self { path, copy, writer, unstarted, digest, needs_rewrite, index, archive })
    }

    /// Writes results until their channel closes. It blocks.
    pub(super) fn drain(mut self, mut results: mpsc::Receiver<TaskResult>) -> Result<Option<WrittenFile>, JobError> {
        if let (Some(mut draft), Some(archive)) = (self.unstarted.take(), &self.archive) {
            archive.for_each_stored_result(|_, line| draft.write(line))?;
            archive.unfreeze()?;
            self.writer = draft.finish()?;
        }
        let mut batch = Vec::new();
        while results.blocking_recv_many(&mut batch, RESULTS_PER_FLUSH) > 0 {
            self.needs_rewrite = true;
            for result in batch.drain(..) {
                self.append(&result)?;
            }
            if let Some(writer) = &mut self.writer {
                writer.flush().map_err(|error| unwritable(self.path.as_deref(), &error))?;
            }
        }
        if let Some(copy) = &self.copy {
            self.write_all(copy, &Digest::default())?;
        }
        self.path.as_deref().map(|path| self.put_in_order(path)).transpose()
    }

    fn put_in_order(&self, path: &Path) -> Result<WrittenFile, JobError> {
        if !self.needs_rewrite {
            return Ok(WrittenFile { digest: self.digest.value(), backup: None });
        }
        let backup = match Digest::of_file(path) {
            Ok(found) if found != self.digest.value() => Some(back_up(path)?),
            _ => None,
        };
        let digest = Digest::default();
        self.write_all(path, &digest)?;
        Ok(WrittenFile { digest: digest.value(), backup })
    }

    fn write_all(&self, path: &Path, digest: &Digest) -> Result<(), JobError> {
        let index = self.index.lock();
        let results = Results { index: &index, archive: self.archive.as_ref(), selection: Selection::All };
        rewrite_file(path, &index, Some(results), digest).map(drop)
    }

    fn append(&mut self, result: &TaskResult) -> Result<(), JobError> {
        let line = serde_json::to_string(result).map_err(JobError::new)?;
        if let Some(writer) = &mut self.writer {
            writer.write(&line).map_err(|error| unwritable(self.path.as_deref(), &error))?;
        }
        // Without a store, only the index can give the line back when the file is put in order.
        if self.archive.is_none() && self.path.is_some() {
            self.index.lock().rows.keep_result(&result.id, &line)?;
        }
        Ok(())
    }
}

/// Finds out now what would keep a file from being written at the end, and takes the `digest` of what it holds.
fn check_whole_file(path: &Path, index: &Index, digest: &Digest) -> Result<(), JobError> {
    let tasks = index.planner.counts.lock().total.unwrap_or(0);
    if Format::of(path)? == Format::Workbook && tasks > MAX_WORKBOOK_RESULTS {
        return Err(JobError::file(
            path,
            format!("a sheet holds {MAX_WORKBOOK_RESULTS} results, and there are {tasks} tasks"),
        ));
    }
    let failed = |error: io::Error| unwritable(Some(path), &error);
    let draft = TempPath::try_from_path(with_suffix(&follow_links(path), ".tmp")).map_err(failed)?;
    File::create(&draft).map_err(failed)?;
    if let Ok(mut file) = File::open(path) {
        io::copy(&mut file, &mut digest.clone()).map_err(failed)?;
    }
    Ok(())
}

/// Replaces the file with one that holds `results`, and returns a writer that appends to it, if one can.
fn rewrite_file(
    path: &Path,
    index: &Index,
    results: Option<Results<'_>>,
    digest: &Digest,
) -> Result<Option<ResultWriter>, JobError> {
    let mut draft = Draft::create(path, index, digest)?;
    if let Some(results) = results {
        let _snapshot = results.archive.map(Archive::snapshot).transpose()?;
        results.for_each(|line| draft.write(line))?;
    }
    draft.finish()
}

/// Whether the earlier results are many, and none of them will change in this run.
fn may_start_late(index: &Index) -> Result<bool, JobError> {
    let counts = *index.planner.counts.lock();
    let are_many = counts.completed_before + counts.failed_before >= MANY_RESULTS;
    Ok(are_many && index.planner.is_finished() && !index.planner.reruns_ended && index.rows.has_queued()?)
}

fn start_stream(writer: &mut ResultWriter, earlier: Option<Results<'_>>) -> Result<(), JobError> {
    let failed = |error: io::Error| unwritable(None, &error);
    if let Some(results) = earlier {
        let _snapshot = results.archive.map(Archive::snapshot).transpose()?;
        results.for_each_in_input(|line| writer.write(line).map_err(failed))?;
    }
    writer.flush().map_err(failed)
}

/// The results of ended tasks: from the store, or without one from the index.
#[derive(Clone, Copy)]
struct Results<'a> {
    index: &'a Index,
    archive: Option<&'a Archive>,
    selection: Selection,
}

impl Results<'_> {
    fn for_each(self, mut visit: impl FnMut(&str) -> Result<(), JobError>) -> Result<(), JobError> {
        // The file is then put in order at the end, and the store's own order is several times faster to read.
        if let Some(archive) = self.archive
            && self.selection == Selection::Lasting
            && self.index.planner.is_finished()
            && self.index.rows.has_queued()?
        {
            return archive.for_each_stored_result(|id, line| if self.is_selected(id)? { visit(line) } else { Ok(()) });
        }
        let in_input = self.for_each_in_input(&mut visit)?;
        self.for_each_not_in_input(in_input, &mut visit)
    }

    fn is_selected(self, id: &str) -> Result<bool, JobError> {
        let may_be_queued = self.selection == Selection::Lasting && self.index.planner.reruns_ended;
        Ok(!(may_be_queued && self.index.rows.is_queued(id)?))
    }

    /// Visits the line of each row's result, in input order, and returns how many rows have one, selected or not.
    fn for_each_in_input(self, mut visit: impl FnMut(&str) -> Result<(), JobError>) -> Result<u64, JobError> {
        let rows = &self.index.rows;
        let mut found = 0;
        rows.for_each_task(|id, _| -> Result<(), JobError> {
            let line = match self.archive {
                Some(archive) => archive.result_line(id)?,
                None => rows.result_line(id)?,
            };
            let Some(line) = line else { return Ok(()) };
            found += 1;
            if self.is_selected(id)? {
                visit(&line)?;
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Visits the line of each result whose row has left the input. Given how many are
    /// `in_input`, the search ends once the rest are found, and usually does not begin.
    fn for_each_not_in_input(
        self,
        in_input: u64,
        mut visit: impl FnMut(&str) -> Result<(), JobError>,
    ) -> Result<(), JobError> {
        let Some(archive) = self.archive else { return Ok(()) };
        let ended = archive.count_ended()?;
        let mut found = in_input;
        let mut filter = TaskFilter { limit: Some(TASKS_PER_PAGE), ..TaskFilter::default() };
        while found < ended {
            let page = archive.tasks(&filter)?;
            let Some(last) = page.last() else { break };
            filter.after = last.cursor;
            for result in page.iter().filter_map(|task| task.result.as_ref()) {
                if self.index.rows.contains(&result.id)? {
                    continue;
                }
                found += 1;
                if self.selection == Selection::All || !self.may_be_retried(result) {
                    visit(&serde_json::to_string(result).map_err(JobError::new)?)?;
                }
            }
        }
        Ok(())
    }

    /// Whether a stream may yet bring this result's row, and run it again.
    fn may_be_retried(self, result: &TaskResult) -> bool {
        let Planner { rules, redo, .. } = &self.index.planner;
        let is_retried = result.error.as_ref().is_some_and(|error| rules.retries(error.kind));
        !self.index.planner.is_finished() && (is_retried || redo.is_some())
    }
}
