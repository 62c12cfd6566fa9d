//! Keeps a budget that was lowered during a run, for the runs after it.

use serde::{Deserialize, Serialize};

use crate::usage::Usd;

/// The budget that a run is started with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StatedBudget {
    pub(crate) in_file: Option<Usd>,
    /// From `--budget` or the library. It takes the place of the file's.
    pub(crate) given: Option<Usd>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BudgetHistory {
    /// The last value that each source had.
    stated: StatedBudget,
    /// What the last run started with, before it was lowered.
    cap: Option<Usd>,
    lowered: Option<Usd>,
}

impl BudgetHistory {
    /// Returns the lower budget that still holds, if any. A new value from either source ends a lowering. Leaving a
    /// source out does not, since that would raise the cap without anyone naming an amount.
    pub(crate) fn start_run(&mut self, now: StatedBudget) -> Option<Usd> {
        let stated =
            StatedBudget { in_file: now.in_file.or(self.stated.in_file), given: now.given.or(self.stated.given) };
        if self.lowered.is_none() || stated != self.stated {
            (self.stated, self.lowered) = (now, None);
        }
        self.cap = now.given.or(now.in_file);
        self.if_lower(self.lowered?)
    }

    /// To be called once a run has been given a new budget. A raise lasts only as long as that run.
    pub(crate) fn set(&mut self, cap: Usd) {
        self.lowered = self.if_lower(cap);
    }

    fn if_lower(&self, amount: Usd) -> Option<Usd> {
        self.cap.is_none_or(|cap| amount < cap).then_some(amount)
    }
}
