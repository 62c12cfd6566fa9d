//! The file's format: its version and its hashes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode::{CannotOpen, ReadOnly};
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

pub(crate) use super::migrations::VERSION;
use super::{Db, FileError, Lock, follow_links, migrations, with_suffix};
use crate::agent::Origin;
use crate::media::Attachment;

/// "RGIE", which tells a store from any other database.
const APPLICATION_ID: i32 = 0x5247_4945;
/// A decision from another process waits this long for a gap between a run's commits.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens or creates the file, for the run that has its lock.
pub(super) fn open_to_write(path: &Path) -> Result<Db, FileError> {
    migrated(connect(path, true)?)
}

/// Opens a file that exists. If it cannot be read without a write that is refused, a temporary copy is opened instead.
pub(super) fn open_to_read(path: &Path) -> Result<Db, FileError> {
    let db = match connect(path, false) {
        // SQLite makes files beside the store even to read it.
        Err(FileError::ReadOnly) => None,
        Err(FileError::Sqlite(error)) if matches!(error.sqlite_error_code(), Some(ReadOnly | CannotOpen)) => None,
        Ok(db) if version(&db)? == VERSION => return Ok(db),
        db => Some(db?),
    };
    let Some(_lock) = Lock::shared(path)? else {
        // A run of this release holds the lock while it migrates, which this waits for.
        let db = db.ok_or(FileError::Held)?;
        return if db.atomically(|| version(&db))? == VERSION { Ok(db) } else { Err(FileError::HeldByOlder) };
    };
    if let Some(db) = db.filter(|db| db.is_readonly(rusqlite::MAIN_DB) == Ok(false)) {
        return migrated(db);
    }
    let folder = tempfile::tempdir()?;
    let (path, copy) = (follow_links(path), folder.path().join("store.db"));
    for suffix in ["", "-wal"].into_iter().filter(|suffix| with_suffix(&path, suffix).exists()) {
        // `fs::copy` would make the copy read-only too.
        io::copy(&mut File::open(with_suffix(&path, suffix))?, &mut File::create(with_suffix(&copy, suffix))?)?;
    }
    let mut db = migrated(connect(&copy, false)?)?;
    db.pragma_update(None, "query_only", true)?;
    db.temporary_folder = Some(folder);
    Ok(db)
}

fn connect(path: &Path, create: bool) -> Result<Db, FileError> {
    if !create && !path.is_file() {
        return Err(FileError::Missing);
    }
    // Without SQLITE_OPEN_URI, a path is only ever a path.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    // SQLite would leave a log behind, with which the store's owner could not write either.
    if connection.is_readonly(rusqlite::MAIN_DB)? && !with_suffix(&follow_links(path), "-wal").exists() {
        return Err(FileError::ReadOnly);
    }
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    let found = version(&connection)?;
    if found == 0 && !create {
        return Err(FileError::NotAStore);
    }
    // FULL: a commit is on the disk before anything acts on it, so a power cut is just another crash.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -8000")?;
    // On macOS a plain sync leaves the data in the drive's cache.
    connection.pragma_update(None, "fullfsync", true)?;
    // Text that was moved or replaced must not outlast the erasure of its session.
    connection.pragma_update(None, "secure_delete", true)?;
    #[cfg(all(test, feature = "server"))]
    let connection = crate::simulation::attach_disk(connection);
    Ok(Db::new(connection))
}

fn migrated(db: Db) -> Result<Db, FileError> {
    if version(&db)? == VERSION {
        return Ok(db);
    }
    let from = db.atomically(|| {
        // Read again under the write lock, since another process may have migrated the file.
        let from = version(&db)?;
        migrations::migrate(&db, from)?;
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
        db.pragma_update(None, "user_version", VERSION)?;
        Ok(from)
    })?;
    if (1..VERSION).contains(&from) {
        // If the file cannot be shrunk now, later writes use its free pages.
        let _ = db.execute_batch("VACUUM");
    }
    Ok(db)
}

/// A database's application id, its version and the number of its tables.
pub(super) fn header(connection: &Connection) -> rusqlite::Result<(i32, u32, u32)> {
    const HEADER: &str = "
        SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    connection.query_row(HEADER, [], |row| row.try_into())
}

/// Zero for an empty file.
fn version(connection: &Connection) -> Result<usize, FileError> {
    let (application, version, tables) = header(connection)?;
    match application {
        0 if tables == 0 => Ok(0),
        APPLICATION_ID if version as usize > VERSION => Err(FileError::Newer(version)),
        APPLICATION_ID => Ok(version as usize),
        _ => Err(FileError::NotAStore),
    }
}

/// SQLite notices damage to its structure, but not to the text inside it.
pub(super) fn checksum(content: impl AsRef<[u8]>) -> u32 {
    xxhash_rust::xxh3::xxh3_64(content.as_ref()) as u32
}

/// Changes with any edit of a row or of its files. Tasks of formats 1 and 2 have no `origin`.
pub(crate) fn row_fingerprint(
    input: &Value,
    attachments: &[Attachment],
    origin: Option<Origin>,
    variant: Option<&str>,
) -> i64 {
    let mut hash = fingerprint(input);
    if !attachments.is_empty() {
        let digests: Vec<_> = attachments.iter().map(Attachment::digest).collect();
        hash = fingerprint(&serde_json::json!([hash, digests]));
    }
    in_variant(origin.map_or(hash, |origin| hash ^ origin.question), variant)
}

/// Makes a hash of a row another in each variant. `None` is the job as it is written.
pub(crate) fn in_variant(hash: i64, variant: Option<&str>) -> i64 {
    variant.map_or(hash, |name| hash ^ xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as i64)
}

/// A hash of a value that never changes between versions, whatever the order of its keys.
pub(crate) fn fingerprint(value: &Value) -> i64 {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    xxhash_rust::xxh3::xxh3_64(sorted.to_string().as_bytes()) as i64
}
