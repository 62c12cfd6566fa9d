//! Decides for each task whether it runs, and how, by what the store has of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::redo::ActiveRedo;
use super::row::CheckedRow;
use super::rules::{Rules, changed_row_error};
use crate::agent::{Event, TaskState};
use crate::job::JobError;
use crate::job::scores::Scores;
use crate::runtime::{Scorer, Task};
use crate::store::Archive;
use crate::store::sqlite::row_index::RunMode;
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
}

pub(super) struct Planner {
    pub(super) rules: Rules,
    /// The name of the task file, for errors.
    pub(super) source: String,
    pub(super) redo: Option<ActiveRedo>,
    pub(super) scores: Option<Arc<Scores>>,
    /// The tasks that have been decided.
    decided: u64,
    stored: ReadAhead,
    /// Whether any of them has a result, and is to run again or be judged.
    pub(super) reruns_ended: bool,
    /// Under a lock of their own, since the index's is held while files are read and written.
    pub(super) counts: Arc<Mutex<Counts>>,
}

impl Planner {
    pub(super) fn new(rules: Rules, source: String, redo: Option<ActiveRedo>, scores: Option<Arc<Scores>>) -> Self {
        Self {
            rules,
            source,
            redo,
            scores,
            decided: 0,
            stored: ReadAhead::default(),
            reruns_ended: false,
            counts: Arc::default(),
        }
    }

    /// Whether every row has been read.
    pub(super) fn is_finished(&self) -> bool {
        self.counts.lock().total.is_some()
    }

    /// To be called once every row has been read.
    pub(super) fn finish(&self) -> Result<(), JobError> {
        if let Some(redo) = &self.redo {
            redo.check_all_seen(&self.source)?;
        }
        self.counts.lock().total = Some(self.decided);
        Ok(())
    }

    /// Notes that the file has this row and task, whether or not the run takes them.
    pub(super) fn see(&mut self, row: &str, task: &str) {
        if let Some(redo) = &mut self.redo {
            redo.see(row);
            redo.see(task);
        }
    }

    /// For a row that the run may not take. Its change is still refused, but is not recorded as accepted.
    pub(super) fn check_unchanged(&self, row: &CheckedRow, earlier_run: Option<&Archive>) -> Result<(), JobError> {
        let Some(archive) = earlier_run else { return Ok(()) };
        for task in self.rules.repeats.task_ids(&row.id) {
            if let Some(stored) = archive.stored_task(&task)? {
                self.has_accepted_change(row, &task, stored)?;
            }
        }
        Ok(())
    }

    /// Fails on a change that is not accepted.
    fn has_accepted_change(&self, row: &CheckedRow, task: &str, stored: StoredTask) -> Result<bool, JobError> {
        let is_changed = stored.fingerprint != row.fingerprint();
        if is_changed && !self.rules.accept_changes {
            let place = format!("{}, line {}", self.source, row.line);
            return Err(changed_row_error(&place, task, self.redo.is_some()));
        }
        Ok(is_changed)
    }

    /// Counts a task of `row`, and says how it is to run, if at all.
    pub(super) fn decide(
        &mut self,
        row: &CheckedRow,
        task: &str,
        earlier_run: Option<&Archive>,
    ) -> Result<Option<RunMode>, JobError> {
        self.decided += 1;
        let stored = earlier_run.map(|archive| self.stored.take(archive, task)).transpose()?.flatten();
        let Some((archive, stored)) = earlier_run.zip(stored) else {
            return Ok((!self.rules.cancels_batches).then_some(RunMode::New));
        };
        let mode = self.mode_of(row, task, archive, stored)?;
        self.reruns_ended |= mode.is_some() && stored.state != TaskState::Open;
        if self.rules.cancels_batches && mode.is_some() {
            return Ok(archive.waits_for_batch(task)?.then_some(RunMode::Continue));
        }
        Ok(mode)
    }

    fn mode_of(
        &self,
        row: &CheckedRow,
        task: &str,
        archive: &Archive,
        stored: StoredTask,
    ) -> Result<Option<RunMode>, JobError> {
        let is_changed = self.has_accepted_change(row, task, stored)?;
        if is_changed {
            archive.set_fingerprint(task, row.fingerprint())?;
        }
        if stored.state == TaskState::Open {
            // A task that may have had an effect goes on as it began, so that the effect is not repeated.
            let restarts = is_changed && !has_started_a_call(archive, task)?;
            return Ok(Some(if restarts { RunMode::Restart } else { RunMode::Continue }));
        }
        if matches!(stored.state, TaskState::Failed(kind) if self.rules.retries(kind)) {
            return Ok(Some(RunMode::Restart));
        }
        if let Some(redo) = &self.redo
            && redo.selects(archive, task, stored, row)?
        {
            return Ok(Some(RunMode::Restart));
        }
        let mut counts = self.counts.lock();
        if self.needs_judge(stored) {
            counts.to_judge += 1;
            return Ok(Some(RunMode::Continue));
        }
        if stored.state == TaskState::Completed {
            counts.completed_before += 1;
        } else {
            counts.failed_before += 1;
        }
        Ok(None)
    }

    /// Other scores are renewed in the store, without the runtime.
    fn needs_judge(&self, stored: StoredTask) -> bool {
        let Some(version) = stored.scored else { return true };
        let is_stale = |scores: &Arc<Scores>| scores.has_judges() && scores.version() != version;
        stored.state == TaskState::Completed && self.scores.as_ref().is_some_and(is_stale)
    }

    pub(super) fn prepare(&self, task: Task, id: &str, mode: RunMode) -> Task {
        let mut task = task.id(id);
        if let Some(redo) = &self.redo {
            task = task.nonce(redo.nonce(id));
        }
        match mode {
            RunMode::New => task.known_to_be_new(),
            RunMode::Continue => task,
            RunMode::Restart => task.restart(),
        }
    }
}

fn has_started_a_call(archive: &Archive, task: &str) -> Result<bool, JobError> {
    Ok(archive.records(task)?.iter().any(|record| matches!(record.event, Event::CallStarted { withdrawn: false, .. })))
}
