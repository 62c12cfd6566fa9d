//! Makes a task follow an edit of its row, and remembers the changes that were accepted instead.
//!
//! Only the holder of the store may call these, and only for a task that is not being run.

use std::collections::HashMap;
use std::sync::Arc;

use super::scores::set_scores;
use super::{Archive, Snapshot, StoredTask};
use crate::agent::{Edit, Event, Original, Record, Scoring, Start, Status, TaskResult};
use crate::store::sqlite::{ResultRow, journal, queries, results};
use crate::store::{Result, StoreError};

impl Archive {
    /// Makes `changes` all or none, within the open [snapshot](Self::snapshot) if there is one.
    pub(crate) fn atomically<T>(&self, changes: impl FnOnce() -> Result<T>) -> Result<T> {
        let snapshot = self.db.is_autocommit().then(|| self.snapshot_to_write()).transpose()?;
        let outcome = changes()?;
        snapshot.map(Snapshot::commit).transpose()?;
        Ok(outcome)
    }

    /// Records an edit of the row of a task's current attempt.
    pub(crate) fn record_edit(&self, stored: StoredTask, edit: Edit) -> Result<()> {
        self.query(|db| journal::add(db, stored.key, [Event::Edited(Arc::new(edit))]).map(drop))
    }

    /// Has each duplicate name the row that ran by the id which that now has, or none if it is no longer a row.
    pub(crate) fn rename_originals(&self) -> Result<()> {
        let (mut duplicates, mut rows_by_nonce) = (Vec::new(), HashMap::new());
        self.for_each_stored_result(|task, _| {
            let state = self.state(task)?;
            match state.original() {
                Some(original) => duplicates.push((task.to_owned(), original.nonce)),
                None => {
                    let starts = state.records().iter().filter_map(Record::task_start);
                    rows_by_nonce.extend(starts.map(|start| (start.nonce, task.to_owned())));
                }
            }
            Ok::<_, StoreError>(())
        })?;
        let naming = self.manifest()?.naming();
        for (task, nonce) in duplicates {
            let row = rows_by_nonce.get(&nonce).map(|original| naming.key_of(original).row);
            self.rename_original(&task, row.as_deref().unwrap_or_default())?;
        }
        Ok(())
    }

    fn rename_original(&self, task: &str, row: &str) -> Result<()> {
        let (Some(stored), state) = (self.stored_task(task)?, self.state(task)?) else { return Ok(()) };
        let Some(original) = state.original().filter(|original| original.row != row) else { return Ok(()) };
        let renamed = Event::Duplicated(Arc::new(Original {
            row: row.to_owned(),
            is_renamed: true,
            ..Original::clone(original)
        }));
        self.query(|db| {
            journal::add(db, stored.key, [renamed])?;
            results::renew(db, stored.key, task, &journal::state(db, task)?)
        })
    }

    /// Replaces a task's result with one that has an edited row, and the `scoring` for that row if there is one.
    pub(crate) fn replace_result(
        &self,
        stored: StoredTask,
        result: &TaskResult,
        scoring: Option<Scoring>,
    ) -> Result<()> {
        let is_under_way = stored.state == Status::Open || stored.scored.is_none();
        self.query(|db| {
            ResultRow::new(result)?.write(db, stored.key, None)?;
            scoring.map(|scoring| set_scores(db, stored.key, scoring, is_under_way)).transpose()?;
            queries::raise_revision(db)
        })
    }

    /// Notes that the attempt with this `start` may stand although its row now asks `question`.
    pub(crate) fn accept_question(&self, stored: StoredTask, start: &Start, question: i64) -> Result<()> {
        const ACCEPT: &str = "UPDATE tasks SET accepted = ? WHERE key = ?";
        self.query(|db| db.run(ACCEPT, (acceptance(start, question), stored.key)))
    }

    pub(crate) fn has_accepted(&self, stored: StoredTask, start: &Start, question: i64) -> Result<bool> {
        const ACCEPTED: &str = "SELECT 1 FROM tasks WHERE accepted = ? AND key = ?";
        self.query(|db| db.exists(ACCEPTED, (acceptance(start, question), stored.key)))
    }
}

fn acceptance(start: &Start, question: i64) -> String {
    format!("[{},{question}]", start.nonce)
}
