//! Makes a task follow an edit of its row, and remembers the changes that were accepted instead.
//!
//! Only the holder of the store may call these, and only for a task that is not being run.

use std::sync::Arc;

use super::scores::set_scores;
use super::{Archive, Snapshot, StoredTask};
use crate::agent::{Edit, Event, Scoring, Start, Status, TaskResult};
use crate::store::Result;
use crate::store::sqlite::{ResultRow, journal, queries};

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
