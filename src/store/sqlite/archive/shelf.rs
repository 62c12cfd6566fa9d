//! Matches tasks to rows by their content, so that a row keeps its answer wherever it moves in the input.
//!
//! A task that no row claims is *shelved*: it loses its id and its result line, and only its cost stays in view. It
//! keeps its journal, from which both come back once its row does.

use rusqlite::{Connection, OptionalExtension};

use super::Archive;
use crate::agent::{Record, Scoring, TaskResult, TaskState};
use crate::store::StoreError;
use crate::store::sqlite::append::{EncodedResult, write_scores};
use crate::store::sqlite::error::FileError;
use crate::store::sqlite::queries;

/// A task's id while no row has it. Its key follows.
pub(in crate::store::sqlite) const SHELVED: &str = "\u{1f}shelved:";

/// One pass over the rows, within a [snapshot](Archive::snapshot).
pub(crate) struct Shelf<'a> {
    archive: &'a Archive,
    has_moved_tasks: bool,
}

impl Archive {
    pub(crate) fn has_shelved_tasks(&self) -> Result<bool, StoreError> {
        const SHELVED_TASK: &str = "SELECT 1 FROM tasks WHERE id > ?1 AND id < ?1 || ':'";
        self.query(|db| Ok(db.prepare(SHELVED_TASK)?.exists([SHELVED])?))
    }
}

impl<'a> Shelf<'a> {
    pub(crate) fn open(archive: &'a Archive) -> Result<Self, StoreError> {
        const CREATE: &str = "
            CREATE TEMP TABLE unclaimed (fingerprint INTEGER, key INTEGER, PRIMARY KEY (fingerprint, key)) WITHOUT ROWID";
        // Erased tasks, and those of a server or a chat, belong to no row.
        const FILL: &str = "
            INSERT INTO unclaimed SELECT fingerprint, key FROM tasks
            WHERE session IS NULL AND owner IS NULL AND (state != ? OR instr(id, ?) = 1)";
        archive.query(|db| {
            db.execute(CREATE, [])?;
            Ok(db.execute(FILL, (TaskState::Deleted, SHELVED))?)
        })?;
        Ok(Self { archive, has_moved_tasks: false })
    }

    /// Gives `id` to a task whose row has this fingerprint. If there is none, no task has the id afterwards, unless
    /// `keeps_changed` lets the task of a changed row stay.
    pub(crate) fn claim(&mut self, id: &str, fingerprint: i64, keeps_changed: bool) -> Result<(), StoreError> {
        const HOLDER: &str = "SELECT key, fingerprint FROM tasks WHERE id = ?";
        const MATCH: &str = "SELECT key FROM unclaimed WHERE fingerprint = ? ORDER BY key LIMIT 1";
        const CLAIM: &str = "DELETE FROM unclaimed WHERE fingerprint = ? AND key = ?";
        self.has_moved_tasks |= self.archive.query(|db| {
            let holder: Option<(i64, i64)> =
                db.prepare_cached(HOLDER)?.query_row([id], |row| row.try_into()).optional()?;
            let found: Option<i64> = db.prepare_cached(MATCH)?.query_row([fingerprint], |row| row.get(0)).optional()?;
            if let Some((key, held)) = holder {
                if held == fingerprint || (keeps_changed && found.is_none()) {
                    db.prepare_cached(CLAIM)?.execute([held, key])?;
                    return Ok(false);
                }
                shelve(db, key)?;
            }
            if let Some(key) = found {
                db.prepare_cached(CLAIM)?.execute([fingerprint, key])?;
                restore(db, key, id)?;
            }
            Ok(holder.is_some() || found.is_some())
        })?;
        Ok(())
    }

    /// Shelves the tasks that no row has claimed. Returns whether any task has changed its id in this pass.
    pub(crate) fn close(self) -> Result<bool, StoreError> {
        const NEXT: &str = "
            SELECT unclaimed.fingerprint, key FROM unclaimed CROSS JOIN tasks USING (key)
            WHERE (unclaimed.fingerprint, unclaimed.key) > (?, ?) AND state != ? ORDER BY 1, 2 LIMIT 1";
        self.archive.query(|db| {
            let mut has_moved_tasks = self.has_moved_tasks;
            let mut after = (i64::MIN, 0_i64);
            while let Some(next) = db
                .prepare_cached(NEXT)?
                .query_row((after.0, after.1, TaskState::Deleted), |row| row.try_into())
                .optional()?
            {
                after = next;
                shelve(db, after.1)?;
                has_moved_tasks = true;
            }
            if has_moved_tasks {
                queries::raise_revision(db)?;
            }
            Ok(has_moved_tasks)
        })
    }
}

fn shelve(db: &Connection, key: i64) -> Result<(), FileError> {
    db.prepare_cached("UPDATE tasks SET id = ? || key, state = ? WHERE key = ?")?.execute((
        SHELVED,
        TaskState::Deleted,
        key,
    ))?;
    db.prepare_cached("DELETE FROM results WHERE task = ?")?.execute([key])?;
    write_scores(db, key, &Scoring::default())
}

/// Gives a task the id, and derives its state, result and scores from its journal.
fn restore(db: &Connection, key: i64, id: &str) -> Result<(), FileError> {
    const APPROVALS: &str = "UPDATE approvals SET approval = json_set(approval, '$.task', ?) WHERE task = ?";
    db.prepare_cached("UPDATE tasks SET id = ? WHERE key = ?")?.execute((id, key))?;
    db.prepare_cached(APPROVALS)?.execute((id, key))?;
    let journal = queries::journal(db, id)?;
    let (state, records) = match TaskResult::from_records(id, &journal) {
        Some(result) => (TaskState::of(&result), journal.as_slice()),
        None => (TaskState::Open, Record::before_current_attempt(&journal)),
    };
    db.prepare_cached("UPDATE tasks SET state = ? WHERE key = ?")?.execute((state, key))?;
    if let Some(result) = TaskResult::from_records(id, records) {
        EncodedResult::new(&result)?.write(db, key)?;
    }
    match Scoring::latest(records) {
        Some(scoring) => write_scores(db, key, scoring),
        None => Ok(()),
    }
}
