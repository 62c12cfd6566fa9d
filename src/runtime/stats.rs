//! What a runtime is doing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::{Batches, Shared};
use crate::agent::Money;
use crate::limit::Wait;
use crate::store::OpenBatch;
use crate::usage::Usd;

/// A runtime at one moment.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// Tasks that have been submitted and have not ended.
    pub open: usize,
    /// Those of them that hold a slot of the concurrency.
    pub live: usize,
    /// Those of them that wait for a person.
    pub parked: usize,
    /// Calls that the approver is considering.
    pub asking: usize,
    /// Model requests in flight.
    pub in_flight: usize,
    /// How many requests, calls and new tasks wait, by cause.
    pub waiting: BTreeMap<Wait, usize>,
    /// What has been spent, in earlier runs on the same store too.
    pub spent_usd: Usd,
    /// The part of it that is the worst case of requests whose bill is unknown. The rest was billed.
    pub in_doubt_usd: Usd,
    /// The worst case of the requests in flight.
    pub reserved_usd: Usd,
    /// The current budget.
    pub budget_usd: Option<Usd>,
    /// The current limit on live tasks.
    pub concurrency: usize,
    /// Whether the runtime is [paused](crate::Control::Pause).
    pub paused: bool,
    /// The models, as `provider/id`, and the tools that are down or refuse every request, with the last failure.
    pub unavailable: BTreeMap<String, String>,
    /// Open tasks that have given up their slot until a model or a tool is known to be well.
    #[serde(skip)]
    pub(crate) held: usize,
    /// The providers' batches that have yet to be collected, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_batches: Vec<OpenBatch>,
    /// Supervisors, agents and workers that are alive.
    pub actors: usize,
}

impl Stats {
    pub(crate) fn set_money(&mut self, Money { billed, in_doubt, reserved }: Money) {
        (self.spent_usd, self.in_doubt_usd, self.reserved_usd) = (billed + in_doubt, in_doubt, reserved);
    }

    pub(super) fn of(shared: &Shared) -> Self {
        // A woken task takes its slot before it stops counting as parked, so reading the parked tasks first misses
        // none.
        let parked = shared.parked_tasks.load(Relaxed);
        let mut scheduler = shared.admission.snapshot();
        let calls_waiting: usize = shared.registry.worker_groups.iter().map(|group| group.waiting()).sum();
        if calls_waiting > 0 {
            let wait = if scheduler.is_paused { Wait::Paused } else { Wait::ToolLimit };
            *scheduler.waiting.entry(wait).or_default() += calls_waiting;
        }
        let batches = shared.batches.as_deref();
        if let Some(waiting @ 1..) = batches.map(Batches::waiting) {
            scheduler.waiting.insert(Wait::Batch, waiting);
        }
        Self {
            open_batches: batches.map(Batches::open_batches).unwrap_or_default(),
            open: shared.open_tasks.load(Relaxed),
            live: scheduler.live,
            parked,
            asking: shared.approvals.before_approver(),
            in_flight: scheduler.in_flight,
            waiting: scheduler.waiting,
            spent_usd: scheduler.spent,
            in_doubt_usd: scheduler.in_doubt,
            reserved_usd: scheduler.reserved,
            budget_usd: scheduler.settings.budget,
            concurrency: scheduler.settings.concurrency,
            paused: scheduler.is_paused,
            unavailable: scheduler.unavailable,
            held: scheduler.held,
            actors: shared.actor_count.load(Relaxed),
        }
    }

    /// What the providers are known to have billed.
    pub fn billed_usd(&self) -> Usd {
        self.spent_usd - self.in_doubt_usd
    }
}
