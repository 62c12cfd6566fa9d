//! The one fold over records and results, from which summaries, reports, progress and metrics take their sums.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{FailureGroup, ModelTotals, ToolTotals};
use crate::agent::{Event, Record, Spending, Status, TaskResult};
use crate::limit::Wait;
use crate::usage::Usd;

/// What was not paid for, since it had been answered before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reuse {
    /// The replies that came from the cache, or from another variant of their row.
    pub replies: u64,
    /// The tasks that took the outcome of an identical row.
    pub duplicates: u64,
    /// What those replies and outcomes first cost.
    pub saved_usd: Usd,
}

/// What some records and results add up to. Its size does not grow with the number of tasks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    /// Tokens and money.
    pub(crate) spending: Spending,
    pub(crate) cache_saving_usd: f64,
    pub(crate) tier_saving_usd: Usd,
    pub(crate) reuse: Reuse,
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
            Event::Replied { reused: Some(reused), .. } => {
                self.reuse.replies += 1;
                self.reuse.saved_usd += reused.cost_usd.unwrap_or_default();
            }
            Event::Duplicated(original) if !original.is_renamed => {
                self.reuse.duplicates += 1;
                self.reuse.saved_usd += original.answer_cost_usd.unwrap_or_default();
            }
            Event::Requested { waited_for: Some(wait), waited_ms, .. } => self.add_wait(*wait, *waited_ms),
            Event::Replied { cache_saving_usd, tier_saving_usd, .. } => {
                self.cache_saving_usd += cache_saving_usd;
                self.tier_saving_usd += *tier_saving_usd;
            }
            Event::Collected { waited_ms, .. } => self.add_wait(Wait::Batch, *waited_ms),
            Event::CallEnded { waited_ms, .. } => self.add_wait(Wait::ToolLimit, *waited_ms),
            _ => {}
        }
    }

    pub(crate) fn add_result(&mut self, result: &TaskResult) {
        self.ended.add(result);
    }

    pub(crate) fn failed_calls(&self) -> u64 {
        self.tools.values().map(|tool| tool.errors).sum()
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
    pub(crate) by_state: BTreeMap<Status, u64>,
    /// Largest group first.
    pub(crate) failures: Vec<FailureGroup>,
    pub(super) duplicates: u64,
    /// How many of the others have a cost with nothing in doubt.
    billed_count: u64,
    /// What their answers and judges cost. Discarded attempts say nothing of the tasks that are left.
    billed_usd: Usd,
    /// Whether a reservation stands in for a bill in any result.
    pub(crate) is_estimated: bool,
    /// Whether any result lacks a cost.
    pub(crate) is_unpriced: bool,
}

impl EndedTasks {
    pub(crate) fn add(&mut self, result: &TaskResult) {
        *self.by_state.entry(Status::of(result)).or_default() += 1;
        if let Some(error) = &result.error {
            FailureGroup::tally(&mut self.failures, error.kind, &error.message, None, &result.id);
        }
        if result.duplicate_of.is_some() {
            self.duplicates += 1;
        } else if let (Some(answer), Some(judges), false) =
            (result.answer_cost_usd, result.judge_cost_usd, result.cost_estimated)
        {
            self.billed_count += 1;
            // What was reused counts towards an answer's cost, and is not billed.
            self.billed_usd += (answer + judges).min(result.cost_usd.unwrap_or(Usd::MAX));
        }
        self.is_unpriced |= result.cost_usd.is_none();
        self.is_estimated |= result.cost_estimated;
    }

    /// The mean cost of the results whose bill is known, if there are any.
    pub(super) fn mean_bill(&self) -> Option<Usd> {
        (self.billed_count > 0).then(|| self.billed_usd.per(self.billed_count))
    }

    pub(crate) fn count(&self) -> u64 {
        self.by_state.values().sum()
    }

    pub(crate) fn completed(&self) -> u64 {
        self.by_state.get(&Status::Completed).copied().unwrap_or(0)
    }

    pub(crate) fn failed(&self) -> u64 {
        self.count() - self.completed()
    }
}
