//! The store that workers write to: one JetStream subject for each task.
//!
//! Every append names the sequence of the task's last entry. So a worker that was cut off, and
//! whose task has moved on, is refused before it can send a request or start a side effect.

use std::collections::HashMap;
use std::sync::Arc;

use async_nats::jetstream::kv;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::connection::{JobStream, read_value, with_retries};
use super::messages::{Assembler, AttachmentContent, DECISIONS_KEY, JournalEntry};
use crate::agent::{Decision, Record};
use crate::store::{Append, Result, Store, StoreError};
use crate::usage::Usd;

/// How many attachments are written at once, which bounds the memory for their encoding.
const ATTACHMENT_WRITERS: usize = 8;

#[derive(Clone)]
pub(super) struct NatsStore(Arc<Inner>);

struct Inner {
    stream: JobStream,
    handle: Stream,
    bucket: kv::Store,
    /// For each task that this process holds, the sequence of the last message that it has read or written.
    last_sequences: Mutex<HashMap<Arc<str>, u64>>,
    attachment_writers: [tokio::sync::Mutex<()>; ATTACHMENT_WRITERS],
}

impl NatsStore {
    pub(super) async fn open(stream: JobStream, bucket: kv::Store) -> Result<Self> {
        let handle = stream.handle().await?;
        Ok(Self(Arc::new(Inner {
            stream,
            handle,
            bucket,
            last_sequences: Mutex::default(),
            attachment_writers: Default::default(),
        })))
    }

    pub(super) fn stream(&self) -> &JobStream {
        &self.0.stream
    }

    /// Gives the stream a task's records from earlier runs, unless it has them.
    pub(super) async fn seed(&self, task: &Arc<str>, records: Vec<Record>) -> Result<()> {
        let outcome = if self.load(task).await?.is_empty() {
            self.append(Append { task: Arc::clone(task), position: 0, records, result: None }).await
        } else {
            Ok(())
        };
        self.forget(task);
        outcome
    }

    /// Frees what is kept for a task that this process no longer holds.
    pub(super) fn forget(&self, task: &str) {
        self.0.last_sequences.lock().remove(task);
    }

    /// The task's first message after the sequence `after`. It is asked of the leader, which is never behind.
    async fn next_message(&self, task: &str, after: u64) -> Result<Option<StreamMessage>> {
        with_retries(|| async {
            let request = self.0.handle.raw_message_builder().sequence(after + 1);
            match request.next_by_subject(self.0.stream.subject(task)).send().await {
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
                found => found.map(Some),
            }
        })
        .await
    }

    /// The content on an attachment's subject, if it is whole, and the sequence of the last message there.
    async fn find_attachment(&self, subject: &str) -> Result<(Option<AttachmentContent>, u64)> {
        let mut last_sequence = 0;
        let mut assembler = Assembler::default();
        while let Some(message) = self.next_message(subject, last_sequence).await? {
            last_sequence = message.sequence;
            if let Some(entry) = assembler.push(&message.subject, &message.payload)? {
                return Ok((entry.attachment, last_sequence));
            }
        }
        Ok((None, last_sequence))
    }

    /// Publishes a piece straight after the task's message at `after`, and returns its sequence.
    async fn publish(&self, task: &str, after: u64, piece: Bytes) -> Result<u64> {
        if let Some(sequence) = self.0.stream.publish(task, after, piece.clone()).await? {
            return Ok(sequence);
        }
        // The message in the way may be this very piece, from an attempt that was not acknowledged.
        match self.next_message(task, after).await? {
            Some(message) if message.payload == piece => Ok(message.sequence),
            _ => Err(StoreError::Conflict(task.to_owned())),
        }
    }
}

#[async_trait]
impl Store for NatsStore {
    async fn append(&self, append: Append) -> Result<()> {
        let Append { task, position, records, result } = append;
        let pieces = JournalEntry { task: task.to_string(), position, records, result, attachment: None }
            .pieces(self.0.stream.max_bytes());
        let mut last_sequence = self.0.last_sequences.lock().get(&task).copied().unwrap_or(0);
        for piece in pieces {
            last_sequence = self.publish(&task, last_sequence, piece).await?;
        }
        self.0.last_sequences.lock().insert(task, last_sequence);
        Ok(())
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let mut last_sequence = 0;
        let mut assembler = Assembler::default();
        while let Some(message) = self.next_message(task, last_sequence).await? {
            last_sequence = message.sequence;
            if let Some(entry) = assembler.push(&message.subject, &message.payload)?
                && entry.position == records.len()
            {
                records.extend(entry.records);
            }
        }
        self.0.last_sequences.lock().insert(task.into(), last_sequence);
        Ok(records)
    }

    /// A worker's ledger starts empty. What others have spent is in the lease table.
    async fn spent(&self) -> Result<Usd> {
        Ok(Usd::ZERO)
    }

    async fn history(&self, _: &str, _: &str) -> Result<Vec<Vec<Record>>> {
        Err(StoreError::Failed("a cluster runs batches, and keeps no sessions".to_owned()))
    }

    async fn decisions(&self) -> Result<Vec<(String, Decision)>> {
        match read_value(&self.0.bucket, DECISIONS_KEY).await {
            Ok(Some((decisions, _))) => Ok(decisions),
            // The runtime polls, so the next read makes up for one that fails.
            Ok(None) | Err(_) => Ok(Vec::new()),
        }
    }

    async fn keep_attachment(&self, task: &str, digest: &str, content: &[u8]) -> Result<()> {
        // Parallel calls of a task may return the same image.
        let _only_writer = self.0.attachment_writers[writer_for(task)].lock().await;
        let subject = attachment_subject(task, digest);
        let (found, mut last_sequence) = self.find_attachment(&subject).await?;
        if found.is_some() {
            return Ok(());
        }
        let attachment = Some(AttachmentContent::new(digest, content));
        let entry = JournalEntry { task: task.to_owned(), position: 0, records: Vec::new(), result: None, attachment };
        for piece in entry.pieces(self.0.stream.max_bytes()) {
            last_sequence = self.publish(&subject, last_sequence, piece).await?;
        }
        Ok(())
    }

    async fn attachment(&self, task: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        let (found, _) = self.find_attachment(&attachment_subject(task, digest)).await?;
        found.map(|attachment| attachment.content()).transpose()
    }
}

/// Each task has its own copy, so that a subject has one writer. The coordinator's store keeps a content once.
fn attachment_subject(task: &str, digest: &str) -> String {
    format!("\0attachment {digest} {task}")
}

fn writer_for(task: &str) -> usize {
    xxhash_rust::xxh3::xxh3_64(task.as_bytes()) as usize % ATTACHMENT_WRITERS
}
