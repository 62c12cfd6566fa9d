//! What goes over NATS, all of it JSON. No key and no command is among it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::agent::{Record, Start, TaskResult};

/// The bucket's keys.
pub(super) const MANIFEST: &str = "job";
pub(super) const DECISIONS: &str = "decisions";

/// The job that is being handed out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Names one set of streams, so that a worker from an earlier run can write to no later one.
    pub(super) epoch: String,
    pub(super) fingerprints: BTreeMap<String, i64>,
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

/// One append to a task's journal.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) task: String,
    pub(super) position: usize,
    pub(super) records: Vec<Record>,
    pub(super) result: Option<Box<TaskResult>>,
    /// Lets a writer whose acknowledgement was lost recognise its own entry.
    pub(super) mark: u64,
}

pub(super) fn encode(message: &impl Serialize) -> bytes::Bytes {
    serde_json::to_vec(message).expect("these types have only text as keys").into()
}
