//! Compares a row with its stored task. An edit that no model or tool would see is followed: the task's `input` and
//! its scores become those of the row as it now is.

use std::sync::Arc;

use super::row::CheckedRow;
use crate::agent::{Edit, Start, Status, TaskResult, TaskState};
use crate::job::eval::Scores;
use crate::job::eval::verdicts::score_from_journal;
use crate::media::Attachment;
use crate::store::sqlite::StoredTask;
use crate::store::sqlite::format::row_fingerprint;
use crate::store::{Archive, StoreError};

pub(super) struct Edits {
    pub(super) scores: Option<Arc<Scores>>,
    /// Set while a cluster's workers may be adding to the journals, so that no other process can.
    pub(super) must_wait: bool,
}

/// A task whose row is not as the store last saw it.
pub(super) struct EditedTask<'a> {
    pub(super) archive: &'a Archive,
    pub(super) id: &'a str,
    pub(super) stored: StoredTask,
    pub(super) row: &'a CheckedRow,
}

impl Edits {
    /// Whether a task is to be scored again here, where its journal is at hand, even if its row is as it was.
    pub(super) fn rescores(&self, stored: StoredTask, is_changed: bool) -> bool {
        let scores = self.scores.as_ref().filter(|scores| scores.need_journal());
        scores.zip(stored.scored).is_some_and(|(scores, version)| scores.may_be_outdated(version, is_changed))
    }

    /// Follows the edit, unless the row has changed and that has yet to be accepted. Returns whether it has.
    pub(super) fn follow_unless_changed(&self, task: &EditedTask<'_>) -> Result<bool, StoreError> {
        let Some(start) = task.archive.current_start(task.id)? else { return Ok(true) };
        if task.row.has_changed_since(&start) && !was_accepted(task, &start)? {
            return Ok(true);
        }
        if !self.must_wait {
            task.archive.atomically(|| self.take_in(task, &start))?;
        }
        Ok(false)
    }

    /// Has the store remember that the task may stand although its row has changed.
    pub(super) fn accept(&self, task: &EditedTask<'_>) -> Result<(), StoreError> {
        let Some(start) = task.archive.current_start(task.id)? else { return Ok(()) };
        if self.must_wait {
            return note_accepted(task, &start);
        }
        task.archive.atomically(|| self.take_in(task, &start))
    }

    fn take_in(&self, task: &EditedTask<'_>, start: &Start) -> Result<(), StoreError> {
        let EditedTask { archive, id, stored, row } = *task;
        let is_changed = row.has_changed_since(start);
        if is_changed {
            note_accepted(task, start)?;
        }
        // The answer to another question keeps the row that asked it, with that row's labels.
        let (input, attachments) =
            if is_changed { (&start.input, &start.attachments) } else { (&row.fields, &row.attachments) };
        let is_edited = *input != start.input
            || !attachments.iter().map(Attachment::name).eq(start.attachments.iter().map(Attachment::name));
        if is_edited {
            let edit = Edit { input: input.clone(), attachments: attachments.clone() };
            archive.record_edit(stored, edit)?;
        }
        if stored.state == Status::Open {
            self.renew_earlier_result(task)?;
        } else if (is_edited || self.rescores(stored, is_changed))
            && let Some(result) = archive.result(id)?
        {
            self.renew(task, TaskResult { input: input.clone(), ..result }, attachments, is_edited)?;
        }
        archive.set_fingerprint(id, row.fingerprint())
    }

    /// For a task that is being run again, and shows its earlier result meanwhile.
    fn renew_earlier_result(&self, task: &EditedTask<'_>) -> Result<(), StoreError> {
        let EditedTask { archive, id, row, .. } = *task;
        if let Some(result) = archive.result(id)?.filter(|result| result.input != row.fields)
            && archive.start_of_result(id)?.is_some_and(|start| !row.has_changed_since(&start))
        {
            self.renew(task, TaskResult { input: row.fields.clone(), ..result }, &row.attachments, true)?;
        }
        Ok(())
    }

    fn renew(
        &self,
        task: &EditedTask<'_>,
        result: TaskResult,
        attachments: &[Attachment],
        is_edited: bool,
    ) -> Result<(), StoreError> {
        let scoring = match &self.scores {
            Some(scores) => {
                let journal = if scores.need_journal() {
                    task.archive.state(task.id)?.up_to_result()
                } else {
                    TaskState::default()
                };
                Some(score_from_journal(scores, &result, &journal, attachments, &Default::default()))
            }
            None => None,
        };
        if !is_edited && scoring == task.archive.scoring(task.id)? {
            return Ok(());
        }
        task.archive.replace_result(task.stored, &result, scoring)
    }
}

fn was_accepted(task: &EditedTask<'_>, start: &Start) -> Result<bool, StoreError> {
    let EditedTask { archive, stored, row, .. } = *task;
    // An earlier release accepted a change by taking in the row's fingerprint, which had no origin.
    if stored.fingerprint == row_fingerprint(&row.fields, &row.attachments, None, None) {
        return Ok(true);
    }
    row.question().map_or(Ok(false), |question| archive.has_accepted(stored, start, question))
}

fn note_accepted(task: &EditedTask<'_>, start: &Start) -> Result<(), StoreError> {
    task.row.question().map_or(Ok(()), |question| task.archive.accept_question(task.stored, start, question))
}
