//! Decides for each task whether it runs, and how, by what the store has of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::edits::{EditedTask, Edits};
use super::redo::ActiveRedo;
use super::row::CheckedRow;
use super::rules::{Rules, changed_row_error};
use crate::agent::{Past, Status};
use crate::job::Result;
use crate::runtime::{Scorer, Task};
use crate::store::Archive;
use crate::store::sqlite::{ReadAhead, StoredTask};

/// Counts of the tasks within the limit or the sample.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// `None` until every row has been read.
    pub(super) total: Option<u64>,
    /// Both leave out those that run again, or go to a judge.
    pub(super) completed_before: u64,
    pub(super) failed_before: u64,
    /// Ended tasks that only go to a judge.
    pub(super) to_judge: u64,
    /// Tasks without a result that a redo or a retry does not take. They are no part of the total.
    pub(super) left_out: u64,
    /// Whether any task that is to run or be judged has a result, which it will replace.
    pub(super) replaces_results: bool,
}

pub(super) struct Planner {
    pub(super) rules: Rules,
    /// The name of the task file, for errors.
    pub(super) source: String,
    pub(super) redo: Option<ActiveRedo>,
    pub(super) edits: Edits,
    /// The tasks that have been decided.
    decided: u64,
    /// Those that a redo leaves open, and that keep an earlier result.
    open_with_result: u64,
    stored: ReadAhead,
    /// Under a lock of their own, since the index's is held while files are read and written.
    pub(super) counts: Arc<Mutex<Counts>>,
}

impl Planner {
    pub(super) fn new(rules: Rules, source: String, redo: Option<ActiveRedo>, edits: Edits) -> Self {
        Self {
            rules,
            source,
            redo,
            edits,
            decided: 0,
            open_with_result: 0,
            stored: <_>::default(),
            counts: Arc::default(),
        }
    }

    /// Whether every row has been read.
    pub(super) fn is_finished(&self) -> bool {
        self.counts.lock().total.is_some()
    }

    /// To be called once every row has been read.
    pub(super) fn finish(&self) -> Result<()> {
        if let Some(redo) = &self.redo {
            redo.check_all_seen(&self.source)?;
        }
        let mut counts = self.counts.lock();
        counts.total = Some(self.decided - counts.left_out - self.open_with_result);
        Ok(())
    }

    /// Notes that the file has this row and task, whether or not the run takes them.
    pub(super) fn see(&mut self, row: &str, task: &str) {
        if let Some(redo) = &mut self.redo {
            redo.see(row);
            redo.see(task);
        }
    }

    /// For a row that the run may not take. An edit is still followed and a change refused, but a change is not
    /// recorded as accepted.
    pub(super) fn check_unchanged(&self, row: &CheckedRow, earlier_run: Option<&Archive>) -> Result<()> {
        let Some(archive) = earlier_run else { return Ok(()) };
        for task in self.rules.repeats.ids(&row.id) {
            if let Some(mut stored) = archive.stored_task(&task)? {
                self.compare(row, &task, archive, &mut stored)?;
            }
        }
        Ok(())
    }

    /// Follows an edit of the row, and brings `stored` up to date. Returns whether the row has changed instead, which
    /// fails unless the run accepts changes.
    fn compare(&self, row: &CheckedRow, task: &str, archive: &Archive, stored: &mut StoredTask) -> Result<bool> {
        if stored.fingerprint == row.fingerprint() && !self.edits.rescores(*stored, false) {
            return Ok(false);
        }
        let is_changed = self.edits.follow_unless_changed(&EditedTask { archive, id: task, stored: *stored, row })?;
        if is_changed && !self.rules.accept_changes {
            let place = format!("{}, line {}", self.source, row.line);
            return Err(changed_row_error(&place, task, self.redo.is_some()));
        }
        *stored = archive.stored_task(task)?.unwrap_or(*stored);
        Ok(is_changed)
    }

    /// Counts a task of `row`, and says how it is to run, if at all.
    pub(super) fn decide(
        &mut self,
        row: &CheckedRow,
        task: &str,
        earlier_run: Option<&Archive>,
    ) -> Result<Option<Past>> {
        self.decided += 1;
        let Some(archive) = earlier_run else { return Ok((!self.rules.cancels_batches).then_some(Past::None)) };
        // What was read ahead would be stale once tasks have moved to other rows.
        let stored =
            if self.rules.follows_rows { archive.stored_task(task)? } else { self.stored.take(archive, task)? };
        let Some(mut stored) = stored else {
            if !self.starts(row, task, archive)? {
                self.counts.lock().left_out += 1;
                return Ok(None);
            }
            return Ok((!self.rules.cancels_batches).then_some(Past::None));
        };
        let is_changed = self.compare(row, task, archive, &mut stored)?;
        let has_result = stored.state != Status::Open || archive.has_result(task)?;
        if stored.state == Status::Open
            && let Some(redo) = &self.redo
            && !redo.continues(archive, task, stored, row)?
        {
            // A change is not recorded as accepted, since the run that continues the task has to act on it.
            if has_result {
                self.open_with_result += 1;
            } else {
                self.counts.lock().left_out += 1;
            }
            return Ok(None);
        }
        let mode = self.mode_of(row, task, archive, stored, is_changed)?;
        if mode.is_some() && has_result {
            self.counts.lock().replaces_results = true;
        }
        if self.rules.cancels_batches && mode.is_some() {
            return Ok(archive.waits_for_batch(task)?.then_some(Past::Continue));
        }
        Ok(mode)
    }

    /// Whether a task that has never run is to start.
    fn starts(&self, row: &CheckedRow, task: &str, archive: &Archive) -> Result<bool> {
        match &self.redo {
            Some(redo) => redo.starts(archive, task, row, self.rules.repeats),
            None => Ok(!self.rules.retries_sample()),
        }
    }

    fn mode_of(
        &self,
        row: &CheckedRow,
        task: &str,
        archive: &Archive,
        mut stored: StoredTask,
        is_changed: bool,
    ) -> Result<Option<Past>> {
        if is_changed {
            self.edits.accept(&EditedTask { archive, id: task, stored, row })?;
            stored = archive.stored_task(task)?.unwrap_or(stored);
        }
        if stored.state == Status::Open {
            return Ok(Some(if is_changed { archive.state(task)?.after_change_of_row() } else { Past::Continue }));
        }
        if matches!(stored.state, Status::Failed(kind) if self.rules.retries(kind)) {
            return Ok(Some(Past::Restart));
        }
        if let Some(redo) = &self.redo
            && redo.selects(archive, task, stored, row)?
        {
            return Ok(Some(Past::Restart));
        }
        let needs_judge = self.needs_judge(archive, task, stored)?;
        let mut counts = self.counts.lock();
        if needs_judge {
            counts.to_judge += 1;
            return Ok(Some(Past::Continue));
        }
        if stored.state == Status::Completed {
            counts.completed_before += 1;
        } else {
            counts.failed_before += 1;
        }
        Ok(None)
    }

    /// Other scores are renewed in the store, without the runtime.
    fn needs_judge(&self, archive: &Archive, task: &str, stored: StoredTask) -> Result<bool> {
        let Some(version) = stored.scored else { return Ok(true) };
        let Some(scores) = &self.edits.scores else { return Ok(false) };
        if stored.state != Status::Completed || !scores.has_judges() {
            return Ok(false);
        }
        Ok(scores.version() != version || archive.scoring(task)?.is_some_and(|scoring| scoring.has_failed_judge()))
    }

    pub(super) fn prepare(&self, mut task: Task, id: &str, past: Past) -> Task {
        (task.key, task.past) = (self.rules.repeats.key_of(id), past);
        match &self.redo {
            Some(redo) => task.nonce(redo.nonce(id)),
            None => task,
        }
    }
}
