//! Simulated tasks in a store that real work continues in.
//!
//! Such a task is *set aside*: it can still be read, but is not resumed, answers no repeat of its id, and is left out
//! of its session's history.

use rusqlite::{Transaction, TransactionBehavior};

use super::{Archive, TaskKey};
use crate::store::StoreError;
use crate::store::sqlite::queries;

/// Starts the name of such a task's note. Its key follows.
pub(in crate::store::sqlite) const SET_ASIDE: &str = "simulated task:";

impl Archive {
    /// Only the holder of the store may call it, and only while no runtime uses the store.
    pub(crate) fn set_aside_as_simulated(&self, tasks: &[TaskKey]) -> Result<(), StoreError> {
        if tasks.is_empty() {
            return Ok(());
        }
        self.query(|db| {
            let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
            for task in tasks {
                queries::set_note(db, &format!("{SET_ASIDE}{}", task.0), "true")?;
            }
            queries::raise_revision(db)?;
            Ok(transaction.commit()?)
        })
    }

    pub(crate) fn is_set_aside(&self, task: &str) -> Result<bool, StoreError> {
        const NOTE: &str = "SELECT 1 FROM notes WHERE name = ? || (SELECT key FROM tasks WHERE id = ?)";
        self.query(|db| Ok(db.prepare_cached(NOTE)?.exists((SET_ASIDE, task))?))
    }
}
