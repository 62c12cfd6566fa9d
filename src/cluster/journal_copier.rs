//! Copies the journal stream into the coordinator's store, so that the store is what it would be
//! after a local run.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::stream::Stream;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::connection::with_retries;
use super::messages::{Assembler, JournalEntry};
use crate::agent::{Observer, TaskResult};
use crate::store::sqlite::Checkpoint;
use crate::store::{Append, Result, SqliteStore, Store, StoreError};

const ENTRIES_PER_COMMIT: usize = 1024;
/// After this much silence the stream is asked whether there really is nothing new.
const QUIET: Duration = Duration::from_secs(2);

pub(super) struct JournalCopier {
    stream: Stream,
    store: SqliteStore,
    /// Where the copying starts.
    checkpoint: Checkpoint,
    observers: Vec<Arc<dyn Observer>>,
    /// The sequence of the last entry that is in the store.
    copied: watch::Sender<u64>,
    waiters: Mutex<HashMap<Arc<str>, oneshot::Sender<TaskResult>>>,
}

impl JournalCopier {
    pub(super) fn new(
        stream: Stream,
        store: SqliteStore,
        checkpoint: Checkpoint,
        observers: Vec<Arc<dyn Observer>>,
    ) -> Self {
        let copied = watch::Sender::new(checkpoint.copied);
        Self { stream, store, checkpoint, observers, copied, waiters: Mutex::default() }
    }

    /// The receiver gets the task's result once that is copied, or is given to [`Self::send_result`].
    pub(super) fn add_waiter(&self, task: Arc<str>) -> oneshot::Receiver<TaskResult> {
        let (sender, receiver) = oneshot::channel();
        self.waiters.lock().insert(task, sender);
        receiver
    }

    pub(super) fn waiter_count(&self) -> usize {
        self.waiters.lock().len()
    }

    pub(super) fn send_result(&self, task: &str, result: TaskResult) {
        let waiter = self.waiters.lock().remove(task);
        if let Some(waiter) = waiter {
            let _ = waiter.send(result);
        }
    }

    /// Waits until all that has been written so far is in the store.
    pub(super) async fn catch_up(&self) -> Result<()> {
        let last = self.last_written().await?;
        let mut copied = self.copied.subscribe();
        copied.wait_for(|&copied| copied >= last).await.map_err(|error| StoreError::failed(&error))?;
        Ok(())
    }

    /// Copies until NATS or the store fails. The checkpoint may lag, since the store refuses entries that it has.
    pub(super) async fn run(&self) -> Result<Infallible> {
        let mut assembler = Assembler::default();
        let mut checkpoint = self.checkpoint.clone();
        loop {
            self.run_consumer(&mut assembler, &mut checkpoint).await?;
        }
    }

    /// Copies through one consumer. Returns when that stops delivering, as it does if its server dies.
    async fn run_consumer(&self, assembler: &mut Assembler, checkpoint: &mut Checkpoint) -> Result<()> {
        let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: self.last_copied() + 1 };
        let consumer =
            with_retries(|| self.stream.create_consumer(OrderedConfig { deliver_policy, ..Default::default() }))
                .await?;
        let Ok(messages) = consumer.messages().await else { return Ok(()) };
        let mut chunks = messages.ready_chunks(ENTRIES_PER_COMMIT);
        let mut is_behind = false;
        loop {
            let wait = if is_behind { QUIET / 4 } else { QUIET };
            match timeout(wait, chunks.next()).await {
                Ok(Some(chunk)) => {
                    let Ok(messages) = chunk.into_iter().collect::<Result<Vec<_>, _>>() else { return Ok(()) };
                    self.copy(messages, assembler).await?;
                    is_behind = false;
                    // A checkpoint must not fall between the pieces of an entry.
                    if assembler.is_empty() {
                        self.advance(checkpoint).await?;
                    }
                }
                Ok(None) => return Ok(()),
                Err(_) if is_behind => return Ok(()),
                Err(_) => is_behind = self.last_written().await? > self.last_copied(),
            }
        }
    }

    /// Saves the checkpoint once it is far enough behind to be worth a write.
    async fn advance(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        let copied = self.last_copied();
        if copied > checkpoint.copied + ENTRIES_PER_COMMIT as u64 {
            checkpoint.copied = copied;
            checkpoint.save(&self.store).await?;
        }
        Ok(())
    }

    async fn copy(&self, messages: Vec<Message>, assembler: &mut Assembler) -> Result<()> {
        let mut appends = Vec::with_capacity(messages.len());
        for message in &messages {
            let Some(entry) = assembler.push(&message.subject, &message.payload)? else { continue };
            let JournalEntry { task, position, records, result, attachment } = entry;
            match attachment {
                Some(attachment) => {
                    self.store.keep_attachment(&task, &attachment.digest, &attachment.content()?).await?
                }
                None => appends.push(Append { task: task.into(), position, records, result }),
            }
        }
        let outcomes = self.store.append_all(appends.clone()).await;
        for (append, outcome) in appends.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => self.notify(append),
                // The store has it already.
                Err(StoreError::Conflict(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if let Some(last) = messages.last()
            && let Ok(info) = last.info()
        {
            self.copied.send_replace(info.stream_sequence);
        }
        Ok(())
    }

    /// Tells the observers, and the task's waiter, of what is now in the store.
    fn notify(&self, append: Append) {
        for (offset, record) in append.records.iter().enumerate() {
            for observer in &self.observers {
                observer.on_record(&append.task, append.position + offset, record);
            }
        }
        if let Some(result) = append.result {
            self.send_result(&append.task, *result);
        }
    }

    async fn last_written(&self) -> Result<u64> {
        Ok(with_retries(|| self.stream.get_info()).await?.state.last_sequence)
    }

    fn last_copied(&self) -> u64 {
        *self.copied.borrow()
    }
}
