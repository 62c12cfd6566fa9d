//! Compares a row with its stored task. An edit that no model or tool would see is followed: the task's `input` and
//! its scores become those of the row as it now is.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::row::CheckedRow;
use super::rules::Rules;
use crate::agent::{BASE, Edit, Naming, Start, Status, TaskResult, TaskState};
use crate::job::eval::Scores;
use crate::job::eval::verdicts::score_from_journal;
use crate::job::setup::TaskFactory;
use crate::media::Attachment;
use crate::store::sqlite::format::row_fingerprint;
use crate::store::sqlite::{Manifest, StoredTask};
use crate::store::{Archive, StoreError};
use crate::text::name_key;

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

/// The variants of a store that a run does not take. They follow edits too, or they would be compared on other labels.
pub(super) struct OtherVariants {
    names: Vec<Arc<str>>,
    /// The [`name_key`] of each field that any run has read.
    used_fields: BTreeSet<String>,
}

impl OtherVariants {
    /// `None` if there are none, or if they are shelved.
    pub(super) fn of(manifest: &Manifest, chosen: &[Arc<TaskFactory>], rules: &Rules) -> Option<Self> {
        let mut names = manifest.variant_names();
        names.extend(names.is_empty().then(|| BASE.into()));
        names.retain(|name| chosen.iter().all(|factory| factory.variant_name() != *name));
        let used_fields = manifest.used_fields.as_ref()?.iter().map(|field| name_key(field)).collect();
        (!names.is_empty() && !rules.follows_rows).then_some(Self { names, used_fields })
    }

    /// Whether the two rows differ, and only in fields that no run has read.
    fn is_edit(&self, old: &Value, new: &Value) -> bool {
        let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return false };
        let mut differing = old.keys().chain(new.keys()).filter(|&field| old.get(field) != new.get(field));
        old != new && differing.all(|field| !self.used_fields.contains(&name_key(field)))
    }
}

impl Edits {
    pub(super) fn follow_in(
        &self,
        others: &OtherVariants,
        archive: &Archive,
        row: &CheckedRow,
        naming: Naming,
    ) -> Result<(), StoreError> {
        let keys = others.names.iter().flat_map(|name| naming.repeats.keys(&row.id, Some(name)));
        for id in keys.filter(|_| !self.must_wait).map(|key| key.id()) {
            if let Some(stored) = archive.stored_task(&id)?
                && let Some(start) = archive.current_start(&id)?
                && others.is_edit(&start.input, &row.fields)
            {
                let (input, attachments) = (row.fields.clone(), start.attachments.clone());
                archive.record_edit(stored, Edit { input: input.clone(), attachments })?;
                if let Some(result) = archive.result(&id)?.filter(|result| others.is_edit(&result.input, &input)) {
                    let task = EditedTask { archive, id: &id, stored, row };
                    self.renew(&task, TaskResult { input, ..result }, &start.attachments, true)?;
                }
                // Only its own variant can tell its fingerprint, so the next run of that looks at the row.
                archive.set_fingerprint(&id, 0)?;
            }
        }
        Ok(())
    }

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
