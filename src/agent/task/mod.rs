//! The state of one task, which follows from its journal alone.
//!
//! The runtime adds records to a [`TaskState`] and asks it what to do. The store, the report, the server and the
//! cluster ask it the same questions, so they cannot disagree.

mod duplicate;
mod judging;
mod key;
mod money;
mod outcome;
mod status;
mod underway;
mod unknown_calls;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

pub(crate) use self::duplicate::Duplicate;
pub use self::duplicate::Original;
pub(crate) use self::key::{BASE, Naming, Repeats, TaskKey};
pub(crate) use self::money::{Money, Spending};
pub(crate) use self::outcome::BranchEnd;
pub use self::status::Status;
pub(crate) use self::underway::Underway;
pub(crate) use self::unknown_calls::UnknownCall;
use super::{BranchKind, BranchPath, Event, FailureKind, Record, Start};
use crate::usage::Usd;

/// A task's records, indexed so that a branch among thousands finds its own at once.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaskState {
    records: Vec<Record>,
    /// Where the current attempt starts. A retry or a redo starts another.
    attempt_start: usize,
    /// The positions of each branch's records in the current attempt. The task's own branch is left out.
    branches: HashMap<BranchPath, Vec<usize>>,
}

/// What a submitter asks to be done with a journal that the store may already hold under the task's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Past {
    /// There is none, so none is looked for.
    None,
    Continue,
    Restart,
}

/// What a submission leads to.
#[derive(Debug)]
pub(crate) enum Begin {
    /// The task only gives its result again.
    AlreadyEnded(Arc<Start>),
    /// The current attempt continues as it started, whatever was submitted.
    Resume(Arc<Start>),
    NewAttempt,
}

/// What is left to do for a task that has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Run,
    Score,
    Finish,
}

/// What a task cannot continue without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    Decision,
    Batch,
}

/// What a journal cannot show: which of its open requests and calls can still get an outcome.
#[derive(Debug, Default)]
pub(crate) struct Liveness {
    /// The position of the first record that a run wrote which is still live.
    pub(crate) live_from: Option<usize>,
    /// The requests that a batch is going to settle, by their id there, with what is reserved for each.
    pub(crate) in_batches: HashMap<String, Usd>,
}

/// How a request or a call stands that has no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pending {
    InFlight,
    InBatch,
    Lost,
}

impl From<Vec<Record>> for TaskState {
    fn from(records: Vec<Record>) -> Self {
        let mut state = Self { records, ..Self::default() };
        (0..state.records.len()).for_each(|position| state.index(position));
        state
    }
}

impl TaskState {
    pub(crate) fn apply(&mut self, record: Record) {
        if self.records.is_empty() {
            // A task that waits for its first request has no more.
            self.records.reserve_exact(1);
        }
        self.records.push(record);
        self.index(self.records.len() - 1);
    }

    fn index(&mut self, position: usize) {
        let record = &self.records[position];
        if let Some(path) = &record.branch {
            self.branches.entry(path.clone()).or_default().push(position);
        } else if record.task_start().is_some() {
            self.attempt_start = position;
            self.branches.clear();
        }
    }

    pub(crate) fn records(&self) -> &[Record] {
        &self.records
    }

    pub(crate) fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// The records since the task last started.
    pub(crate) fn attempt(&self) -> &[Record] {
        &self.records[self.attempt_start..]
    }

    /// The events of one branch in the current attempt. `None` is the task's own.
    pub(crate) fn branch(&self, path: Option<&str>) -> impl DoubleEndedIterator<Item = &Event> {
        let (own, indexed) = match path {
            None => (self.attempt(), [].as_slice()),
            Some(path) => ([].as_slice(), self.positions(path)),
        };
        let own = own.iter().filter(|record| record.branch.is_none());
        own.chain(indexed.iter().map(|&position| &self.records[position])).map(|record| &record.event)
    }

    /// The path of each branch of the current attempt, in the order of their starts.
    pub(crate) fn branch_starts(&self) -> impl Iterator<Item = (Option<&BranchPath>, &Start)> {
        self.attempt().iter().filter_map(|record| match &record.event {
            Event::Started(start) => Some((record.branch.as_ref(), &**start)),
            _ => None,
        })
    }

    /// The records of a branch and of those beneath it, in the current attempt.
    pub(crate) fn subtree(&self, path: Option<&str>) -> impl Iterator<Item = &Record> {
        let first = match path {
            None => self.attempt_start,
            Some(path) => self.positions(path).first().copied().unwrap_or(self.records.len()),
        };
        self.records[first..].iter().filter(move |record| record.is_within(path))
    }

    fn positions(&self, path: &str) -> &[usize] {
        self.branches.get(path).map_or(&[], Vec::as_slice)
    }

    /// How the current attempt started, with its row as it was last edited.
    pub(crate) fn start(&self) -> Option<Arc<Start>> {
        let start = self.start_of(None)?;
        let last_edit = self.branch(None).rev().find_map(|event| match event {
            Event::Edited(edit) => Some(edit),
            _ => None,
        });
        let Some(edit) = last_edit else { return Some(start) };
        Some(Arc::new(Start {
            input: edit.input.clone(),
            attachments: edit.attachments.clone(),
            ..Start::clone(&start)
        }))
    }

    /// How a branch started, if it has.
    pub(crate) fn start_of(&self, path: Option<&str>) -> Option<Arc<Start>> {
        if let Event::Started(start) = self.branch(path).next()? { Some(Arc::clone(start)) } else { None }
    }

    /// The restart rule. `nonce` is the submitted start's, and `scores` the version of the job's scores.
    pub(crate) fn handle_submit(&self, past: Past, nonce: u64, scores: Option<i64>) -> Begin {
        // The same nonce means that this very restart has been made before.
        match self.start().filter(|stored| past != Past::Restart || stored.nonce == nonce) {
            None => Begin::NewAttempt,
            Some(stored) if self.needs_nothing(scores) => Begin::AlreadyEnded(stored),
            Some(stored) => Begin::Resume(stored),
        }
    }

    /// How an open task is to be submitted once its row has changed. One that may have had a side effect continues as
    /// it began, so that the effect is not repeated.
    pub(crate) fn after_change_of_row(&self) -> Past {
        if self.has_started_a_call(None) { Past::Continue } else { Past::Restart }
    }

    pub(crate) fn next(&self, scores: Option<i64>) -> Next {
        match self.has_ended() {
            false => Next::Run,
            true if self.is_scored(scores) => Next::Finish,
            true => Next::Score,
        }
    }

    pub(crate) fn waits_for(&self) -> Option<Waiting> {
        let mut decided = Vec::new();
        for record in self.attempt().iter().rev() {
            match &record.event {
                Event::Decided { id, .. } => decided.push(id),
                Event::Asked { approval, .. } if !decided.contains(&&approval.id) => return Some(Waiting::Decision),
                // Whatever was asked before the task's own last request has been dealt with.
                Event::Requested { .. } | Event::Ended { .. } if record.branch.is_none() => break,
                _ => {}
            }
        }
        self.uncollected().next().map(|_| Waiting::Batch)
    }

    /// The position and the id of each request of the current attempt that is still in a batch.
    fn uncollected(&self) -> impl Iterator<Item = (usize, &str)> {
        let mut members = HashMap::new();
        for (position, record) in self.records.iter().enumerate().skip(self.attempt_start) {
            match &record.event {
                Event::Batched { member, .. } => members.insert(&**member, position),
                Event::Collected { member, .. } => members.remove(&**member),
                _ => None,
            };
        }
        members.into_iter().map(|(member, position)| (position, member))
    }

    fn underway(&self) -> Underway {
        let mut underway = Underway::default();
        self.records.iter().enumerate().for_each(|(position, record)| underway.apply(position, record));
        underway
    }

    /// The events that close the requests which a crash cut off. Their reservations stay in doubt.
    pub(crate) fn lost_requests(&self) -> Vec<(Option<BranchPath>, Event)> {
        let lost = self.underway().requests.into_iter();
        lost.map(|request| (request.branch, Event::interrupted(request.model, "a crash cut the request off"))).collect()
    }

    /// Each `Requested`, `Batched` and `CallStarted` that has no outcome, by its position.
    pub(crate) fn pending(&self, liveness: &Liveness) -> BTreeMap<usize, Pending> {
        let Underway { requests, calls, abandoned, .. } = self.underway();
        let mut pending: BTreeMap<_, _> = abandoned.into_iter().map(|position| (position, Pending::Lost)).collect();
        for position in requests.iter().map(|request| request.position).chain(calls.iter().map(|call| call.position)) {
            let is_live = underway::is_live(position, liveness.live_from);
            pending.insert(position, if is_live { Pending::InFlight } else { Pending::Lost });
        }
        for (position, member) in self.uncollected() {
            let is_awaited = liveness.in_batches.contains_key(member);
            pending.insert(position, if is_awaited { Pending::InBatch } else { Pending::Lost });
        }
        pending
    }

    /// Whether the current attempt has done anything that a new task would do again.
    pub(crate) fn has_acted(&self) -> bool {
        let is_act = |event: &Event| !matches!(event, Event::Started(_) | Event::Traced { .. } | Event::Edited(_));
        self.attempt().iter().any(|record| is_act(&record.event))
    }

    /// Whether a call that is not idempotent has started in a branch, or beneath it.
    pub(crate) fn has_started_a_call(&self, path: Option<&str>) -> bool {
        self.subtree(path).any(|record| matches!(record.event, Event::CallStarted { withdrawn: false, .. }))
    }

    /// Whether a call of the branch's last reply has been started and taken back.
    pub(crate) fn was_withdrawn(&self, path: Option<&str>, call: u32) -> bool {
        let mut this_turn = self.branch(path).rev().take_while(|event| !matches!(event, Event::Replied { .. }));
        this_turn.any(|event| *event == Event::CallStarted { call, withdrawn: true })
    }

    /// The sub-agents that have started beneath a branch.
    pub(crate) fn count_subagents(&self, path: Option<&str>) -> u32 {
        let beneath = self.subtree(path).filter(|record| record.branch.as_deref() != path);
        beneath
            .filter(|record| matches!(&record.event, Event::Started(start) if start.kind == BranchKind::Subagent))
            .count() as u32
    }

    /// Whether the task's own work, without its judges', has left files in its scratch folder.
    pub(crate) fn has_left_files(&self) -> bool {
        self.own_work().iter().any(|record| match &record.event {
            Event::CallEnded { left_files, .. } => *left_files,
            Event::Duplicated(duplicate) => duplicate.left_files,
            _ => false,
        })
    }

    /// The W3C trace context of the current attempt, if it is traced.
    pub(crate) fn traceparent(&self) -> Option<&str> {
        self.branch(None).find_map(|event| match event {
            Event::Traced { traceparent } => Some(traceparent.as_str()),
            _ => None,
        })
    }

    /// Whether an attempt has failed as `model`, or a judge of the current result has.
    pub(crate) fn has_model_failed(&self) -> bool {
        let ends = self.records.iter().filter(|record| record.ends_task()).chain(self.after_end());
        ends.filter_map(|record| record.event.failure()).any(|error| error.kind == FailureKind::Model)
    }
}
