//! The requests and calls of a task that have begun, and whose outcome no record gives.

use std::sync::Arc;

use crate::agent::{BranchPath, Event, Record};
use crate::usage::Usd;

/// The part of a [`TaskState`](super::TaskState) that a reader can keep for many tasks, since it holds no text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Underway {
    /// A branch has one request at a time. One that has joined a batch is the batch's to settle.
    pub(super) requests: Vec<OpenRequest>,
    /// Only calls that are not idempotent record their start.
    pub(super) calls: Vec<OpenCall>,
    /// The positions of the requests and calls that will never get an outcome.
    pub(super) abandoned: Vec<usize>,
    has_unknown_call: bool,
}

#[derive(Clone, Debug)]
pub(super) struct OpenRequest {
    pub(super) position: usize,
    pub(super) branch: Option<BranchPath>,
    pub(super) model: Arc<str>,
    reserved: Usd,
}

#[derive(Clone, Debug)]
pub(super) struct OpenCall {
    pub(super) position: usize,
    branch: Option<BranchPath>,
    call: u32,
}

impl Underway {
    /// Takes in the record at `position` of the journal.
    pub(crate) fn apply(&mut self, position: usize, record: &Record) {
        if record.abandons_work() {
            self.has_unknown_call |= !self.calls.is_empty();
            self.abandoned.extend(self.requests.drain(..).map(|request| request.position));
            self.abandoned.extend(self.calls.drain(..).map(|call| call.position));
        }
        match &record.event {
            Event::Requested { model, reserved, .. } => {
                self.abandon_request(record);
                let (branch, model) = (record.branch.clone(), Arc::clone(model));
                self.requests.push(OpenRequest { position, branch, model, reserved: reserved.usd });
            }
            Event::Replied { .. } | Event::RequestFailed { .. } | Event::Batched { .. } => {
                self.requests.retain(|request| request.branch != record.branch);
            }
            Event::Ended { .. } => self.abandon_request(record),
            Event::CallStarted { call, withdrawn } => {
                self.end_call(record, *call);
                self.calls.extend((!withdrawn).then(|| OpenCall {
                    position,
                    branch: record.branch.clone(),
                    call: *call,
                }));
            }
            Event::CallEnded { call, outcome_unknown, .. } => {
                self.has_unknown_call |= outcome_unknown;
                self.end_call(record, *call);
            }
            _ => {}
        }
    }

    fn abandon_request(&mut self, record: &Record) {
        let abandoned = self.requests.extract_if(.., |request| request.branch == record.branch);
        self.abandoned.extend(abandoned.map(|request| request.position));
    }

    fn end_call(&mut self, record: &Record, call: u32) {
        self.calls.retain(|open| open.call != call || open.branch != record.branch);
    }

    pub(super) fn is_running(&self, record: &Record, call: u32) -> bool {
        self.calls.iter().any(|open| open.call == call && open.branch == record.branch)
    }

    /// Whether nothing is open, and no call's outcome is unknown.
    pub(crate) fn is_settled(&self) -> bool {
        self.requests.is_empty() && self.calls.is_empty() && !self.has_unknown_call
    }

    /// The worst case of the requests that a live run has in flight. It wrote the records from `live_from` on.
    pub(crate) fn reserved(&self, live_from: Option<usize>) -> Usd {
        self.requests
            .iter()
            .filter(|request| is_live(request.position, live_from))
            .map(|request| request.reserved)
            .sum()
    }

    /// Whether a call may or may not have had its effect, and is not still running in a live run.
    pub(crate) fn has_unknown_call(&self, live_from: Option<usize>) -> bool {
        self.has_unknown_call || self.has_interrupted_call(live_from)
    }

    pub(super) fn has_interrupted_call(&self, live_from: Option<usize>) -> bool {
        !self.calls.is_empty() && !self.calls.iter().any(|call| is_live(call.position, live_from))
    }
}

pub(super) fn is_live(position: usize, live_from: Option<usize>) -> bool {
    live_from.is_some_and(|first| position >= first)
}
