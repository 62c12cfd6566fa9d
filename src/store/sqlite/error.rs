//! What can be wrong with a store's file.

use std::path::Path;

use super::migrations::VERSION;
use crate::store::StoreError;

/// Each message continues "the store PATH", which [`about`](Self::about) puts before it.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("is held by another run")]
    Held,
    #[error("has an older format, and is held by a run of an older Regie; stop that run, or read it with that release")]
    HeldByOlder,
    #[error("has no live run")]
    NotLive,
    #[error("is held by a run that did not answer, so nothing was changed; it may still be starting")]
    NoAnswer,
    #[error("is held by a run that refused the change: {0}")]
    Refused(String),
    #[error("has an unfinished run on a cluster, which may hold bills that it lacks; finish that with --cluster first")]
    ClusterUnfinished,
    #[cfg(unix)]
    #[error("has a second name (a hard link), so no lock can guard it; remove the other name, or use a copy")]
    HardLinked,
    #[error("is read-only")]
    ReadOnly,
    #[error("does not exist")]
    Missing,
    #[error("is not a Regie store; a run's store is its output's name plus .db")]
    NotAStore,
    #[error("has format version {0}, and this Regie reads up to version {known}; upgrade Regie", known = VERSION)]
    Newer(u32),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("cannot be used: {0}")]
    Io(#[from] std::io::Error),
    #[error("cannot be read or written: {0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for FileError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::NotADatabase) => Self::NotAStore,
            Some(rusqlite::ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<serde_json::Error> for FileError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl FileError {
    pub(super) fn about(&self, path: &Path) -> StoreError {
        StoreError::Failed(format!("the store {} {self}", path.display()))
    }
}
