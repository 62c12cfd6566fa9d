//! The job's money in batches: what earlier runs reserved there, and when another round is not worth sending.
//!
//! The store gives the reservations of earlier runs as part of the money in doubt, and they are kept there. But they
//! will come back, so they are shown as reserved, and a job that lacks them waits and does not stop.

use super::Scheduler;
use crate::limit::{Bill, BudgetNode, Lane};
use crate::usage::{Spend, Usd};

/// Each round of batches spends about half of what is left, and may take a day. So the last round is the one that
/// starts with less than this part of the run's money.
const LAST_ROUND_DIVISOR: u64 = 32;

#[derive(Debug)]
pub(super) struct BatchMoney {
    /// The part of the job's money in doubt that batches will settle.
    awaited: Usd,
    /// Whether an earlier run left any request in a batch.
    is_resumed: bool,
    /// Whether tasks are still expected to come for that money.
    expects_claims: bool,
    last_round_below: Usd,
    has_started_last_round: bool,
}

impl BatchMoney {
    pub(super) fn new(left: Usd) -> Self {
        let last_round_below = left.per(LAST_ROUND_DIVISOR);
        Self {
            awaited: Usd::ZERO,
            is_resumed: false,
            expects_claims: true,
            last_round_below,
            has_started_last_round: false,
        }
    }

    pub(super) fn handle_new_money(&mut self, left: Usd) {
        self.last_round_below = left.per(LAST_ROUND_DIVISOR);
        self.has_started_last_round = false;
    }

    /// What has to be `left` for a task to start, where the forecast says that `needed` would do.
    pub(super) fn needed_for_a_round(&mut self, needed: Usd, left: Usd) -> Usd {
        self.has_started_last_round |= left < needed.min(self.last_round_below);
        if self.has_started_last_round { needed.max(self.last_round_below) } else { needed }
    }
}

impl Scheduler {
    pub(crate) fn add_awaited(&mut self, amount: Usd) {
        self.batches.awaited += amount;
        self.batches.is_resumed |= amount > Usd::ZERO;
    }

    pub(in crate::limit) fn awaited(&self) -> Usd {
        self.batches.awaited
    }

    /// Stops waiting for the money in earlier runs' batches, since this run will not continue the tasks that own it.
    pub(in crate::limit) fn expect_no_claims(&mut self) {
        self.batches.expects_claims = false;
    }

    /// A batch is lost, so what is awaited is in doubt after all.
    pub(in crate::limit) fn await_no_more(&mut self) {
        self.batches.awaited = Usd::ZERO;
    }

    /// Gives back a part of what is awaited, which the downloaded replies show will not be billed.
    pub(in crate::limit) fn release_awaited(&mut self, surplus: Usd) {
        self.batches.awaited -= surplus;
        self.job.balance().in_doubt.usd -= surplus;
    }

    fn uses_batches(&self) -> bool {
        self.batches.is_resumed || self.models.iter().any(|queue| queue.lane == Lane::Batch)
    }

    fn queued_requests(&self) -> usize {
        self.models.iter().map(|queue| queue.requests.len()).sum()
    }

    /// Extra slots for started tasks while the slots' holders wait for money. A task without a slot may have a batch's
    /// reply, and taking that frees money.
    pub(super) fn lent_slots(&self) -> usize {
        if (self.shortage.is_some() || self.holds_back_younger) && self.uses_batches() {
            self.queued_requests() + self.slots.following
        } else {
            0
        }
    }

    /// Whether some task may still take a batch's outcome, or finish with one. The job does not stop before that.
    pub(super) fn has_outcomes_to_claim(&self) -> bool {
        let is_any_task_moving =
            || self.slots.taken > self.queued_requests() + self.slots.following || self.has_started_task_to_admit();
        (self.batches.expects_claims && self.batches.awaited > Usd::ZERO)
            || (self.uses_batches() && is_any_task_moving())
    }

    /// Replaces an earlier run's reservation with the request's bill. The `released` part has already been given back
    /// to the job.
    pub(in crate::limit) fn settle_awaited(
        &mut self,
        task: u64,
        budget: Option<&BudgetNode>,
        (reserved, released): (Spend, Usd),
        bill: Bill,
    ) {
        self.job.balance().in_doubt.usd += released;
        self.batches.awaited += released;
        self.batches.awaited -= reserved.usd;
        let cost = match bill {
            Bill::Known(cost) => cost,
            Bill::Nothing => Spend::default(),
            Bill::Unknown => return,
        };
        for node in BudgetNode::path(budget, &self.job) {
            let mut balance = node.balance();
            // The budgets below the job's count all that earlier runs spent as billed.
            let from_doubt = reserved.min(balance.in_doubt);
            balance.in_doubt = balance.in_doubt - from_doubt;
            balance.billed = balance.billed - (reserved - from_doubt) + cost;
        }
        if cost != Spend::default() {
            self.add_replies(task, 1, cost.usd);
        }
    }
}
