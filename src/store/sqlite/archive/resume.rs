//! What a batch needs in order to continue an earlier run.

use rusqlite::OptionalExtension;

use super::Archive;
use crate::agent::TaskState;
use crate::store::StoreError;
use crate::store::sqlite::columns;

/// What the store knows of a task without reading its journal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredTask {
    pub(crate) state: TaskState,
    /// Of its input.
    pub(crate) fingerprint: i64,
    /// The version of its scores. `None` if a judge was cut off.
    pub(crate) scored: Option<i64>,
}

impl Archive {
    pub(crate) fn is_empty(&self) -> Result<bool, StoreError> {
        self.query(|db| Ok(db.query_row("SELECT NOT EXISTS (SELECT 1 FROM tasks)", [], |row| row.get(0))?))
    }

    pub(crate) fn stored_task(&self, task: &str) -> Result<Option<StoredTask>, StoreError> {
        self.query(|db| {
            let mut select = db.prepare_cached("SELECT state, fingerprint, scored FROM tasks WHERE id = ?")?;
            let stored = select.query_row([task], |row| {
                Ok(StoredTask { state: row.get(0)?, fingerprint: row.get(1)?, scored: row.get(2)? })
            });
            Ok(stored.optional()?)
        })
    }

    pub(crate) fn has_float_ids(&self) -> Result<bool, StoreError> {
        self.query(|db| Ok(db.prepare("SELECT 1 FROM tasks WHERE id LIKE '%.0'")?.exists([])?))
    }

    /// `7.0` for `7`, if that is the only one of the two that the store has.
    pub(crate) fn id_as_stored(&self, id: String) -> Result<String, StoreError> {
        let as_float = format!("{id}.0");
        let is_renamed =
            id.parse::<i64>().is_ok() && self.stored_task(&id)?.is_none() && self.stored_task(&as_float)?.is_some();
        Ok(if is_renamed { as_float } else { id })
    }

    pub(crate) fn set_fingerprint(&self, task: &str, fingerprint: i64) -> Result<(), StoreError> {
        self.query(|db| {
            db.prepare_cached("UPDATE tasks SET fingerprint = ? WHERE id = ?")?.execute((fingerprint, task))?;
            Ok(())
        })
    }

    /// An ended task's result, as JSON.
    pub(crate) fn result_line(&self, task: &str) -> Result<Option<String>, StoreError> {
        self.query(|db| {
            let mut line = db.prepare_cached(
                "SELECT checksum, line FROM results WHERE task = (SELECT key FROM tasks WHERE id = ?)",
            )?;
            line.query_and_then([task], |row| columns::verified(row, 1).map(str::to_owned))?.next().transpose()
        })
    }

    pub(crate) fn count_ended(&self) -> Result<u64, StoreError> {
        const COUNT: &str = "SELECT count(*) FROM tasks WHERE state NOT IN (?, ?)";
        self.query(|db| Ok(db.query_row(COUNT, [TaskState::Open, TaskState::Deleted], |row| row.get(0))?))
    }
}
