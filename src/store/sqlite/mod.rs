//! The embedded store: one SQLite file.
//!
//! A [`SqliteStore`] is the one writer that a file may have. An [`Archive`] reads the same file
//! and decides its approvals, from any process, during a run or after it.

mod append;
mod archive;
mod attachments;
mod batches;
mod cache;
mod columns;
mod controls;
mod db;
mod error;
pub(crate) mod format;
mod history;
mod journal;
mod lock;
mod manifest;
mod migrations;
mod queries;
mod reader;
mod results;
pub(crate) mod row_index;
mod write_off;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use self::append::EncodedAppend;
pub use self::archive::{Archive, Session, TaskFilter, TaskSummary};
pub(crate) use self::archive::{
    JournalCursor, JournalEntry, Listing, MessageId, ReadAhead, RowKeys, Shelf, StoredTask, TaskNumber, TaskOrder,
};
pub use self::cache::{Cache, CacheSize};
use self::db::{Db, Packer};
use self::error::FileError;
use self::lock::Lock;
pub(crate) use self::lock::follow_links;
pub(crate) use self::manifest::{Checkpoint, FinalOutput, Holder, Manifest, ModelKinds, UnfinishedRedo, WrittenStart};
use self::queries::TotalsChange;
use self::reader::{Reader, Request};
use self::results::ResultRow;
use self::writer::{Command, Writer};
use super::{Append, BatchStore, Result, Store, StoreError};
use crate::agent::{Decision, Record};
use crate::threads;
use crate::usage::Usd;

/// How much can be queued for each of the two threads. Further senders wait.
const QUEUE: usize = 4096;

/// A [`Store`] in one SQLite file, written in batched commits on one thread and read on another. Clones share it.
#[derive(Clone, Debug)]
pub struct SqliteStore {
    path: Arc<Path>,
    scratch_dir: Arc<Path>,
    packer: Packer,
    commands: mpsc::Sender<Command>,
    requests: mpsc::Sender<Request>,
}

impl SqliteStore {
    /// Opens the file, or creates it. It blocks: briefly, unless an older format is being migrated.
    ///
    /// # Errors
    ///
    /// If another run holds the file, it is not a store, or its format is newer than this version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::open_file(path.into()).map_err(|error| error.about(path))
    }

    fn open_file(path: Arc<Path>) -> Result<Self, FileError> {
        let lock = Lock::exclusive(&path)?;
        // Elsewhere std cannot count a file's names.
        #[cfg(unix)]
        lock::check_has_one_name(&path)?;
        let db = format::open_to_write(&path)?;
        Holder::take_over(&db)?;
        let packer = db.packer()?.clone();
        let scratch_dir: Arc<Path> = with_suffix(&follow_links(&path), "-scratch").into();

        let reader = Reader::new(format::open_to_read(&path)?);
        let (requests, inbox) = mpsc::channel(QUEUE);
        threads::spawn("regie-reader", reader.run(inbox))?;

        let writer = Writer::new(db, Arc::clone(&path), Arc::clone(&scratch_dir), lock);
        let (commands, inbox) = mpsc::channel(QUEUE);
        threads::spawn("regie-store", writer.run(inbox))?;
        Ok(Self { path, scratch_dir, packer, commands, requests })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Finishes the queued writes, folds the log into the file, and lets other runs have it.
    pub async fn close(&self) {
        // The reader goes first, since the last connection to close folds the log.
        let (closed, done) = oneshot::channel();
        let _ = self.requests.send(Request::Close(closed)).await;
        let _ = done.await;

        let (closed, done) = oneshot::channel();
        self.send(Command::Close(closed)).await;
        let _ = done.await;
    }

    /// Stops counting the money that is in doubt, once a person has checked the provider's bill, and
    /// returns the amount. Each task that had any gets an [`Event::WrittenOff`](crate::Event::WrittenOff).
    ///
    /// Call it while no runtime uses the store: it cannot tell a request in flight from one that was lost.
    ///
    /// # Errors
    ///
    /// If a run on a cluster is unfinished, or the store cannot be written. Nothing has then changed.
    pub async fn write_off(&self) -> Result<Usd> {
        self.write_off_by(Box::new(write_off::write_off)).await
    }

    async fn write_off_by(&self, write_off: write_off::WriteOff) -> Result<Usd> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::WriteOff(write_off, reply)).await;
        self.receive(answer).await
    }

    pub(crate) fn scratch_dir(&self) -> PathBuf {
        self.scratch_dir.to_path_buf()
    }

    /// Fails if a run holds the store.
    pub(crate) fn check_free(path: &Path) -> Result<()> {
        match lock::is_held(path) {
            Ok(false) => Ok(()),
            Ok(true) => Err(FileError::Held.about(path)),
            Err(error) => Err(FileError::Io(error).about(path)),
        }
    }

    /// Moves a store to `target`, unless a run holds it.
    pub(crate) fn set_aside(path: &Path, target: &Path) -> Result<()> {
        let _lock = Lock::exclusive(path).map_err(|error| error.about(path))?;
        for suffix in ["", "-wal", "-shm"] {
            let file = with_suffix(path, suffix);
            if file.exists() {
                std::fs::rename(file, with_suffix(target, suffix)).map_err(|error| FileError::Io(error).about(path))?;
            }
        }
        Ok(())
    }

    /// Queues the appends in order, so that they share commits, and says how each fared.
    pub(crate) async fn append_all(&self, appends: Vec<Append>) -> Vec<Result<()>> {
        let mut queued = Vec::with_capacity(appends.len());
        for append in appends {
            queued.push(self.queue(append).await);
        }
        futures::future::join_all(queued).await
    }

    pub(crate) async fn count_waiting_tasks(&self) -> Result<usize> {
        self.read(|reader| queries::count_waiting_tasks(&reader.db)).await
    }

    /// Queues an append. The future that it returns waits for the commit.
    async fn queue(&self, append: Append) -> impl Future<Output = Result<()>> {
        let (reply, committed) = oneshot::channel();
        // Encoded here, so that the one writing thread does as little as it can.
        match EncodedAppend::new(append, &self.packer) {
            Ok(append) => self.send(Command::Append(Box::new(append), reply)).await,
            Err(error) => {
                let _ = reply.send(Err(error.about(&self.path)));
            }
        }
        async { committed.await.map_err(|_| self.closed())? }
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Reader) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let run = move |reader: &mut Reader| {
            let _ = reply.send(read(reader));
        };
        let _ = self.requests.send(Request::Read(Box::new(run))).await;
        self.receive(answer).await
    }

    async fn write(&self, write: impl FnOnce(&Db) -> Result<(), FileError> + Send + 'static) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let run = move |db: &Db| drop(reply.send(db.atomically(|| write(db))));
        self.send(Command::Write(Box::new(run))).await;
        self.receive(answer).await
    }

    async fn receive<T>(&self, answer: oneshot::Receiver<Result<T, FileError>>) -> Result<T> {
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
    async fn append(&self, append: Append) -> Result<()> {
        self.queue(append).await.await
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>> {
        let task = task.to_owned();
        self.read(move |reader| Ok(journal::state(&reader.db, &task)?.into_records())).await
    }

    async fn spent(&self) -> Result<Usd> {
        self.read(|reader| queries::spent(&reader.db)).await
    }

    async fn in_doubt(&self) -> Result<Usd> {
        self.read(|reader| queries::unsettled(&reader.db)).await
    }

    async fn latest_records(&self) -> Result<Vec<Record>> {
        self.read(|reader| journal::latest_records(&reader.db)).await
    }

    async fn history(&self, session: &str, task: &str) -> Result<Vec<Vec<Record>>> {
        let (session, task) = (session.to_owned(), task.to_owned());
        self.read(move |reader| reader.histories.history(&reader.db, &session, &task)).await
    }

    async fn decisions(&self) -> Result<Vec<(String, Decision)>> {
        const DECIDED: &str = "SELECT id, decision FROM approvals WHERE decision IS NOT NULL";
        self.read(|reader| reader.db.all(DECIDED, [], |row| Ok((row.get(0)?, columns::json(row, 1)?)))).await
    }

    async fn keep_attachment(&self, task: &str, digest: &str, content: &[u8]) -> Result<()> {
        let (task, digest, content) = (task.to_owned(), digest.to_owned(), content.to_vec());
        self.write(move |db| attachments::keep(db, &task, &digest, &content)).await
    }

    async fn attachment(&self, _: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        let digest = digest.to_owned();
        self.read(move |reader| attachments::read(&reader.db, &digest)).await
    }

    fn batches(&self) -> Option<BatchStore> {
        Some(BatchStore(Arc::new(self.clone())))
    }
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
