//! The result lines of a whole store.

use super::Archive;
use crate::store::StoreError;
use crate::store::sqlite::columns;

impl Archive {
    /// Visits the id and the line of each ended task, in order of id, until `visit` fails.
    pub(crate) fn for_each_result<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(&str, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        const RESULTS: &str = "SELECT id, checksum, line FROM tasks CROSS JOIN results ON task = key ORDER BY id";
        self.query(|db| {
            let mut select = db.prepare_cached(RESULTS)?;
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
