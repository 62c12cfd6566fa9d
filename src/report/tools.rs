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
    /// Counts `event`, if it is the end of a call.
    pub(crate) fn tally(tools: &mut BTreeMap<Arc<str>, Self>, event: &Event, task: &str) {
        let Event::CallEnded { tool, result, fault, duration_ms, .. } = event else { return };
        // A model can invent any number of names.
        let name = if *fault == Some(CallFault::UnknownTool) { "(unknown)".into() } else { Arc::clone(tool) };
        let totals = tools.entry(name).or_default();
        totals.calls += 1;
        totals.latency.add(*duration_ms);
        if let Some(fault) = *fault {
            totals.errors += 1;
            totals.timeouts += u64::from(fault == CallFault::Timeout);
            FailureGroup::tally(&mut totals.failures, fault, &result.outcome().err().unwrap_or_default(), task);
        }
    }
}
