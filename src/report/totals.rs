//! The one fold over records and results, from which summaries, reports, progress and metrics take their sums.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{FailureGroup, ModelTotals, ToolTotals};
use crate::agent::{Event, Record, Spending, TaskResult, TaskState};
use crate::limit::Wait;
use crate::usage::Usd;

/// What some records and results add up to. Its size does not grow with the number of tasks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    /// Tokens and money.
    pub(crate) spending: Spending,
    /// The part of the money that is reservations, for requests in flight or whose bill is unknown.
    pub(crate) estimated_usd: Usd,
    pub(crate) cache_saving_usd: f64,
    pub(crate) models: BTreeMap<Arc<str>, ModelTotals>,
    pub(crate) tools: BTreeMap<Arc<str>, ToolTotals>,
    pub(crate) waited_ms: BTreeMap<Wait, u64>,
    /// From the results. All other fields are from the records.
    pub(crate) ended: EndedTasks,
}

impl Totals {
    pub(crate) fn add_record(&mut self, task: &str, record: &Record) {
        let event = &record.event;
        self.spending.add(event);
        ModelTotals::tally(&mut self.models, event);
        ToolTotals::tally(&mut self.tools, event, task);
        match event {
            Event::Requested { reserved, waited_for, waited_ms, .. } => {
                self.estimated_usd += reserved.usd;
                if let Some(wait) = waited_for {
                    self.add_wait(*wait, *waited_ms);
                }
            }
            Event::Replied { reply, reserved, cache_saving_usd, .. } => {
                self.cache_saving_usd += cache_saving_usd;
                if reply.usage.is_some() {
                    self.estimated_usd -= reserved.usd;
                }
            }
            Event::RequestFailed { released, .. } => self.estimated_usd -= released.usd,
            Event::CallEnded { waited_ms, .. } => self.add_wait(Wait::ToolLimit, *waited_ms),
            _ => {}
        }
    }

    pub(crate) fn add_result(&mut self, result: &TaskResult) {
        self.ended.add(result);
    }

    fn add_wait(&mut self, wait: Wait, milliseconds: u64) {
        if milliseconds > 0 {
            *self.waited_ms.entry(wait).or_default() += milliseconds;
        }
    }
}

/// What some results add up to.
#[derive(Clone, Debug, Default)]
pub(crate) struct EndedTasks {
    pub(crate) by_state: BTreeMap<TaskState, u64>,
    /// Largest group first.
    pub(crate) failures: Vec<FailureGroup>,
    /// Of the results that have a cost.
    pub(crate) cost_usd: Usd,
    /// Whether a reservation stands in for a bill in any result.
    pub(crate) is_estimated: bool,
    /// Whether any result lacks a cost.
    pub(crate) is_unpriced: bool,
}

impl EndedTasks {
    pub(crate) fn add(&mut self, result: &TaskResult) {
        *self.by_state.entry(TaskState::of(result)).or_default() += 1;
        if let Some(error) = &result.error {
            FailureGroup::tally(&mut self.failures, error.kind, &error.message, &result.id);
        }
        match result.cost_usd {
            Some(cost) => self.cost_usd += cost,
            None => self.is_unpriced = true,
        }
        self.is_estimated |= result.cost_estimated;
    }

    pub(crate) fn count(&self) -> u64 {
        self.by_state.values().sum()
    }

    pub(crate) fn completed(&self) -> u64 {
        self.by_state.get(&TaskState::Completed).copied().unwrap_or(0)
    }

    pub(crate) fn failed(&self) -> u64 {
        self.count() - self.completed()
    }
}
