//! The file's format: its version, its migrations, and how what it holds is read and verified.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Row, TransactionBehavior};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::Record;
use crate::store::StoreError;
use crate::usage::Usd;

/// Migration `n` takes a file from format `n` to `n + 1`. Add to the list, and never change it.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];
/// "RGIE", which tells a store from any other database.
const APPLICATION_ID: i32 = 0x5247_4945;
/// A decision from another process waits this long for a gap between a run's commits.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("is held by another run")]
    Held,
    #[error("does not exist")]
    Missing,
    #[error("is not a Regie store; a run's store is its output's name plus .db")]
    Foreign,
    #[error("has format version {0}, and this Regie reads up to version {known}; upgrade Regie", known = MIGRATIONS.len())]
    Newer(u32),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("cannot be used: {0}")]
    Io(#[from] std::io::Error),
    #[error("cannot be read or written: {0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::NotADatabase) => Self::Foreign,
            Some(rusqlite::ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl Fault {
    pub(super) fn about(&self, path: &Path) -> StoreError {
        StoreError::Failed(format!("the store {} {self}", path.display()))
    }
}

pub(super) fn open(path: &Path, create: bool) -> Result<Connection, Fault> {
    if !create && !path.is_file() {
        return Err(Fault::Missing);
    }
    // Without SQLITE_OPEN_URI, a path is only ever a path.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    let found = version(&connection)?;
    if found == 0 && !create {
        return Err(Fault::Foreign);
    }
    // FULL: a commit is on the disk before anything acts on it, so a power cut is just another crash.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -8000")?;
    if found < MIGRATIONS.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in &MIGRATIONS[version(&transaction)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// Zero for an empty file.
fn version(connection: &Connection) -> Result<usize, Fault> {
    let (application, version, tables): (i32, u32, u32) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match application {
        0 if tables == 0 => Ok(0),
        APPLICATION_ID if version as usize > MIGRATIONS.len() => Err(Fault::Newer(version)),
        APPLICATION_ID => Ok(version as usize),
        _ => Err(Fault::Foreign),
    }
}

/// SQLite notices damage to its structure, but not to the text inside it.
pub(super) fn checksum(text: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32
}

/// A hash of a value that never changes between versions, whatever the order of its keys.
pub(crate) fn fingerprint(value: &Value) -> i64 {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    xxhash_rust::xxh3::xxh3_64(sorted.to_string().as_bytes()) as i64
}

pub(crate) fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, Fault> {
    row.get_ref(column)?.as_str().map_err(|error| Fault::Damaged(error.to_string()))
}

pub(super) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, Fault> {
    Ok(serde_json::from_str(text(row, column)?)?)
}

/// The text in `column`, which follows its checksum.
pub(crate) fn verified<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, Fault> {
    let text = text(row, column)?;
    if row.get::<_, u32>(column - 1)? != checksum(text) {
        return Err(Fault::Damaged("an entry does not match its checksum".to_owned()));
    }
    Ok(text)
}

pub(crate) fn load(connection: &Connection, task: &str) -> Result<Vec<Record>, Fault> {
    let mut appends = connection.prepare_cached(
        "SELECT position, checksum, records FROM journal WHERE task = (SELECT key FROM tasks WHERE id = ?) ORDER BY position",
    )?;
    let (mut rows, mut records) = (appends.query([task])?, Vec::new());
    while let Some(row) = rows.next()? {
        if row.get::<_, usize>(0)? != records.len() {
            return Err(Fault::Damaged(format!("the journal of task `{task}` has a gap")));
        }
        records.extend(serde_json::from_str::<Vec<Record>>(verified(row, 2)?)?);
    }
    Ok(records)
}

pub(crate) fn spent(connection: &Connection) -> Result<Usd, Fault> {
    Ok(Usd::from_picos(connection.query_row("SELECT spent FROM totals", [], |row| row.get(0))?))
}
