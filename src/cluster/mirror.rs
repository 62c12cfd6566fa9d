//! Copies the journal stream into the coordinator's store, so that the store is what it would be
//! after a local run.

use std::collections::HashMap;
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

use super::footing::Footing;
use super::nats::patiently;
use super::wire::{Assembler, Entry};
use crate::agent::{Observer, TaskResult};
use crate::store::{Append, SqliteStore, StoreError};

const ENTRIES_PER_COMMIT: usize = 1024;
/// After this much silence the stream is asked whether there really is nothing new.
const QUIET: Duration = Duration::from_secs(2);

pub(super) struct Mirror {
    stream: Stream,
    store: SqliteStore,
    footing: Footing,
    observers: Vec<Box<dyn Observer>>,
    /// The sequence of the last entry that is in the store.
    copied: watch::Sender<u64>,
    pub(super) waiters: Mutex<HashMap<Arc<str>, oneshot::Sender<TaskResult>>>,
}

impl Mirror {
    pub(super) fn new(stream: Stream, store: SqliteStore, footing: Footing, observers: Vec<Box<dyn Observer>>) -> Self {
        Self {
            stream,
            store,
            observers,
            copied: watch::Sender::new(footing.copied),
            footing,
            waiters: Mutex::default(),
        }
    }

    async fn last_sequence(&self) -> Result<u64, StoreError> {
        Ok(patiently(|| self.stream.get_info()).await?.state.last_sequence)
    }

    /// Waits until all that has been written so far is in the store.
    pub(super) async fn catch_up(&self) -> Result<(), StoreError> {
        let last = self.last_sequence().await?;
        self.copied
            .subscribe()
            .wait_for(|&copied| copied >= last)
            .await
            .map(drop)
            .map_err(|error| StoreError::failed(&error))
    }

    /// Copies until it cannot. It may start a little early, since the store refuses entries that it has.
    pub(super) async fn run(&self) -> Result<std::convert::Infallible, StoreError> {
        let (mut assembler, mut footing) = (Assembler::default(), self.footing.clone());
        loop {
            let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: *self.copied.borrow() + 1 };
            let consumer =
                patiently(|| self.stream.create_consumer(OrderedConfig { deliver_policy, ..Default::default() }))
                    .await?;
            let Ok(messages) = consumer.messages().await else { continue };
            let mut chunks = messages.ready_chunks(ENTRIES_PER_COMMIT);
            let mut behind = false;
            loop {
                match timeout(if behind { QUIET / 4 } else { QUIET }, chunks.next()).await {
                    Ok(Some(chunk)) if chunk.iter().all(Result::is_ok) => {
                        self.copy(chunk.into_iter().flatten().collect(), &mut assembler).await?
                    }
                    Err(_) if !behind => {
                        behind = self.last_sequence().await? > *self.copied.borrow();
                        continue;
                    }
                    // The consumer lived on a server that has gone.
                    _ => break,
                }
                behind = false;
                let copied = *self.copied.borrow();
                if copied > footing.copied + ENTRIES_PER_COMMIT as u64 && assembler.is_empty() {
                    footing.copied = copied;
                    footing.save(&self.store).await?;
                }
            }
        }
    }

    async fn copy(&self, messages: Vec<Message>, assembler: &mut Assembler) -> Result<(), StoreError> {
        let mut appends = Vec::with_capacity(messages.len());
        for message in &messages {
            if let Some(Entry { task, position, records, result }) =
                assembler.take(&message.subject, &message.payload)?
            {
                appends.push(Append { task: task.into(), position, records, result });
            }
        }
        let outcomes = self.store.append_all(appends.clone()).await;
        for (append, outcome) in appends.into_iter().zip(outcomes) {
            match outcome {
                Err(StoreError::Conflict(_)) => continue,
                outcome => outcome?,
            }
            for (offset, record) in append.records.iter().enumerate() {
                self.observers
                    .iter()
                    .for_each(|observer| observer.on_record(&append.task, append.position + offset, record));
            }
            if let Some((result, waiter)) =
                append.result.and_then(|result| Some((result, self.waiters.lock().remove(&append.task)?)))
            {
                let _ = waiter.send(*result);
            }
        }
        if let Some(last) = messages.last().and_then(|message| message.info().ok()) {
            self.copied.send_replace(last.stream_sequence);
        }
        Ok(())
    }
}
