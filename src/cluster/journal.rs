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

use super::nats::{self, Channel, patiently};
use super::wire::{Assembler, DECISIONS, Entry};
use crate::agent::{Decision, Record};
use crate::store::{Append, Store, StoreError};
use crate::usage::Usd;

#[derive(Clone)]
pub(super) struct Journal(Arc<Inner>);

struct Inner {
    channel: Channel,
    stream: Stream,
    bucket: kv::Store,
    /// For each task that this worker holds, the sequence of the last entry that it knows.
    tips: Mutex<HashMap<Arc<str>, u64>>,
}

impl Journal {
    pub(super) async fn open(channel: Channel, bucket: kv::Store) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(Inner { stream: channel.stream().await?, channel, bucket, tips: Mutex::default() })))
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.0.channel
    }

    /// Gives the stream a task's records from earlier runs, unless it has them.
    pub(super) async fn seed(&self, task: &Arc<str>, records: Vec<Record>) -> Result<(), StoreError> {
        let seeded = match self.load(task).await?.as_slice() {
            [] => self.append(Append { task: Arc::clone(task), position: 0, records, result: None }).await,
            _ => Ok(()),
        };
        self.forget(task);
        seeded
    }

    pub(super) fn forget(&self, task: &str) {
        self.0.tips.lock().remove(task);
    }

    /// The task's first message after the sequence `after`. It is asked of the leader, which is never behind.
    async fn next_message(&self, task: &str, after: u64) -> Result<Option<StreamMessage>, StoreError> {
        patiently(|| async {
            let request = self.0.stream.raw_message_builder().sequence(after + 1);
            match request.next_by_subject(self.0.channel.subject(task)).send().await {
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
                found => found.map(Some),
            }
        })
        .await
    }

    /// Returns the piece's sequence.
    async fn publish(&self, task: &str, tip: u64, piece: Bytes) -> Result<u64, StoreError> {
        if let Some(sequence) = self.0.channel.publish(task, tip, piece.clone()).await? {
            return Ok(sequence);
        }
        // What is in the way may be this very piece, from an attempt that was not acknowledged.
        let own = self.next_message(task, tip).await?.filter(|found| found.payload == piece);
        own.map(|found| found.sequence).ok_or_else(|| StoreError::Conflict(task.to_owned()))
    }
}

#[async_trait]
impl Store for Journal {
    async fn append(&self, append: Append) -> Result<(), StoreError> {
        let Append { task, position, records, result } = append;
        let mut tip = self.0.tips.lock().get(&task).copied().unwrap_or(0);
        for piece in (Entry { task: task.to_string(), position, records, result }).pieces(self.0.channel.max_bytes()) {
            tip = self.publish(&task, tip, piece).await?;
        }
        self.0.tips.lock().insert(task, tip);
        Ok(())
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>, StoreError> {
        let (mut records, mut tip, mut assembler) = (Vec::new(), 0, Assembler::default());
        while let Some(message) = self.next_message(task, tip).await? {
            tip = message.sequence;
            let entry = assembler.take(&message.subject, &message.payload)?;
            if let Some(entry) = entry.filter(|entry| entry.position == records.len()) {
                records.extend(entry.records);
            }
        }
        self.0.tips.lock().insert(task.into(), tip);
        Ok(records)
    }

    /// A worker's ledger starts empty. What others have spent is in the pool that it leases from.
    async fn spent(&self) -> Result<Usd, StoreError> {
        Ok(Usd::ZERO)
    }

    async fn history(&self, _: &str, _: &str) -> Result<Vec<Vec<Record>>, StoreError> {
        Err(StoreError::Failed("a cluster runs batches, and keeps no sessions".to_owned()))
    }

    /// A read that fails is made up for by the next.
    async fn decisions(&self) -> Result<Vec<(String, Decision)>, StoreError> {
        Ok(nats::read(&self.0.bucket, DECISIONS)
            .await
            .ok()
            .flatten()
            .map(|(decisions, _)| decisions)
            .unwrap_or_default())
    }
}
