//! When the run that holds a store took it, which tells its doings from those of a run that was killed.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::FileError;
use super::{Archive, JournalCursor, format, lock, queries};
use crate::clock::unix_millis;
use crate::store::StoreError;

const NOTE: &str = "holder";

/// The default is a holder that has been there from the start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holder {
    /// Milliseconds since the Unix epoch.
    pub(crate) since: u64,
    /// The last append of earlier runs.
    journal_end: JournalCursor,
}

impl Holder {
    /// Notes that a new run holds the store, and drops the controls that were meant for an earlier one.
    pub(super) fn take_over(db: &Connection) -> Result<(), FileError> {
        let journal_end = db.query_row("SELECT coalesce(max(rowid), 0) FROM journal", [], |row| row.get(0))?;
        let holder = Self { since: unix_millis(), journal_end: JournalCursor(journal_end) };
        db.execute("DELETE FROM controls", [])?;
        queries::set_note(db, NOTE, &serde_json::to_string(&holder)?)
    }

    /// Whether this run made the append at `cursor`.
    pub(crate) fn wrote(&self, cursor: JournalCursor) -> bool {
        cursor > self.journal_end
    }
}

impl Archive {
    /// The run that holds the store, if one does.
    pub(crate) fn holder(&self) -> Result<Option<Holder>, StoreError> {
        self.query(|db| {
            if !lock::is_held(&self.path)? {
                return Ok(None);
            }
            // The first release leaves no note.
            let noted = if format::is_current(db)? { queries::note(db, NOTE)? } else { None };
            Ok(Some(noted.unwrap_or_default()))
        })
    }
}
