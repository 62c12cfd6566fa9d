//! Questions about a store, and the few changes that are made from outside a run.

#![allow(clippy::missing_errors_doc, reason = "the methods all fail in the same way, which the type's docs give")]

mod approvals;
mod cells;
mod declarations;
mod edits;
mod erased_ids;
mod results;
mod resume;
mod scores;
mod search;
mod sessions;
pub(super) mod shelf;
mod simulated;
mod tasks;
mod totals;
mod variants;

use std::path::{Path, PathBuf};

use rusqlite::Transaction;

pub(crate) use self::erased_ids::MessageId;
pub(crate) use self::resume::{ReadAhead, StoredTask};
pub(crate) use self::search::{Listing, TaskOrder};
pub use self::sessions::Session;
pub(crate) use self::shelf::{RowKeys, Shelf};
pub use self::tasks::{TaskFilter, TaskSummary};
pub(crate) use self::totals::{JournalCursor, JournalEntry, TaskNumber};
use super::{Db, FileError, attachments, batches, format, journal};
use crate::agent::{Liveness, Record, TaskState};
use crate::store::Result;

/// A view of a store's file, which a run may be writing at the same time. Its methods block, and
/// each fails if the file cannot be read or is damaged.
#[derive(Debug)]
pub struct Archive {
    db: Db,
    pub(super) path: PathBuf,
}

impl Archive {
    /// Opens a store that exists. An older format is migrated, which fails while a run of an older Regie holds it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let db = format::open_to_read(&path).map_err(|error| error.about(&path))?;
        Ok(Self { db, path })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A task's journal, which is empty if the task is not known.
    pub fn records(&self, task: &str) -> Result<Vec<Record>> {
        self.state(task).map(TaskState::into_records)
    }

    pub(crate) fn state(&self, task: &str) -> Result<TaskState> {
        self.query(|db| journal::state(db, task))
    }

    /// What a task's journal cannot show of its open requests and calls.
    pub(crate) fn liveness(&self, task: &str) -> Result<Liveness> {
        let number = self.stored_task(task)?.map(|stored| TaskNumber(stored.key));
        let live_from = number.map(|number| self.live_from(number, self.holder()?)).transpose()?.flatten();
        Ok(Liveness { live_from, in_batches: self.query(|db| batches::awaited_members(db, task))? })
    }

    /// The content of the attachment with this [digest](crate::Attachment::digest).
    pub fn attachment(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        self.query(|db| attachments::read(db, digest))
    }

    pub(crate) fn has_attachments(&self) -> Result<bool> {
        self.query(|db| db.exists("SELECT 1 FROM attachments", []))
    }

    /// Until the guard is dropped, all queries see one state of the file, and none pays for its own lock.
    pub(crate) fn snapshot(&self) -> Result<Snapshot<'_>> {
        let transaction = self.query(|db| Ok(db.unchecked_transaction()?))?;
        Ok(Snapshot { transaction, path: &self.path })
    }

    /// The same for changes while the store's own writer may be at work.
    pub(crate) fn snapshot_to_write(&self) -> Result<Snapshot<'_>> {
        let transaction = self.query(|db| Ok(db.begin_writing()?))?;
        Ok(Snapshot { transaction, path: &self.path })
    }

    /// As [`snapshot`](Self::snapshot), from this moment on and for an owner that moves meanwhile.
    pub(crate) fn freeze(&self) -> Result<()> {
        // Only the first read of a transaction fixes what it sees.
        self.query(|db| Ok(db.execute_batch("BEGIN; SELECT 1 FROM totals WHERE 0")?))
    }

    pub(crate) fn unfreeze(&self) -> Result<()> {
        self.query(|db| Ok(db.execute_batch("COMMIT")?))
    }

    pub(super) fn query<'a, T>(&'a self, query: impl FnOnce(&'a Db) -> Result<T, FileError>) -> Result<T> {
        query(&self.db).map_err(|error| error.about(&self.path))
    }
}

/// Changes made while it lives are undone, unless it is committed.
pub(crate) struct Snapshot<'a> {
    transaction: Transaction<'a>,
    path: &'a Path,
}

impl Snapshot<'_> {
    pub(crate) fn commit(self) -> Result<()> {
        self.transaction.commit().map_err(|error| FileError::from(error).about(self.path))
    }
}
