//! Makes a task follow an edit of its row, and remembers the changes that were accepted instead.
//!
//! Only the holder of the store may call these, and only for a task that is not being run.

use std::sync::Arc;

use rusqlite::Connection;

use super::{Archive, Snapshot, StoredTask};
use crate::agent::{Edit, Event, Record, Scoring, Start, TaskResult, TaskState};
use crate::clock::unix_millis;
use crate::store::StoreError;
use crate::store::sqlite::append::{EncodedResult, keep_scores, write_scores};
use crate::store::sqlite::error::FileError;
use crate::store::sqlite::format::checksum;
use crate::store::sqlite::queries;

/// Starts the name of the note with a task's accepted question. The task's key follows.
const ACCEPTED: &str = "accepted question ";

impl Archive {
    /// Makes `changes` all or none, within the open [snapshot](Self::snapshot) if there is one.
    pub(crate) fn atomically<T>(&self, changes: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        let snapshot = self.connection.is_autocommit().then(|| self.snapshot_to_write()).transpose()?;
        let outcome = changes()?;
        snapshot.map(Snapshot::commit).transpose()?;
        Ok(outcome)
    }

    /// Records an edit of the row of a task's current attempt.
    pub(crate) fn record_edit(&self, stored: StoredTask, edit: Edit) -> Result<(), StoreError> {
        self.query(|db| add_to_journal(db, stored.key, journal_length(db, stored.key)?, Event::Edited(Arc::new(edit))))
    }

    /// Replaces a task's result with one that has an edited row, and the `scoring` for that row if there is one.
    pub(crate) fn replace_result(
        &self,
        stored: StoredTask,
        mut result: TaskResult,
        scoring: Option<Scoring>,
    ) -> Result<(), StoreError> {
        // A record would be taken for the scores of a new attempt, or for the end of a judge that was cut off.
        let is_under_way = stored.state == TaskState::Open || stored.scored.is_none();
        result.scores = scoring.as_ref().map(|scoring| scoring.scores.clone()).unwrap_or_default();
        self.query(|db| {
            EncodedResult::new(&result)?.write(db, stored.key)?;
            match scoring {
                Some(scoring) if is_under_way => write_scores(db, stored.key, &scoring)?,
                Some(scoring) => {
                    keep_scores(db, stored.key, &scoring)?;
                    add_to_journal(db, stored.key, journal_length(db, stored.key)?, Event::Scored(Arc::new(scoring)))?;
                }
                None => {}
            }
            queries::raise_revision(db)
        })
    }

    /// Notes that the attempt with this `start` may stand although its row now asks `question`.
    pub(crate) fn accept_question(&self, stored: StoredTask, start: &Start, question: i64) -> Result<(), StoreError> {
        self.set_note(&format!("{ACCEPTED}{}", stored.key), &(start.nonce, question))
    }

    pub(crate) fn has_accepted(&self, stored: StoredTask, start: &Start, question: i64) -> Result<bool, StoreError> {
        Ok(self.note(&format!("{ACCEPTED}{}", stored.key))? == Some((start.nonce, question)))
    }
}

fn journal_length(db: &Connection, key: i64) -> Result<usize, FileError> {
    const LENGTH: &str = "SELECT position + count FROM journal WHERE task = ? ORDER BY position DESC LIMIT 1";
    Ok(db.prepare_cached(LENGTH)?.query_row([key], |row| row.get(0))?)
}

/// Appends an event that costs nothing, and leaves the other tables as they are.
pub(super) fn add_to_journal(db: &Connection, key: i64, position: usize, event: Event) -> Result<(), FileError> {
    let json = serde_json::to_string(&[Record { at: unix_millis(), thread: None, event }])?;
    let append = (key, position, checksum(&json), &json);
    db.prepare_cached("INSERT INTO journal VALUES (?, ?, 1, 0, ?, ?)")?.execute(append)?;
    Ok(())
}
