//! Each version of what agents were told besides their conversations.

use super::Archive;
use crate::agent::Declaration;
use crate::store::Result;
use crate::store::sqlite::columns;

impl Archive {
    /// Notes what the `agent` of a `variant` is told from now on, unless it is as before.
    pub(crate) fn declare(&self, agent: &str, variant: Option<&str>, declaration: &Declaration) -> Result<()> {
        const LATEST: &str = "SELECT declaration FROM declarations WHERE agent = ? ORDER BY rowid DESC LIMIT 1";
        const INSERT: &str = "INSERT INTO declarations VALUES (?, (SELECT coalesce(max(rowid), 0) FROM journal), ?)";
        let agent = &name_of(agent, variant);
        self.query(|db| {
            let json = serde_json::to_string(declaration)?;
            if db.optional(LATEST, [agent])?.as_ref() == Some(&json) { Ok(()) } else { db.run(INSERT, (agent, json)) }
        })
    }

    /// What `agent` was told when the record at `position` of a task's journal was written, if the store knows.
    pub(crate) fn declaration_at(
        &self,
        agent: &str,
        variant: Option<&str>,
        task: &str,
        position: usize,
    ) -> Result<Option<Declaration>> {
        const DECLARATION: &str = "
            SELECT declaration FROM declarations WHERE agent = ? AND after_append < (
                SELECT rowid FROM journal WHERE task = (SELECT key FROM tasks WHERE id = ?) AND position <= ?
                ORDER BY position DESC LIMIT 1)
            ORDER BY rowid DESC LIMIT 1";
        self.query(|db| db.first(DECLARATION, (name_of(agent, variant), task, position), |row| columns::json(row, 0)))
    }
}

fn name_of(agent: &str, variant: Option<&str>) -> String {
    variant.map_or_else(|| agent.to_owned(), |variant| format!("{agent}@{variant}"))
}
