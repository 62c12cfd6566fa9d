//! Finds the tools whose side effects would be repeated if a branch ran again.

use std::collections::{BTreeSet, HashSet};

use super::{CallFault, Event, Record, UnknownCalls};
use crate::tool::ResultChecks;

/// The tools that have had, or may have had, a side effect in `records`. A failure that a tool reported has had none.
pub(crate) fn tools_with_effects(records: &[Record]) -> BTreeSet<String> {
    let mut tools = BTreeSet::new();
    // Only calls that are not idempotent record their start.
    let mut started = HashSet::new();
    for record in records {
        match &record.event {
            Event::CallStarted { call, withdrawn: false } => {
                started.insert((&record.thread, call));
            }
            Event::CallStarted { call, withdrawn: true } => {
                started.remove(&(&record.thread, call));
            }
            Event::CallEnded { call, tool, result, fault, .. } => {
                let was_started = started.remove(&(&record.thread, call));
                let has_failed = *fault == Some(CallFault::Error) && !ResultChecks::has_refused(result);
                if record.event.leaves_outcome_unknown() || (was_started && !has_failed) {
                    tools.insert(tool.to_string());
                }
            }
            _ => {}
        }
    }
    if !started.is_empty() {
        tools.extend(UnknownCalls::of(records).running().into_iter().map(|call| call.tool));
    }
    tools
}
