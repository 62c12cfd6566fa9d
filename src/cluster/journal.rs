//! The store that workers write to: one JetStream subject for each task.
//!
//! Every append names the sequence of the task's last entry. So a worker that was cut off, and
//! whose task has moved on, is refused before it can send a request or start a side effect.

use std::collections::HashMap;
use std::sync::Arc;

use async_nats::jetstream::kv;
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};
use async_trait::async_trait;
use parking_lot::Mutex;

use super::nats::{self, Channel, patiently};
use super::wire::{DECISIONS, Entry, encode};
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

    pub(super) fn forget(&self, task: &str) {
        self.0.tips.lock().remove(task);
    }

    /// The task's first entry after the sequence `after`. It is asked of the leader, which is never behind.
    async fn next_entry(&self, task: &str, after: u64) -> Result<Option<(u64, Entry)>, StoreError> {
        let request = || {
            self.0.stream.raw_message_builder().sequence(after + 1).next_by_subject(self.0.channel.subject(task)).send()
        };
        let message = patiently(|| async {
            request().await.map(Some).or_else(|error| {
                if error.kind() == RawMessageErrorKind::NoMessageFound { Ok(None) } else { Err(error) }
            })
        });
        let Some(message) = message.await? else { return Ok(None) };
        Ok(Some((
            message.sequence,
            serde_json::from_slice(&message.payload).map_err(|error| StoreError::failed(&error))?,
        )))
    }
}

#[async_trait]
impl Store for Journal {
    async fn append(&self, append: Append) -> Result<(), StoreError> {
        let Append { task, position, records, result } = append;
        let tip = self.0.tips.lock().get(&task).copied().filter(|_| position > 0).unwrap_or(0);
        let entry = Entry { task: task.to_string(), position, records, result, mark: fastrand::u64(..) };
        let sequence = match self.0.channel.publish(&task, tip, encode(&entry)).await? {
            Some(sequence) => Some(sequence),
            // What is in the way may be this very entry, from an attempt that was not acknowledged.
            None => self
                .next_entry(&task, tip)
                .await?
                .filter(|(_, found)| found.mark == entry.mark)
                .map(|(sequence, _)| sequence),
        };
        let sequence = sequence.ok_or(StoreError::Conflict(entry.task))?;
        self.0.tips.lock().insert(task, sequence);
        Ok(())
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>, StoreError> {
        let (mut records, mut tip) = (Vec::new(), 0);
        while let Some((sequence, entry)) = self.next_entry(task, tip).await? {
            tip = sequence;
            if entry.position == records.len() {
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
