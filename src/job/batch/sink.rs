//! Writes a run's results: appended as they come, and a file in input order before and after.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::index::Index;
use crate::agent::TaskResult;
use crate::job::results::{Format, ResultWriter, Target};
use crate::job::{JobError, Output};
use crate::store::sqlite::{Archive, TaskFilter, with_suffix};

pub(super) struct Sink {
    pub(super) path: Option<PathBuf>,
    writer: ResultWriter,
    index: Arc<Mutex<Index>>,
    archive: Option<Archive>,
}

impl Sink {
    /// Starts with the tasks that have ended before, which also mends a line torn by a crash.
    pub(super) fn open(output: Output, index: Arc<Mutex<Index>>, archive: Option<Archive>) -> Result<Self, JobError> {
        let (path, sink, format) = match output.0 {
            Target::File(path) => (Some(path), Box::new(io::sink()) as _, Format::JsonLines),
            Target::Stream(sink, format) => (None, sink, format),
        };
        let writer =
            ResultWriter::new(sink, format, &Default::default(), &[]).map_err(|error| unwritable(None, &error))?;
        let mut sink = Self { path, writer, index, archive };
        let has_past = sink.index.lock().has_past();
        sink.rebuild(has_past)?;
        Ok(sink)
    }

    /// Writes results until their channel closes. It blocks.
    pub(super) fn drain(mut self, mut results: mpsc::Receiver<TaskResult>) -> Result<(), JobError> {
        let (mut batch, mut is_stale) = (Vec::new(), !self.index.lock().is_complete);
        while results.blocking_recv_many(&mut batch, 1024) > 0 {
            is_stale = true;
            for result in batch.drain(..) {
                let line = serde_json::to_string(&result).map_err(JobError::new)?;
                self.writer.write(&line).map_err(|error| unwritable(self.path.as_ref(), &error))?;
                if self.archive.is_none() && self.path.is_some() {
                    self.index.lock().keep_result(&result.id, &line)?;
                }
            }
            self.writer.flush().map_err(|error| unwritable(self.path.as_ref(), &error))?;
        }
        if is_stale && self.path.is_some() { self.rebuild(true) } else { Ok(()) }
    }

    /// A file is written beside its place and then moved there, so a crash leaves a whole one.
    fn rebuild(&mut self, has_results: bool) -> Result<(), JobError> {
        let failed = |error: io::Error| unwritable(self.path.as_ref(), &error);
        let index = self.index.lock();
        let mut draft = None;
        if let Some(path) = &self.path {
            // Through a link, so that the link stays one.
            let target = std::fs::canonicalize(path).unwrap_or_else(|_| path.clone());
            let beside = tempfile::TempPath::try_from_path(with_suffix(&target, ".tmp")).map_err(failed)?;
            let file = File::create(&beside).map_err(failed)?;
            if let Ok(old) = target.metadata() {
                file.set_permissions(old.permissions()).map_err(failed)?;
            }
            self.writer =
                ResultWriter::new(Box::new(file), Format::of(path)?, &index.columns, &index.task_factory.answer_fields)
                    .map_err(failed)?;
            draft = Some((beside, target));
        }
        if has_results {
            // On a stream a task that is about to run again would otherwise appear twice.
            let is_wanted = |id: &str| if self.path.is_some() { Ok(true) } else { index.is_settled(id) };
            ended(&index, self.archive.as_ref(), self.path.is_some(), &mut |id, line| {
                if is_wanted(id)? { self.writer.write(line).map_err(failed) } else { Ok(()) }
            })?;
        }
        self.writer.flush().map_err(failed)?;
        draft.map_or(Ok(()), |(beside, target)| beside.persist(target).map_err(|error| failed(error.error)))
    }
}

type Visit<'a> = dyn FnMut(&str, &str) -> Result<(), JobError> + 'a;

/// Visits the id and line of each ended task in input order, and then, with `strays`, of those
/// whose rows are no longer in the input.
fn ended(index: &Index, archive: Option<&Archive>, strays: bool, visit: &mut Visit<'_>) -> Result<(), JobError> {
    let _snapshot = archive.map(Archive::snapshot).transpose()?;
    let mut visited = 0;
    index.for_each_id(|id| {
        let line = archive.map_or_else(|| index.result_line(id), |archive| Ok(archive.result_line(id)?))?;
        visited += u64::from(line.is_some());
        line.map_or(Ok(()), |line| visit(id, &line))
    })?;
    let Some(archive) = archive.filter(|_| strays) else { return Ok(()) };
    let mut filter = TaskFilter { limit: Some(256), ..TaskFilter::default() };
    let all = archive.count_ended()?;
    while visited < all {
        let page = archive.tasks(&filter)?;
        let Some(last) = page.last() else { break };
        filter.after = last.cursor;
        for result in page.iter().filter_map(|task| task.result.as_ref()) {
            if !index.has(&result.id)? {
                visited += 1;
                visit(&result.id, &serde_json::to_string(result).map_err(JobError::new)?)?;
            }
        }
    }
    Ok(())
}

fn unwritable(path: Option<&PathBuf>, error: &io::Error) -> JobError {
    let name = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
    JobError::new(format!("the output{name} cannot be written: {error}"))
}
