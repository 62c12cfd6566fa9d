//! What goes over NATS, as JSON. No key and no command is among it.

use std::collections::HashMap;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::agent::{Record, Start, TaskResult};
use crate::job::Fingerprints;
use crate::store::StoreError;

/// The bucket's keys.
pub(super) const MANIFEST: &str = "job";
pub(super) const DECISIONS: &str = "decisions";

/// The job that is being handed out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Names one set of streams, so that a worker from an earlier run can write to no later one.
    pub(super) epoch: String,
    pub(super) terms: Fingerprints,
}

impl Manifest {
    pub(super) fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&encode(self))
    }
}

/// A task in the queue.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub(super) id: String,
    pub(super) start: Start,
    /// The length of its journal when it was queued.
    pub(super) known: usize,
    /// Whether it starts over, unless a worker has added to the journal since.
    pub(super) restart: bool,
    /// Why it is not valid, if it is not.
    pub(super) flaw: Option<String>,
}

impl Ticket {
    /// A task that no message can carry becomes one that fails, and says why.
    pub(super) fn encode(self, max_bytes: usize) -> Bytes {
        let whole = encode(&self);
        if whole.len() <= max_bytes {
            return whole;
        }
        let flaw = format!("with its prompt the row has {} bytes; raise `max_payload` in NATS", whole.len());
        encode(&Self { start: Start { agent: self.start.agent, ..Start::default() }, flaw: Some(flaw), ..self })
    }
}

/// One append to a task's journal.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) task: String,
    pub(super) position: usize,
    pub(super) records: Vec<Record>,
    pub(super) result: Option<Box<TaskResult>>,
}

impl Entry {
    /// The entry as messages of at most `max_bytes`. Each starts with a mark that they share, and
    /// the number that follow it. The mark also tells two writers' equal entries apart.
    pub(super) fn pieces(&self, max_bytes: usize) -> Vec<Bytes> {
        let (json, mark) = (encode(self), fastrand::u64(..).to_be_bytes());
        let chunks = json.chunks(max_bytes.saturating_sub(2 * size_of::<u64>()).max(1));
        let following = (0..chunks.len() as u64).rev();
        chunks.zip(following).map(|(chunk, left)| [&mark, &left.to_be_bytes(), chunk].concat().into()).collect()
    }
}

/// Puts entries together again. One whose writer died before its last piece never happened.
#[derive(Default)]
pub(super) struct Assembler(HashMap<String, (u64, Vec<u8>)>);

impl Assembler {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self, subject: &str, mut piece: &[u8]) -> Result<Option<Entry>, StoreError> {
        let mut number = || piece.try_get_u64().map_err(|error| StoreError::failed(&error));
        let (mark, left) = (number()?, number()?);
        let mut json = self.0.remove(subject).filter(|(of, _)| *of == mark).unwrap_or_default().1;
        json.extend_from_slice(piece);
        if left > 0 {
            self.0.insert(subject.to_owned(), (mark, json));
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
        let entry = |position| Entry { task: "t".repeat(100), position, records: Vec::new(), result: None };
        let (abandoned, whole) = (entry(1).pieces(40), entry(2).pieces(40));
        assert!(whole.len() > 2 && whole.iter().all(|piece| piece.len() <= 40));

        let mut assembler = Assembler::default();
        let found = abandoned[..2].iter().chain(&whole).filter_map(|piece| assembler.take("subject", piece).unwrap());
        assert_eq!(Vec::from_iter(found.map(|entry| entry.position)), [2]);
    }
}
