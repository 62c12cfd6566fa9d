//! Decides for each task whether it runs, and how, by what the store has of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::changes::{Affected, changed_rows};
use super::edits::{EditedTask, Edits};
use super::row::CheckedRow;
use super::rules::Rules;
use super::selection::{Choice, Selection};
use crate::agent::{Past, Status};
use crate::job::Result;
use crate::report::VariantProgress;
use crate::runtime::Scorer;
use crate::store::Archive;
use crate::store::sqlite::{ReadAhead, StoredTask};

/// Counts of the tasks within the limit or the sample.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// `None` until every row has been read.
    pub(super) total: Option<u64>,
    /// Both leave out those that run again, or go to a judge.
    pub(super) completed_before: u64,
    pub(super) failed_before: u64,
    /// The same three for each variant, as far as the rows have been read.
    pub(super) variants: BTreeMap<Arc<str>, VariantProgress>,
    /// Queued tasks that will take the outcome of another.
    pub(super) duplicates: u64,
    /// Ended tasks that only go to a judge.
    pub(super) to_judge: u64,
    /// Tasks without a result that a redo or a retry does not take. They are no part of the total.
    pub(super) left_out: u64,
    /// Whether any task that is to run or be judged has a result, which it will replace.
    pub(super) replaces_results: bool,
}

/// What becomes of a task in this run.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// `None` if it is not submitted.
    pub(super) past: Option<Past>,
    /// What the store has of it, unless its row now asks something else.
    pub(super) state: Option<Status>,
    /// Whether it is to reuse no earlier reply.
    pub(super) asks_again: bool,
    /// Whether it is part of the run's total.
    counts: bool,
}

pub(super) struct Planner {
    pub(super) rules: Rules,
    /// The name of the task file, for errors.
    pub(super) source: String,
    pub(super) selection: Selection,
    pub(super) edits: Edits,
    /// The variants that are not as they were last run. It tells for the tasks whose start does not.
    pub(super) changed_variants: Vec<Arc<str>>,
    changed_rows: Option<ChangedRows>,
    total: u64,
    stored: ReadAhead,
    /// Under a lock of their own, since the index's is held while files are read and written.
    pub(super) counts: Arc<Mutex<Counts>>,
}

/// The changes of rows that the run has no consent to.
struct ChangedRows {
    first_task: String,
    first_line: u64,
    last_number: u64,
    affected: Affected,
}

impl Planner {
    pub(super) fn new(rules: Rules, source: String, selection: Selection, edits: Edits) -> Self {
        Self {
            rules,
            source,
            selection,
            edits,
            changed_variants: Vec::new(),
            changed_rows: None,
            total: 0,
            stored: <_>::default(),
            counts: Arc::default(),
        }
    }

    /// Whether every row has been read.
    pub(super) fn is_finished(&self) -> bool {
        self.counts.lock().total.is_some()
    }

    /// To be called once every row has been read.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.refuse_changed_rows()?;
        if let Some(redo) = &self.selection.redo {
            redo.check_all_seen(&self.source)?;
        }
        self.counts.lock().total = Some(self.total);
        Ok(())
    }

    /// Fails if a row has changed since this was last called, unless the run accepts changes.
    pub(super) fn refuse_changed_rows(&mut self) -> Result<()> {
        let Some(ChangedRows { first_task, first_line, affected, .. }) = self.changed_rows.take() else {
            return Ok(());
        };
        let place = format!("{}, line {first_line}", self.source);
        Err(changed_rows(&place, &first_task, &affected, self.selection.redo.is_some()))
    }

    /// Notes that the file has this row and task, whether or not the run takes them.
    pub(super) fn see(&mut self, row: &str, task: &str) {
        if let Some(redo) = &mut self.selection.redo {
            redo.see(row);
            redo.see(task);
        }
    }

    /// For a task that the run may not take. An edit is still followed and a change refused, but a change is not
    /// recorded as accepted. Returns what the store has of the task, unless its row has changed.
    pub(super) fn check_unchanged(
        &mut self,
        row: &CheckedRow,
        task: &str,
        archive: &Archive,
    ) -> Result<Option<Status>> {
        let Some(mut stored) = archive.stored_task(task)? else { return Ok(None) };
        Ok((!self.compare(row, task, archive, &mut stored)?).then_some(stored.state))
    }

    /// Follows an edit of the row, and brings `stored` up to date. Returns whether the row has changed instead.
    fn compare(&mut self, row: &CheckedRow, task: &str, archive: &Archive, stored: &mut StoredTask) -> Result<bool> {
        if stored.fingerprint == row.fingerprint() && !self.edits.rescores(*stored, false) {
            return Ok(false);
        }
        let is_changed = self.edits.follow_unless_changed(&EditedTask { archive, id: task, stored: *stored, row })?;
        if is_changed && !self.rules.rerun.accepts_changes {
            let changed = self.changed_rows.get_or_insert_with(|| ChangedRows {
                first_task: task.to_owned(),
                first_line: row.line,
                last_number: 0,
                affected: Affected::default(),
            });
            if let Some(result) = archive.result(task)? {
                let is_new_row = std::mem::replace(&mut changed.last_number, row.number) != row.number;
                changed.affected.add(is_new_row, &result, None);
            }
        }
        *stored = archive.stored_task(task)?.unwrap_or(*stored);
        Ok(is_changed)
    }

    /// Counts a task of `row`, and says how it is to run, if at all.
    pub(super) fn decide(&mut self, row: &CheckedRow, task: &str, earlier_run: Option<&Archive>) -> Result<Plan> {
        let plan = self.plan(row, task, earlier_run)?;
        self.total += u64::from(plan.counts);
        if self.rules.naming.has_variants && plan.counts {
            self.counts.lock().variants.entry(row.factory.variant_name()).or_default().total += 1;
        }
        Ok(plan)
    }

    fn plan(&mut self, row: &CheckedRow, task: &str, earlier_run: Option<&Archive>) -> Result<Plan> {
        let new = Plan {
            past: (!self.rules.cancels_batches).then_some(Past::None),
            state: None,
            asks_again: false,
            counts: true,
        };
        let left = Plan { past: None, counts: false, ..new };
        let Some(archive) = earlier_run else { return Ok(new) };
        // What was read ahead would be stale once tasks have moved to other rows.
        let stored =
            if self.rules.follows_rows { archive.stored_task(task)? } else { self.stored.take(archive, task)? };
        let Some(mut stored) = stored else {
            if self.selection.choose(archive, task, None, row)? == Choice::Leave {
                self.counts.lock().left_out += 1;
                return Ok(left);
            }
            return Ok(new);
        };
        let is_changed = self.compare(row, task, archive, &mut stored)?;
        if is_changed && !self.rules.rerun.accepts_changes {
            return Ok(left);
        }
        let is_open = stored.state == Status::Open;
        let has_result = !is_open || archive.has_result(task)?;
        if is_open && self.selection.choose(archive, task, Some(stored), row)? == Choice::Leave {
            // A change is not recorded as accepted, since the run that continues the task has to act on it.
            self.counts.lock().left_out += u64::from(!has_result);
            return Ok(left);
        }
        if is_changed {
            self.edits.accept(&EditedTask { archive, id: task, stored, row })?;
            stored = archive.stored_task(task)?.unwrap_or(stored);
        }
        let mut past = match is_open {
            true if is_changed => Some(archive.state(task)?.after_change_of_row()),
            true => Some(Past::Continue),
            false => self.past_of_ended(row, task, archive, stored)?,
        };
        self.counts.lock().replaces_results |= past.is_some() && has_result;
        if self.rules.cancels_batches && past.is_some() {
            past = archive.waits_for_batch(task)?.then_some(Past::Continue);
        }
        let asks_again = past == Some(Past::Restart) && !is_open && self.is_as_before(row, task, archive)?;
        Ok(Plan { past, state: (!is_changed).then_some(stored.state), asks_again, counts: true })
    }

    fn past_of_ended(
        &self,
        row: &CheckedRow,
        task: &str,
        archive: &Archive,
        stored: StoredTask,
    ) -> Result<Option<Past>> {
        if self.selection.choose(archive, task, Some(stored), row)? == Choice::Restart {
            return Ok(Some(Past::Restart));
        }
        let needs_judge = self.needs_judge(archive, task, stored)?;
        let mut counts = self.counts.lock();
        if needs_judge {
            counts.to_judge += 1;
            return Ok(Some(Past::Continue));
        }
        let is_completed = stored.state == Status::Completed;
        *if is_completed { &mut counts.completed_before } else { &mut counts.failed_before } += 1;
        if self.rules.naming.has_variants {
            counts.variants.entry(row.factory.variant_name()).or_default().add(is_completed);
        }
        Ok(None)
    }

    /// Whether neither the row nor the job has changed since the task's result, so that an earlier reply could only
    /// repeat it.
    fn is_as_before(&self, row: &CheckedRow, task: &str, archive: &Archive) -> Result<bool> {
        if !self.rules.reuses_replies() {
            return Ok(false);
        }
        let Some(start) = archive.start_of_result(task)? else { return Ok(false) };
        let is_same_job = match start.origin.and_then(|origin| origin.job) {
            Some(job) => Some(job) == row.factory.job,
            None => !self.changed_variants.contains(&row.factory.variant_name()),
        };
        Ok(is_same_job && !row.has_changed_since(&start))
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
}
