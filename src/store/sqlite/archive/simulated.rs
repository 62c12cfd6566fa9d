//! Simulated tasks in a store that real work continues in.
//!
//! Such a task is *set aside*: it can still be read, but is not resumed, answers no repeat of its id, and is left out
//! of its session's history.

use super::{Archive, TaskNumber};
use crate::store::Result;
use crate::store::sqlite::queries;

impl Archive {
    /// Only the holder of the store may call it, and only while no runtime uses the store.
    pub(crate) fn set_aside_as_simulated(&self, tasks: &[TaskNumber]) -> Result<()> {
        if tasks.is_empty() {
            return Ok(());
        }
        self.query(|db| {
            let transaction = db.begin_writing()?;
            for task in tasks {
                db.run("UPDATE tasks SET is_set_aside = TRUE WHERE key = ?", [task.0])?;
            }
            queries::raise_revision(db)?;
            Ok(transaction.commit()?)
        })
    }

    pub(crate) fn is_set_aside(&self, task: &str) -> Result<bool> {
        self.query(|db| db.exists("SELECT 1 FROM tasks WHERE id = ? AND is_set_aside", [task]))
    }
}
