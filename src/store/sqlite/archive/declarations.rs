//! Each version of what agents were told besides their conversations.

use rusqlite::OptionalExtension;

use super::Archive;
use crate::agent::Declaration;
use crate::store::StoreError;
use crate::store::sqlite::columns;

impl Archive {
    /// Notes what `agent` is told from now on, unless it is as before.
    pub(crate) fn declare(&self, agent: &str, declaration: &Declaration) -> Result<(), StoreError> {
        const LATEST: &str = "SELECT declaration FROM declarations WHERE agent = ? ORDER BY rowid DESC LIMIT 1";
        const INSERT: &str = "INSERT INTO declarations VALUES (?, (SELECT coalesce(max(rowid), 0) FROM journal), ?)";
        self.query(|db| {
            let json = serde_json::to_string(declaration)?;
            let latest: Option<String> = db.query_row(LATEST, [agent], |row| row.get(0)).optional()?;
            if latest.as_ref() != Some(&json) {
                db.execute(INSERT, (agent, json))?;
            }
            Ok(())
        })
    }

    /// What `agent` was told when the record at `position` of a task's journal was written, if the store knows.
    pub(crate) fn declaration_at(
        &self,
        agent: &str,
        task: &str,
        position: usize,
    ) -> Result<Option<Declaration>, StoreError> {
        const DECLARATION: &str = "
            SELECT declaration FROM declarations WHERE agent = ? AND after_append < (
                SELECT rowid FROM journal WHERE task = (SELECT key FROM tasks WHERE id = ?) AND position <= ?
                ORDER BY position DESC LIMIT 1)
            ORDER BY rowid DESC LIMIT 1";
        self.query(|db| {
            let mut select = db.prepare_cached(DECLARATION)?;
            select.query_and_then((agent, task, position), |row| columns::json(row, 0))?.next().transpose()
        })
    }
}
