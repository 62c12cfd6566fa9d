//! Writes a run's results. They are appended as they come, and a file is put in input order at the end.
//!
//! Once a run replaces earlier results, its file is instead rewritten from the store every so often. It then has
//! exactly one line for each such task at any moment, which is the old one until the new attempt has ended.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::time::Instant;

use super::draft::{Draft, unwritable};
use super::files::back_up;
use super::planner::Counts;
use super::{Digest, Index};
use crate::agent::TaskResult;
use crate::job::data::results::{
    Fields, Finished, Format, InputFields, MAX_WORKBOOK_RESULTS, Output, ResultWriter, Target,
};
use crate::job::{JobError, Result};
use crate::store::sqlite::{Archive, TaskFilter};

const RESULTS_PER_FLUSH: usize = 1024;
const TASKS_PER_PAGE: u32 = 256;
/// So many earlier results are written while the first tasks run. With fewer, it is worth more that an error in
/// writing them shows before any request.
const MANY_RESULTS: u64 = 10_000;
/// The shortest time between two rewrites of a file.
const REWRITE_INTERVAL: Duration = Duration::from_millis(250);
/// A large file is rewritten less often, so that it takes at most one part in this many of the run's time.
const PAUSE_PER_REWRITE: u32 = 20;

pub(super) struct Sink {
    /// `None` if the output is a stream.
    pub(super) path: Option<PathBuf>,
    /// A JSON Lines file that gets all results too, at the end.
    copy: Option<PathBuf>,
    /// `None` if the file can only be written whole, has yet to be started, or has been rewritten.
    writer: Option<ResultWriter>,
    /// A file that has yet to get the earlier results. The archive is then frozen, so that it shows only those.
    unstarted: Option<Draft>,
    /// Of what has been written to the file.
    pub(super) digest: Digest,
    /// Whether the file has to be put in order at the end, even if no result comes.
    needs_rewrite: bool,
    /// Where the file was copied to, each time that it was found edited.
    backups: Vec<PathBuf>,
    cut_cells: u64,
    pub(super) index: Arc<Mutex<Index>>,
    pub(super) counts: Arc<Mutex<Counts>>,
    archive: Option<Archive>,
}

/// What became of an output that is a file.
pub(super) struct WrittenFile {
    pub(super) digest: u64,
    /// Where it was copied to, if it was edited during the run.
    pub(super) backups: Vec<PathBuf>,
    /// The cells whose text was too long for a workbook.
    pub(super) cut_cells: u64,
}

/// The order in which a file gets the stored results.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Input,
    /// Several times faster to read, for a file that is put in order later.
    Stored,
}

impl Sink {
    /// Starts with the tasks that have ended before, which also repairs a line torn by a crash.
    pub(super) fn open(
        output: Output,
        copy: Option<PathBuf>,
        index: Arc<Mutex<Index>>,
        archive: Option<Archive>,
    ) -> Result<Self> {
        let locked = index.lock();
        let results = Results { index: &locked, archive: archive.as_ref() };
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
                unstarted = Some(Draft::create(&path, &locked, &locked.columns, &digest)?);
                archive.freeze()?;
                (Some(path), None)
            }
            Target::File(path) => {
                let order = if is_only_appended(&locked)? { Order::Stored } else { Order::Input };
                let writer = rewrite_file(&path, &locked, earlier, order, &digest)?.writer;
                (Some(path), writer)
            }
            Target::Stream(stream, format) => {
                let writer = ResultWriter::new(
                    stream,
                    format,
                    Fields { input: &InputFields::default(), answer: &Default::default(), scores: &[] },
                );
                let mut writer = writer.map_err(|error| unwritable(None, &error))?;
                start_stream(&mut writer, earlier)?;
                (None, Some(writer))
            }
        };
        // Rows that are yet to be read will change a file's order and its columns, and a queued task may never start.
        let needs_rewrite = writer.is_none() || !locked.planner.is_finished() || locked.rows.has_queued()?;
        let counts = Arc::clone(&locked.planner.counts);
        drop(locked);
        Ok(Self {
            path,
            copy,
            writer,
            unstarted,
            digest,
            needs_rewrite,
            backups: Vec::new(),
            cut_cells: 0,
            index,
            counts,
            archive,
        })
    }

    /// Writes results until their channel closes. It blocks, and so needs a thread of its own.
    pub(super) async fn drain(mut self, mut results: mpsc::Receiver<TaskResult>) -> Result<Option<WrittenFile>> {
        if let (Some(mut draft), Some(archive)) = (self.unstarted.take(), &self.archive) {
            archive.for_each_stored_result(|_, line| draft.write(line))?;
            archive.unfreeze()?;
            self.writer = draft.finish()?.writer;
        }
        let is_growing_file = self.path.is_some() && self.writer.is_some();
        let mut received = Vec::new();
        let mut next_rewrite = Instant::now();
        while results.recv_many(&mut received, RESULTS_PER_FLUSH).await > 0 {
            self.needs_rewrite = true;
            let replaces_results = self.counts.lock().replaces_results;
            if replaces_results && is_growing_file {
                received.clear();
                if skip_until(next_rewrite, &mut results).await {
                    let began = Instant::now();
                    self.rewrite()?;
                    next_rewrite = Instant::now() + REWRITE_INTERVAL.max(began.elapsed() * PAUSE_PER_REWRITE);
                }
                continue;
            }
            for result in received.drain(..) {
                self.append(&result, replaces_results)?;
            }
            self.flush()?;
        }
        if let Some(archive) = &self.archive {
            self.needs_rewrite |= self.index.lock().follow_waiting_edits(archive)?;
        }
        if let Some(copy) = &self.copy {
            self.write_all(copy, &Digest::default())?;
        }
        if self.path.is_none() {
            self.write_unreplaced()?;
            return Ok(None);
        }
        if self.needs_rewrite {
            self.rewrite()?;
        }
        Ok(Some(WrittenFile { digest: self.digest.value(), backups: self.backups, cut_cells: self.cut_cells }))
    }

    /// Replaces the file with all results, in input order.
    fn rewrite(&mut self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        // Windows may refuse to replace a file that is open.
        self.writer = None;
        if Digest::of_file(path).is_ok_and(|found| found != self.digest.value()) {
            self.backups.push(back_up(path)?);
        }
        let digest = Digest::default();
        self.cut_cells = self.write_all(path, &digest)?.cut_cells;
        self.digest.copy_from(&digest);
        Ok(())
    }

    fn write_all(&self, path: &Path, digest: &Digest) -> Result<Finished> {
        let index = self.index.lock();
        let results = Results { index: &index, archive: self.archive.as_ref() };
        rewrite_file(path, &index, Some(results), Order::Input, digest)
    }

    /// Ends a stream with the earlier results of the tasks that were to run again, and did not end.
    fn write_unreplaced(&mut self) -> Result<()> {
        let (Some(archive), Some(writer)) = (&self.archive, &mut self.writer) else { return Ok(()) };
        if !self.counts.lock().replaces_results {
            return Ok(());
        }
        let mut after = 0;
        loop {
            // A statement of its own, so that the lock is free while the stream blocks.
            let next = self.index.lock().rows.next_queued_without_result(after)?;
            let Some((turn, id)) = next else { return self.flush() };
            after = turn;
            if let Some(line) = archive.result_line(&id)? {
                writer.write(&line).map_err(|error| unwritable(None, &error))?;
            }
        }
    }

    fn append(&mut self, result: &TaskResult, replaces_results: bool) -> Result<()> {
        let line = serde_json::to_string(result).map_err(JobError::new)?;
        if let Some(writer) = &mut self.writer {
            writer.write(&line).map_err(|error| unwritable(self.path.as_deref(), &error))?;
        }
        // Without a store, only the index can give the line back when the file is put in order. A stream has to know
        // which results it has replaced.
        let is_kept = if self.path.is_some() { self.archive.is_none() } else { replaces_results };
        if is_kept {
            self.index.lock().rows.keep_result(&result.id, &line)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        writer.flush().map_err(|error| unwritable(self.path.as_deref(), &error))
    }
}

/// Drops the results that come before `deadline`, which the store has too. Returns false if their channel closes.
async fn skip_until(deadline: Instant, results: &mut mpsc::Receiver<TaskResult>) -> bool {
    loop {
        match results.try_recv() {
            Err(TryRecvError::Disconnected) => return false,
            _ if Instant::now() >= deadline => return true,
            Ok(_) => {}
            Err(TryRecvError::Empty) => crate::threads::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Finds out now what would keep a file from being written at the end, and takes the `digest` of what it holds.
fn check_whole_file(path: &Path, index: &Index, digest: &Digest) -> Result<()> {
    let tasks = index.planner.counts.lock().total.unwrap_or(0);
    if Format::of(path)? == Format::Workbook && tasks > MAX_WORKBOOK_RESULTS {
        return Err(JobError::file(
            path,
            format!("a sheet holds {MAX_WORKBOOK_RESULTS} results, and there are {tasks} tasks"),
        ));
    }
    let failed = |error: io::Error| unwritable(Some(path), &error);
    Draft::create(path, index, &index.columns, &Digest::default())?;
    if let Ok(mut file) = File::open(path) {
        io::copy(&mut file, &mut digest.clone()).map_err(failed)?;
    }
    Ok(())
}

/// Replaces the file with one that holds `results`.
fn rewrite_file(
    path: &Path,
    index: &Index,
    results: Option<Results<'_>>,
    order: Order,
    digest: &Digest,
) -> Result<Finished> {
    let Some(results) = results else { return Draft::create(path, index, &index.columns, digest)?.finish() };
    let _snapshot = results.archive.map(Archive::snapshot).transpose()?;
    let mut input = index.columns.clone();
    if order == Order::Input && Format::of(path)? != Format::JsonLines {
        results.add_fields_not_in_input(&mut input)?;
    }
    let mut draft = Draft::create(path, index, &input, digest)?;
    results.for_each(order, |line| draft.write(line))?;
    draft.finish()
}

/// Whether the earlier results are many, and none of them will change in this run.
fn may_start_late(index: &Index) -> Result<bool> {
    let counts = index.planner.counts.lock().clone();
    let are_many = counts.completed_before + counts.failed_before >= MANY_RESULTS;
    Ok(are_many && is_only_appended(index)?)
}

/// Whether there are tasks to run, and none of them is going to replace a result.
fn is_only_appended(index: &Index) -> Result<bool> {
    let counts = index.planner.counts.lock().clone();
    Ok(counts.total.is_some() && !counts.replaces_results && index.rows.has_queued()?)
}

/// A stream cannot take a line back, so it starts without the results that this run may replace.
fn start_stream(writer: &mut ResultWriter, earlier: Option<Results<'_>>) -> Result<()> {
    let failed = |error: io::Error| unwritable(None, &error);
    if let Some(results) = earlier {
        let _snapshot = results.archive.map(Archive::snapshot).transpose()?;
        let replaces_results = results.index.planner.counts.lock().replaces_results;
        results.for_each_in_input(|id, line| {
            if replaces_results && results.index.rows.is_queued(id)? {
                return Ok(());
            }
            writer.write(line).map_err(failed)
        })?;
    }
    writer.flush().map_err(failed)
}

/// The results of ended tasks: from the store, or without one from the index.
#[derive(Clone, Copy)]
struct Results<'a> {
    index: &'a Index,
    archive: Option<&'a Archive>,
}

impl Results<'_> {
    fn for_each(self, order: Order, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        if let (Some(archive), Order::Stored) = (self.archive, order) {
            return archive.for_each_stored_result(|_, line| visit(line));
        }
        let in_input = self.for_each_in_input(|_, line| visit(line))?;
        self.for_each_not_in_input(in_input, &mut visit)
    }

    /// A result whose row has left the input may have fields that no row has now.
    fn add_fields_not_in_input(self, input: &mut InputFields) -> Result<()> {
        let in_input = self.for_each_in_input(|_, _| Ok(()))?;
        self.for_each_not_in_input(in_input, |line| {
            input.add(&serde_json::from_str::<Value>(line).map_err(JobError::new)?["input"]);
            Ok(())
        })
    }

    /// Visits the id and the line of each row's result, in input order, and returns how many there are.
    fn for_each_in_input(self, mut visit: impl FnMut(&str, &str) -> Result<()>) -> Result<u64> {
        let rows = &self.index.rows;
        let mut found = 0;
        rows.for_each_task(|id, _| -> Result<()> {
            let line = match self.archive {
                Some(archive) => archive.result_line(id)?,
                None => rows.result_line(id)?,
            };
            let Some(line) = line else { return Ok(()) };
            found += 1;
            visit(id, &line)
        })?;
        Ok(found)
    }

    /// Visits the line of each result whose row has left the input. Given how many are
    /// `in_input`, the search ends once the rest are found, and usually does not begin.
    fn for_each_not_in_input(self, in_input: u64, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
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
                visit(&serde_json::to_string(result).map_err(JobError::new)?)?;
            }
        }
        Ok(())
    }
}
