//! How each model's requests went.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Latencies;
use crate::agent::{Charge, Event};
use crate::model::ModelErrorKind;
use crate::usage::{Usage, Usd};

/// One model's share.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ModelTotals {
    /// Attempts, failed ones included.
    pub requests: u64,
    /// Failed attempts, by kind.
    pub errors: BTreeMap<ModelErrorKind, u64>,
    /// Tokens.
    pub usage: Usage,
    /// Dollars: billed, in doubt and reserved.
    pub cost_usd: Usd,
    /// The part of them that the provider is known to have billed.
    pub billed_usd: Usd,
    /// Of its replies.
    pub latency: Latencies,
}

impl ModelTotals {
    /// Counts `event`, if it is a request, the end of one or a write-off.
    pub(super) fn tally(models: &mut BTreeMap<Arc<str>, Self>, event: &Event) {
        let Some(model) = event.model() else { return };
        let totals = models.entry(Arc::clone(model)).or_default();
        let Charge { added, released } = event.charge();
        totals.cost_usd = totals.cost_usd + added.usd - released.usd;
        totals.billed_usd += event.billed();
        match event {
            Event::Requested { .. } => totals.requests += 1,
            Event::Replied { reply, duration_ms, .. } => {
                totals.usage += reply.usage.unwrap_or_default();
                totals.latency.add(*duration_ms);
            }
            Event::RequestFailed { kind, .. } => *totals.errors.entry(*kind).or_default() += 1,
            _ => {}
        }
    }

    /// Attempts that got a reply.
    pub(crate) fn replies(&self) -> u64 {
        self.latency.count()
    }
}
