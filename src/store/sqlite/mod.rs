//! The embedded store: one SQLite file.
//!
//! A [`SqliteStore`] is the one writer that a file may have. An [`Archive`] reads the same file
//! and decides its approvals, from any process, during a run or after it.

mod archive;
pub(crate) mod format;
mod writer;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

pub use self::archive::{Archive, Session, TaskFilter, TaskSummary};
use self::format::Fault;
use self::writer::{Order, Write, Writer};
use super::{Append, Store, StoreError};
use crate::agent::{Decision, Record};
use crate::usage::Usd;

/// Writes that may wait for the writer's thread. More have to wait their turn to be queued.
const QUEUE: usize = 4096;

/// A [`Store`] in one SQLite file, written in batched commits on a thread of its own. Clones share it.
#[derive(Clone, Debug)]
pub struct SqliteStore {
    path: Arc<Path>,
    orders: mpsc::Sender<Order>,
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
        let writer =
            Writer::new(format::open(&path, true).map_err(|fault| fault.about(&path))?, Arc::clone(&path), lock);
        let (orders, inbox) = mpsc::channel(QUEUE);
        let thread = std::thread::Builder::new().name("regie-store".to_owned());
        thread.spawn(move || writer.run(inbox)).map_err(|error| StoreError::failed(&error))?;
        Ok(Self { path, orders })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Finishes the queued writes, folds the log into the file, and lets other runs have it.
    pub async fn close(&self) {
        let (closed, done) = oneshot::channel();
        if self.orders.send(Order::Close(closed)).await.is_ok() {
            let _ = done.await;
        }
        // It stays if an open task has files in it.
        let _ = std::fs::remove_dir(self.scratch_dir());
    }

    pub(crate) fn scratch_dir(&self) -> PathBuf {
        with_suffix(&self.path, "-scratch")
    }

    /// Fails if a run holds the store.
    #[cfg(feature = "job")]
    pub(crate) fn check_free(path: &Path) -> Result<(), StoreError> {
        lock(path).map(drop)
    }

    /// Moves a store to `target`, unless a run holds it.
    #[cfg(feature = "job")]
    pub(crate) fn set_aside(path: &Path, target: &Path) -> Result<(), StoreError> {
        let _lock = lock(path)?;
        for suffix in ["", "-wal", "-shm"] {
            let file = with_suffix(path, suffix);
            if file.exists() {
                std::fs::rename(file, with_suffix(target, suffix)).map_err(|error| Fault::Io(error).about(path))?;
            }
        }
        Ok(())
    }

    /// Keeps a value beside the journals, for [`Archive::note`].
    #[cfg(feature = "job")]
    pub(crate) async fn set_note(&self, name: &'static str, value: &impl serde::Serialize) -> Result<(), StoreError> {
        let value = serde_json::to_string(value).map_err(|error| StoreError::failed(&error))?;
        self.query(move |connection| {
            Ok(connection.execute("REPLACE INTO notes VALUES (?, ?)", (name, value)).map(drop)?)
        })
        .await
    }

    /// Queues the appends in order, so that they share commits, and says how each fared.
    #[cfg(feature = "cluster")]
    pub(crate) async fn append_all(&self, appends: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let mut queued = Vec::with_capacity(appends.len());
        for append in appends {
            queued.push(self.queue(append).await);
        }
        futures::future::join_all(queued).await
    }

    #[cfg(feature = "cluster")]
    pub(crate) async fn count_waiting_tasks(&self) -> Result<usize, StoreError> {
        self.query(|db| {
            Ok(db
                .query_row("SELECT count(DISTINCT task) FROM approvals WHERE decision IS NULL", [], |row| row.get(0))?)
        })
        .await
    }

    /// Queues an append. The future that it returns waits for the commit.
    async fn queue(&self, append: Append) -> impl Future<Output = Result<(), StoreError>> {
        let (reply, committed) = oneshot::channel();
        // Encoded here, so that the one writing thread does as little as it can.
        match Write::encode(append) {
            Ok(write) => drop(self.orders.send(Order::Write(write, reply)).await),
            Err(error) => drop(reply.send(Err(StoreError::failed(&error)))),
        }
        async { committed.await.map_err(|_| self.closed())? }
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(Order::Query(Box::new(move |connection| drop(reply.send(query(connection)))))).await;
        answer.await.map_err(|_| self.closed())?.map_err(|fault| fault.about(&self.path))
    }

    fn closed(&self) -> StoreError {
        StoreError::Failed(format!("the store {} is closed", self.path.display()))
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn append(&self, append: Append) -> Result<(), StoreError> {
        self.queue(append).await.await
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>, StoreError> {
        let task = task.to_owned();
        self.query(move |connection| format::load(connection, &task)).await
    }

    async fn spent(&self) -> Result<Usd, StoreError> {
        self.query(format::spent).await
    }

    async fn history(&self, session: &str, task: &str) -> Result<Vec<Vec<Record>>, StoreError> {
        let (session, task) = (session.to_owned(), task.to_owned());
        self.query(move |connection| {
            let mut ids = connection.prepare_cached("SELECT id FROM tasks WHERE session = ? ORDER BY key")?;
            let ids = ids.query_map([session], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
            ids.iter().take_while(|&id| *id != task).map(|id| format::load(connection, id)).collect()
        })
        .await
    }

    async fn decisions(&self) -> Result<Vec<(String, Decision)>, StoreError> {
        self.query(|connection| {
            let mut decided =
                connection.prepare_cached("SELECT id, decision FROM approvals WHERE decision IS NOT NULL")?;
            decided.query_and_then([], |row| Ok((row.get(0)?, format::json(row, 1)?)))?.collect()
        })
        .await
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
    let file = File::create(with_suffix(path, "-lock")).map_err(|error| Fault::Io(error).about(path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Fault::Held.about(path)),
        Err(TryLockError::Error(error)) => Err(Fault::Io(error).about(path)),
    }
}
