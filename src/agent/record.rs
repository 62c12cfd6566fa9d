//! An entry of a task's journal.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BranchKind, BranchPath, CallFault, Event, Start};

/// One entry of a task's journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRecord")]
#[non_exhaustive]
pub struct Record {
    /// Milliseconds since the Unix epoch.
    pub at: u64,
    /// The sub-agent, summary, workflow step or judge. `None` is the task's own conversation. In JSON it is `thread`.
    #[serde(rename = "thread", skip_serializing_if = "Option::is_none")]
    pub branch: Option<BranchPath>,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// Whether the record belongs to `branch` or to one beneath it.
    pub(crate) fn is_within(&self, branch: Option<&str>) -> bool {
        branch.is_none_or(|ancestor| self.branch.as_ref().is_some_and(|own| own.is_within(ancestor)))
    }

    /// Whether the record belongs to a judge, or to a branch beneath one.
    pub(crate) fn is_of_judge(&self) -> bool {
        self.branch.as_ref().is_some_and(BranchPath::is_judging)
    }

    /// Whether what it charges or releases is the judges' money.
    pub(crate) fn charges_judges(&self) -> bool {
        self.is_of_judge() || matches!(self.event, Event::Unclaimed { of_judge: true, .. })
    }

    /// How the task itself started, if that is what this record holds.
    pub fn task_start(&self) -> Option<&Start> {
        match &self.event {
            Event::Started(start) if self.branch.is_none() => Some(start),
            _ => None,
        }
    }

    /// Whether this record ends the task itself.
    pub fn ends_task(&self) -> bool {
        self.branch.is_none() && matches!(self.event, Event::Ended { .. })
    }

    /// Whether the task ends or starts over here, so that an open request or call will never get an outcome.
    pub(crate) fn abandons_work(&self) -> bool {
        self.task_start().is_some() || self.ends_task()
    }
}

/// A record as any release wrote it. It is brought up to date as it is read, since a [`Store`](crate::store::Store)
/// of the user's own has no migration.
#[derive(Deserialize)]
struct StoredRecord {
    at: u64,
    thread: Option<BranchPath>,
    #[serde(flatten)]
    event: Event,
}

impl From<StoredRecord> for Record {
    fn from(StoredRecord { at, thread: branch, mut event }: StoredRecord) -> Self {
        match (&mut event, &branch) {
            (Event::Started(start), Some(path)) if start.kind == BranchKind::Task => {
                Arc::make_mut(start).kind = BranchKind::from_names(path, &start.agent);
            }
            (Event::CallEnded { fault: Some(CallFault::OutcomeUnknown), outcome_unknown, .. }, _) => {
                *outcome_unknown = true
            }
            _ => {}
        }
        Self { at, branch, event }
    }
}
