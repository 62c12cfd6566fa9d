//! The cache of replies: one SQLite file, which any number of processes can use at once.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::db::{Db, damaged, tuple};
use super::{FileError, QUEUE};
use crate::clock::unix_millis;
use crate::store::replies::{KeptReply, ReplyStore, RequestKey};
use crate::store::{Result, StoreError};
use crate::threads;
use crate::usage::Usd;

/// "RGIC", which tells a cache from a store and from any other database.
const APPLICATION_ID: i32 = 0x5247_4943;
const VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE replies (
        key       BLOB NOT NULL UNIQUE,  -- a digest of the request, which is not kept itself
        stored_at INTEGER NOT NULL,      -- milliseconds since the Unix epoch
        cost      INTEGER,               -- picodollars
        checksum  INTEGER NOT NULL,      -- of the key and the entry
        entry     BLOB NOT NULL          -- JSON
    )";
/// How long another process's write is waited for.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// Pruning takes short turns, so that runs can write in between.
const ROWS_PER_PRUNE: i64 = 2000;

/// A file of replies. With one, a request that was answered before is not sent again, in any run or job that shares
/// the file. Clones share it.
///
/// ```no_run
/// let builder = regie::Runtime::builder().cache(regie::store::Cache::open("replies.db")?);
/// # Ok::<(), regie::store::StoreError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cache {
    path: Arc<Path>,
    commands: mpsc::Sender<Command>,
}

/// What a [`Cache`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheSize {
    /// Its entries.
    pub replies: u64,
    /// The size of its file.
    pub bytes: u64,
    /// What those of its replies cost whose bill is known.
    pub cost_usd: Usd,
    /// When the oldest was stored, in milliseconds since the Unix epoch.
    pub oldest_at: Option<u64>,
    /// When the newest was.
    pub newest_at: Option<u64>,
}

enum Command {
    Get(RequestKey, oneshot::Sender<Result<Option<Vec<u8>>>>),
    Put(Entry, oneshot::Sender<Result<()>>),
}

struct Entry {
    key: RequestKey,
    cost: Option<Usd>,
    json: Vec<u8>,
}

impl Cache {
    /// Opens the file, or creates it. It blocks briefly.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, is damaged, or is not a cache.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path: Arc<Path> = path.as_ref().into();
        let (commands, inbox) = mpsc::channel(QUEUE);
        let start = || Ok(threads::spawn("regie-cache", serve(connect(&path, true)?, Arc::clone(&path), inbox))?);
        start().map_err(|error| about(&error, &path))?;
        Ok(Self { path, commands })
    }

    /// One for a single run. An empty name is a file that SQLite unlinks at once.
    #[cfg(feature = "job")]
    pub(crate) fn temporary() -> Result<Self> {
        Self::open("")
    }

    /// Measures a cache, and checks every entry. It blocks.
    ///
    /// # Errors
    ///
    /// If the file is missing or damaged, or is not a cache.
    pub fn size(path: impl AsRef<Path>) -> Result<CacheSize> {
        let measure = |db: Db| {
            const SUMS: &str = "SELECT count(*), coalesce(sum(cost), 0), min(stored_at), max(stored_at) FROM replies";
            let _snapshot = db.unchecked_transaction()?;
            db.check("SELECT * FROM pragma_integrity_check")?;
            db.all::<_, ()>("SELECT checksum, entry, key FROM replies", [], |row| {
                verified(row, &row.get(2)?).map(drop)
            })?;
            let (replies, cost_usd, oldest_at, newest_at) = db.first(SUMS, [], tuple)?.unwrap_or_default();
            let bytes = db.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [])?;
            Ok(CacheSize { replies, bytes, cost_usd, oldest_at, newest_at })
        };
        connect(path.as_ref(), false).and_then(measure).map_err(|error| about(&error, path.as_ref()))
    }

    /// Removes the replies that were stored at least `age` ago, and returns how many. Runs may use the cache
    /// meanwhile. It blocks.
    ///
    /// # Errors
    ///
    /// If the file is missing or damaged, or is not a cache.
    pub fn prune(path: impl AsRef<Path>, age: Duration) -> Result<u64> {
        let newest = i64::try_from(age.as_millis()).map_or(-1, |age| unix_millis() as i64 - age);
        let prune = |db: Db| {
            const PRUNE: &str = "DELETE FROM replies WHERE rowid > ?1 AND rowid <= ?1 + ?2 AND stored_at <= ?3";
            db.pragma_update(None, "secure_delete", true)?;
            let (mut after, mut removed) = (0, 0);
            while let Some(next) = db.value::<Option<i64>>("SELECT min(rowid) FROM replies WHERE rowid > ?", [after])? {
                removed += db.execute(PRUNE, (next - 1, ROWS_PER_PRUNE, newest))? as u64;
                db.all::<_, ()>("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
                after = next - 1 + ROWS_PER_PRUNE;
            }
            Ok(removed)
        };
        connect(path.as_ref(), false).and_then(prune).map_err(|error| about(&error, path.as_ref()))
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<Result<T>>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(command(reply)).await;
        answer.await.map_err(|_| StoreError::Failed(format!("the cache {} is closed", self.path.display())))?
    }
}

#[async_trait]
impl ReplyStore for Cache {
    async fn get(&self, key: RequestKey) -> Result<Option<KeptReply>> {
        let json = self.ask(|reply| Command::Get(key, reply)).await?;
        json.map(|json| serde_json::from_slice(&json).map_err(|error| about(&error.into(), &self.path))).transpose()
    }

    async fn put(&self, key: RequestKey, reply: &KeptReply) -> Result<()> {
        let json = serde_json::to_vec(reply).map_err(|error| StoreError::failed(&error))?;
        self.ask(|done| Command::Put(Entry { key, cost: reply.cost_usd, json }, done)).await
    }
}

/// Whatever has queued up shares one transaction to read, and one to write.
async fn serve(db: Db, path: Arc<Path>, mut inbox: mpsc::Receiver<Command>) {
    let mut commands = Vec::new();
    while inbox.recv_many(&mut commands, QUEUE).await > 0 {
        let (mut entries, mut waiting) = (Vec::new(), Vec::new());
        let snapshot = db.unchecked_transaction();
        for command in commands.drain(..) {
            match command {
                Command::Get(key, reply) => drop(reply.send(read(&db, key).map_err(|error| about(&error, &path)))),
                Command::Put(entry, done) => {
                    entries.push(entry);
                    waiting.push(done);
                }
            }
        }
        drop(snapshot);
        if !entries.is_empty() {
            let written = db.atomically(|| entries.iter().try_for_each(|entry| write(&db, entry)));
            let written = written.map_err(|error| about(&error, &path));
            waiting.into_iter().for_each(|done| drop(done.send(written.clone())));
        }
    }
}

fn read(db: &Db, key: RequestKey) -> Result<Option<Vec<u8>>, FileError> {
    db.first("SELECT checksum, entry FROM replies WHERE key = ?", [key], |row| verified(row, &key).map(<[u8]>::to_vec))
}

fn write(db: &Db, Entry { key, cost, json }: &Entry) -> Result<(), FileError> {
    let row = (key, unix_millis(), cost.map(Usd::picos), checksum(key, json), json);
    db.run("REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", row)
}

/// The entry in the second column, checked against the first.
fn verified<'a>(row: &'a rusqlite::Row<'_>, key: &RequestKey) -> Result<&'a [u8], FileError> {
    let json = row.get_ref(1)?.as_blob().ok().filter(|json| row.get(0) == Ok(checksum(key, json)));
    json.ok_or_else(|| damaged("an entry does not match its checksum"))
}

/// It covers the key, so that a damaged index cannot lead to the reply to another request.
fn checksum(key: &RequestKey, json: &[u8]) -> i64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(json, xxhash_rust::xxh3::xxh3_64(key)) as i64
}

fn connect(path: &Path, create: bool) -> Result<Db, FileError> {
    if !create && !path.is_file() {
        return Err(FileError::Missing);
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        return Err(FileError::ReadOnly);
    }
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let db = Db::new(connection);
    if is_empty(&db)? {
        if !create {
            return Err(FileError::NotAStore);
        }
        db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        // Another process may be creating the file too.
        db.atomically(|| if is_empty(&db)? { create_tables(&db) } else { Ok(()) })?;
    }
    start_log(&db)?;
    // A power cut may lose the last replies, which are then asked for again. It cannot damage the file.
    db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000")?;
    #[cfg(all(test, feature = "server"))]
    let db = Db::new(crate::simulation::attach_disk(db.into_connection()));
    Ok(db)
}

/// Fails for a file that is neither empty nor a cache.
fn is_empty(db: &Db) -> Result<bool, FileError> {
    match super::format::header(db)? {
        (0, _, 0) => Ok(true),
        (APPLICATION_ID, VERSION, _) => Ok(false),
        (APPLICATION_ID, version, _) => Err(FileError::Newer(version)),
        _ => Err(FileError::NotAStore),
    }
}

fn create_tables(db: &Db) -> Result<(), FileError> {
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", VERSION)?;
    Ok(db.execute_batch(SCHEMA)?)
}

/// SQLite does not wait by itself for the lock that a change to the write-ahead log needs.
fn start_log(db: &Db) -> Result<(), FileError> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match db.execute_batch("PRAGMA journal_mode = WAL") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn about(error: &FileError, path: &Path) -> StoreError {
    let what = match error {
        FileError::NotAStore => "is not a Regie cache, or is damaged; name another file".to_owned(),
        FileError::Newer(_) => "was written by a newer Regie; upgrade Regie, or name another file".to_owned(),
        FileError::Damaged(_) => format!("{error}; delete it, or name another file"),
        _ => error.to_string(),
    };
    StoreError::Failed(format!("the cache {} {what}", path.display()))
}
