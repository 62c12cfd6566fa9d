//! The result lines of a whole store.

use super::Archive;
use crate::store::StoreError;
use crate::store::sqlite::columns;

impl Archive {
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

    fn for_each_result_by<E: From<StoreError>>(
        &self,
        column: &str,
        mut visit: impl FnMut(&str, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let sql = format!("SELECT id, checksum, line FROM tasks CROSS JOIN results ON task = key ORDER BY {column}");
        self.query(|db| {
            let mut select = db.prepare_cached(&sql)?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                if let Err(error) = visit(columns::text(row, 0)?, columns::verified(row, 2)?) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }
}
