//! The embedded store: one SQLite file.
//!
//! A [`SqliteStore`] is the one writer that a file may have. An [`Archive`] reads the same file
//! and decides its approvals, from any process, during a run or after it.

mod append;
mod archive;
mod columns;
mod error;
pub(crate) mod format;
mod queries;
pub(crate) mod row_index;
mod writer;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use self::append::EncodedAppend;
pub use self::archive::{Archive, Session, TaskFilter, TaskSummary};
pub(crate) use self::archive::{JournalCursor, StoredTask, TaskKey};
use self::error::FileError;
use self::writer::{Command, Writer};
use super::{Append, Store, StoreError};
use crate::agent::{Decision, Record};
use crate::usage::Usd;

/// How many commands can be queued for the writer's thread. Further senders wait.
const QUEUE: usize = 4096;

/// A [`Store`] in one SQLite file, written in batched commits on a thread of its own. Clones share it.
#[derive(Clone, Debug)]
pub struct SqliteStore {
    path: Arc<Path>,
    commands: mpsc::Sender<Command>,
}

impl SqliteStore {
    /// Opens the file, or creates it, and migrates an older format. It blocks briefly.
    ///
    /// # Errors
    ///
    /// If another run holds the file, it is not a store, or its format is newer than this version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path: Arc<Path> = path.as_ref().into();
        let lock = lock(&path)?;
        let connection = format::open(&path, true).map_err(|error| error.about(&path))?;
        let writer = Writer::new(connection, Arc::clone(&path), lock);
        let (commands, inbox) = mpsc::channel(QUEUE);
        let thread = std::thread::Builder::new().name("regie-store".to_owned());
        thread.spawn(move || writer.run(inbox)).map_err(|error| StoreError::failed(&error))?;
        Ok(Self { path, commands })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Finishes the queued writes, folds the log into the file, and lets other runs have it.
    pub async fn close(&self) {
        let (closed, done) = oneshot::channel();
        if self.commands.send(Command::Close(closed)).await.is_ok() {
            let _ = done.await;
        }
        // This fails, as it should, if an open task has files there.
        let _ = std::fs::remove_dir(self.scratch_dir());
    }

    pub(crate) fn scratch_dir(&self) -> PathBuf {
        with_suffix(&self.path, "-scratch")
    }

    /// Fails if a run holds the store.
    pub(crate) fn check_free(path: &Path) -> Result<(), StoreError> {
        lock(path)?;
        Ok(())
    }

    /// Moves a store to `target`, unless a run holds it.
    pub(crate) fn set_aside(path: &Path, target: &Path) -> Result<(), StoreError> {
        let _lock = lock(path)?;
        for suffix in ["", "-wal", "-shm"] {
            let file = with_suffix(path, suffix);
            if file.exists() {
                std::fs::rename(file, with_suffix(target, suffix)).map_err(|error| FileError::Io(error).about(path))?;
            }
        }
        Ok(())
    }

    /// Keeps a value beside the journals, for [`Archive::note`].
    pub(crate) async fn set_note(&self, name: &'static str, value: &impl serde::Serialize) -> Result<(), StoreError> {
        let value = serde_json::to_string(value).map_err(|error| StoreError::failed(&error))?;
        self.query(move |connection| {
            connection.execute("REPLACE INTO notes VALUES (?, ?)", (name, value))?;
            Ok(())
        })
        .await
    }

    /// Queues the appends in order, so that they share commits, and says how each fared.
    pub(crate) async fn append_all(&self, appends: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let mut queued = Vec::with_capacity(appends.len());
        for append in appends {
            queued.push(self.queue(append).await);
        }
        futures::future::join_all(queued).await
    }

    pub(crate) async fn count_waiting_tasks(&self) -> Result<usize, StoreError> {
        self.query(queries::count_waiting_tasks).await
    }

    /// Queues an append. The future that it returns waits for the commit.
    async fn queue(&self, append: Append) -> impl Future<Output = Result<(), StoreError>> {
        let (reply, committed) = oneshot::channel();
        // Encoded here, so that the one writing thread does as little as it can.
        match EncodedAppend::new(append) {
            Ok(append) => self.send(Command::Append(append, reply)).await,
            Err(error) => {
                let _ = reply.send(Err(StoreError::failed(&error)));
            }
        }
        async { committed.await.map_err(|_| self.closed())? }
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let run = move |connection: &Connection| {
            let _ = reply.send(query(connection));
        };
        self.send(Command::Query(Box::new(run))).await;
        let outcome = answer.await.map_err(|_| self.closed())?;
        outcome.map_err(|error| error.about(&self.path))
    }

    /// A closed store drops the command, which its caller learns from the reply channel.
    async fn send(&self, command: Command) {
        let _ = self.commands.send(command).await;
    }

    fn closed(&self) -> StoreError {
        StoreError::Failed(format!("the store {} is closed", self.path.display()))
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn append(&self, append: Append) -> Result<(), StoreError> {
        let committed = self.queue(append).await;
        committed.await
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>, StoreError> {
        let task = task.to_owned();
        self.query(move |connection| queries::journal(connection, &task)).await
    }

    async fn spent(&self) -> Result<Usd, StoreError> {
        self.query(queries::spent).await
    }

    async fn history(&self, session: &str, task: &str) -> Result<Vec<Vec<Record>>, StoreError> {
        let session = session.to_owned();
        let task = task.to_owned();
        self.query(move |connection| queries::history(connection, &session, &task)).await
    }

    async fn decisions(&self) -> Result<Vec<(String, Decision)>, StoreError> {
        self.query(queries::decisions).await
    }
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The lock is on a file of its own: closing any other descriptor of the database would drop
/// SQLite's locks on it. The system frees it however the process ends.
fn lock(path: &Path) -> Result<File, StoreError> {
    let file = File::create(with_suffix(path, "-lock")).map_err(|error| FileError::Io(error).about(path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(FileError::Held.about(path)),
        Err(TryLockError::Error(error)) => Err(FileError::Io(error).about(path)),
    }
}
