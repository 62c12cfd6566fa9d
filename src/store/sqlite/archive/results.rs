//! The results in a store.

use super::Archive;
use crate::agent::{Status, TaskKey, TaskResult};
use crate::store::sqlite::columns;
use crate::store::sqlite::results::{self, line_columns};
use crate::store::{Result, StoreError};

impl Archive {
    /// The result of a task's last attempt that ended.
    pub(crate) fn result(&self, task: &str) -> Result<Option<TaskResult>> {
        self.query(|db| Ok(results::line_of(db, task)?.map(|line| serde_json::from_str(&line)).transpose()?))
    }

    /// The key of the task with this id.
    pub(crate) fn key_of(&self, task: &str) -> Result<TaskKey> {
        Ok(self.manifest()?.naming().key_of(task))
    }

    /// Visits the key and the outcome of each result, and reads no line.
    pub(crate) fn for_each_outcome(&self, mut visit: impl FnMut(TaskKey, Status)) -> Result<()> {
        const OUTCOMES: &str = "SELECT id, outcome FROM tasks CROSS JOIN results ON task = key";
        let naming = self.manifest()?.naming();
        self.query(|db| {
            db.all(OUTCOMES, [], |row| {
                visit(naming.key_of(columns::text(row, 0)?), row.get(1)?);
                Ok(())
            })
        })
    }

    /// Visits the id and the line of each ended task, in order of id, until `visit` fails.
    pub(crate) fn for_each_result<E: From<StoreError>>(
        &self,
        visit: impl FnMut(&str, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_each_result_by("id", visit)
    }

    /// The same in the order in which they are stored, which is faster.
    pub(crate) fn for_each_stored_result<E: From<StoreError>>(
        &self,
        visit: impl FnMut(&str, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_each_result_by("key", visit)
    }

    /// A hash of all result lines, and of when the store began, so that one which was started over has another.
    pub(crate) fn results_digest(&self) -> Result<u64> {
        const BEGAN_AT: &str = "SELECT coalesce((SELECT started_at FROM tasks ORDER BY key LIMIT 1), 0)";
        let _snapshot = self.snapshot()?;
        let began_at: i64 = self.query(|db| db.value(BEGAN_AT, []))?;
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        hasher.update(&began_at.to_le_bytes());
        self.for_each_stored_result(|_, line| {
            hasher.update(line.as_bytes());
            Ok::<_, StoreError>(())
        })?;
        Ok(hasher.digest())
    }

    fn for_each_result_by<E: From<StoreError>>(
        &self,
        column: &str,
        mut visit: impl FnMut(&str, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let sql =
            format!("SELECT id, {} FROM tasks CROSS JOIN results ON task = key ORDER BY {column}", line_columns!());
        self.query(|db| {
            let mut select = db.prepare_cached(&sql)?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                if let Err(error) = visit(columns::text(row, 0)?, &results::line(db, row, 1)?.unwrap_or_default()) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }
}
