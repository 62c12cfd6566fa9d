//! The money of requests that stay in a provider's batch from one run to the next.
//!
//! The store gives it as part of the money in doubt, and it is kept there. But it will come back, so it is shown
//! as reserved, and a job that lacks it waits and does not stop.

use super::Scheduler;
use crate::limit::budget::{Bill, BudgetNode};
use crate::usage::{Spend, Usd};

impl Scheduler {
    pub(crate) fn add_awaited(&mut self, amount: Usd) {
        self.awaited += amount;
    }

    /// Whatever is still awaited belongs to tasks that this run will not go on with.
    pub(in crate::limit) fn await_no_more(&mut self) {
        self.awaited = Usd::ZERO;
    }

    /// Puts its bill in place of what an earlier run reserved for a request.
    pub(in crate::limit) fn settle_awaited(
        &mut self,
        task: u64,
        budget: Option<&BudgetNode>,
        reserved: Spend,
        bill: Bill,
    ) {
        self.awaited -= reserved.usd;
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
