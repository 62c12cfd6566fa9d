//! What goes over NATS, as JSON. No API key and no tool's command is among it.
//!
//! The streams of a run that was cut off are stored data, so fields keep their JSON names.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::agent::{Duplicate, Record, Start, TaskResult};
use crate::job::VariantChoice;
use crate::store::{Result, StoreError};

/// The bucket's keys.
pub(super) const MANIFEST_KEY: &str = "job";
pub(super) const DECISIONS_KEY: &str = "decisions";

/// The job that is being handed out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Names one set of streams, so that a worker from an earlier run can write to no later one.
    pub(super) epoch: String,
    /// What a worker's copy of the job has to agree with.
    pub(super) terms: BTreeMap<String, i64>,
    /// The variants that a worker is to prepare from that copy.
    #[serde(default, skip_serializing_if = "VariantChoice::is_empty")]
    pub(super) variants: VariantChoice,
}

impl Manifest {
    pub(super) fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&encode(self))
    }
}

/// A task in the queue.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct QueuedTask {
    pub(super) id: String,
    pub(super) repeat: Option<NonZeroU32>,
    #[serde(default)]
    pub(super) has_variant: bool,
    #[serde(default)]
    pub(super) duplicate: Option<Duplicate>,
    pub(super) start: Start,
    /// The length of its journal when it was queued.
    #[serde(rename = "known")]
    pub(super) journal_len: usize,
    /// Whether it starts over, unless a worker has added to the journal since.
    pub(super) restart: bool,
    /// Why it is not valid, if it is not.
    #[serde(rename = "flaw")]
    pub(super) known_failure: Option<String>,
}

impl QueuedTask {
    /// A task that no message can carry becomes one that fails, and says why.
    pub(super) fn encode(self, max_bytes: usize) -> Bytes {
        let whole = encode(&self);
        if whole.len() <= max_bytes {
            return whole;
        }
        let why = format!("with its prompt the row has {} bytes; raise `max_payload` in NATS", whole.len());
        let start = Start { agent: self.start.agent, variant: self.start.variant, ..Start::default() };
        encode(&Self { start, known_failure: Some(why), duplicate: None, ..self })
    }
}

/// One append to a task's journal.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JournalEntry {
    pub(super) task: String,
    pub(super) position: usize,
    pub(super) records: Vec<Record>,
    pub(super) result: Option<Box<TaskResult>>,
    /// If set, the entry has no records, and is on a subject of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attachment: Option<AttachmentContent>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct AttachmentContent {
    pub(super) digest: String,
    base64: String,
}

impl AttachmentContent {
    pub(super) fn new(digest: &str, content: &[u8]) -> Self {
        Self { digest: digest.to_owned(), base64: BASE64_STANDARD.encode(content) }
    }

    pub(super) fn content(&self) -> Result<Vec<u8>> {
        BASE64_STANDARD.decode(&self.base64).map_err(|error| StoreError::failed(&error))
    }
}

impl JournalEntry {
    /// The entry as messages of at most `max_bytes`. Each starts with a random id that they share, and
    /// the number of pieces that follow it. The id also tells two writers' equal entries apart.
    pub(super) fn pieces(&self, max_bytes: usize) -> Vec<Bytes> {
        let json = encode(self);
        let entry_id = fastrand::u64(..).to_be_bytes();
        let chunks = json.chunks(max_bytes.saturating_sub(2 * size_of::<u64>()).max(1));
        let countdown = (0..chunks.len() as u64).rev();
        chunks.zip(countdown).map(|(chunk, left)| [&entry_id, &left.to_be_bytes(), chunk].concat().into()).collect()
    }
}

/// Joins pieces into entries. An entry whose writer died before its last piece is dropped.
#[derive(Default)]
pub(super) struct Assembler {
    by_subject: HashMap<String, PartialEntry>,
}

struct PartialEntry {
    entry_id: u64,
    json: Vec<u8>,
}

impl Assembler {
    pub(super) fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    /// Returns the entry if this was its last piece.
    pub(super) fn push(&mut self, subject: &str, mut piece: &[u8]) -> Result<Option<JournalEntry>> {
        let entry_id = piece.try_get_u64().map_err(|error| StoreError::failed(&error))?;
        let pieces_left = piece.try_get_u64().map_err(|error| StoreError::failed(&error))?;
        let mut json = match self.by_subject.remove(subject) {
            Some(partial) if partial.entry_id == entry_id => partial.json,
            _ => Vec::new(),
        };
        json.extend_from_slice(piece);
        if pieces_left > 0 {
            self.by_subject.insert(subject.to_owned(), PartialEntry { entry_id, json });
            return Ok(None);
        }
        serde_json::from_slice(&json).map(Some).map_err(|error| StoreError::failed(&error))
    }
}

pub(super) fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("these types have only text as keys").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_counts_only_once_all_its_pieces_are_there() {
        let entry = |position| JournalEntry {
            task: "t".repeat(100),
            position,
            records: Vec::new(),
            result: None,
            attachment: None,
        };
        let abandoned = entry(1).pieces(40);
        let whole = entry(2).pieces(40);
        assert!(whole.len() > 2 && whole.iter().all(|piece| piece.len() <= 40));

        let mut assembler = Assembler::default();
        let found = abandoned[..2].iter().chain(&whole).filter_map(|piece| assembler.push("subject", piece).unwrap());
        assert_eq!(Vec::from_iter(found.map(|entry| entry.position)), [2]);
    }

    #[test]
    fn a_queued_task_keeps_its_released_field_names() {
        let task = QueuedTask {
            id: "a".to_owned(),
            repeat: None,
            has_variant: false,
            duplicate: None,
            start: Start::default(),
            journal_len: 3,
            restart: false,
            known_failure: Some("no".to_owned()),
        };
        let json = serde_json::to_value(task).unwrap();
        assert_eq!(json["known"], 3);
        assert_eq!(json["flaw"], "no");
    }
}
