//! The job's money: what is spent, what is reserved, and what started tasks will still need.

use std::collections::HashMap;

use crate::usage::Usd;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) cap: Option<Usd>,
    pub(super) spent: Usd,
    pub(super) reserved: Usd,
    /// What each started task has spent in this run. Kept only under a cap.
    started: HashMap<u64, Usd>,
    started_spent: Usd,
    finished: u64,
    finished_spent: Usd,
}

/// Why the money does not allow a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shortage {
    pub(super) needed: Usd,
    /// Whether something under way may yet free enough.
    pub(super) may_pass: bool,
}

impl Ledger {
    pub(super) fn new(cap: Option<Usd>, spent: Usd) -> Self {
        Self { cap, spent, ..Self::default() }
    }

    pub(super) fn has_started(&self, task: u64) -> bool {
        self.started.contains_key(&task)
    }

    /// Checks a request with this `worst_case`. For a task's first one, `new_task` is the most
    /// that the whole task could plausibly cost.
    pub(super) fn shortage(&self, worst_case: Usd, new_task: Option<Usd>) -> Option<Shortage> {
        let left = self.cap? - self.spent;
        let others_run = !self.started.is_empty();
        if let Some(needed) = new_task.map(|guess| self.needed_to_start(worst_case, guess))
            && needed > left
        {
            return Some(Shortage { needed, may_pass: others_run || self.reserved > Usd::ZERO });
        }
        let may_pass = self.reserved > Usd::ZERO || (new_task.is_some() && others_run);
        (self.reserved + worst_case > left).then_some(Shortage { needed: worst_case, may_pass })
    }

    /// Every started task is expected to need as much again as a whole task costs. That is
    /// generous, but its only effect is that fewer tasks run at once as the money runs out.
    fn needed_to_start(&self, worst_case: Usd, guess: Usd) -> Usd {
        if self.started.is_empty() {
            return self.finished_spent.per(self.finished);
        }
        // Cheap tasks finish first, so the spending of the unfinished counts too. The guess
        // stands for one more task, and fades as real ones end.
        let expected = (guess + self.finished_spent + self.started_spent).per(self.finished + 1);
        expected * (self.started.len() as u64 + 1) + worst_case
    }

    /// What the requests in flight have reserved, or the started tasks are expected to need if that is more.
    pub(super) fn committed(&self) -> Usd {
        self.reserved.max(self.finished_spent.per(self.finished) * self.started.len() as u64)
    }

    pub(super) fn reserve(&mut self, task: u64, amount: Usd) {
        self.reserved += amount;
        if self.cap.is_some() {
            self.started.entry(task).or_default();
        }
    }

    pub(super) fn settle(&mut self, task: u64, reserved: Usd, cost: Usd) {
        self.reserved -= reserved;
        self.spent += cost;
        if let Some(spent) = self.started.get_mut(&task) {
            *spent += cost;
            self.started_spent += cost;
        }
    }

    /// The task needs no more money for now. If it ran from start to end it is a sample of what one costs.
    pub(super) fn leave(&mut self, task: u64, ran_whole: bool) {
        let Some(spent) = self.started.remove(&task) else { return };
        self.started_spent -= spent;
        if ran_whole && spent > Usd::ZERO {
            self.finished += 1;
            self.finished_spent += spent;
        }
    }
}
