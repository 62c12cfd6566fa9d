//! How each tool's calls went.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{FailureGroup, Latencies};
use crate::agent::{CallFault, Event};

/// One tool's share.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ToolTotals {
    /// Calls that got a result.
    pub calls: u64,
    /// Those that failed, timeouts and denials included.
    pub errors: u64,
    /// Those that timed out.
    pub timeouts: u64,
    /// What the model was told of those that failed, largest group first.
    pub failures: Vec<FailureGroup<CallFault>>,
    /// Their running time.
    pub latency: Latencies,
}

impl ToolTotals {
    /// The name under which calls to tools that do not exist are counted, since a model can invent any number.
    pub(crate) const UNKNOWN: &str = "(unknown)";

    /// Counts `event`, if it is the end of a call.
    pub(super) fn tally(tools: &mut BTreeMap<Arc<str>, Self>, event: &Event, task: &str) {
        let Event::CallEnded { tool, result, fault, detail, duration_ms, .. } = event else { return };
        let name = if *fault == Some(CallFault::UnknownTool) { Self::UNKNOWN.into() } else { Arc::clone(tool) };
        let totals = tools.entry(name).or_default();
        totals.calls += 1;
        totals.latency.add(*duration_ms);
        let Some(fault) = *fault else { return };
        totals.errors += 1;
        if fault == CallFault::Timeout {
            totals.timeouts += 1;
        }
        let message = result.outcome().err().unwrap_or_default();
        FailureGroup::tally(&mut totals.failures, fault, &message, detail.as_deref(), task);
    }

    /// How many calls had each outcome: `success`, or a fault's name. Outcomes that no call had are left out.
    pub(crate) fn outcomes(&self) -> BTreeMap<&'static str, u64> {
        let mut outcomes = BTreeMap::new();
        if self.calls > self.errors {
            outcomes.insert("success", self.calls - self.errors);
        }
        for group in &self.failures {
            *outcomes.entry(group.kind.as_str()).or_default() += group.count;
        }
        outcomes
    }
}
