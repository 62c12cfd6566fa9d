//! Near the job's cap, lets older tasks finish before younger ones continue.
//!
//! Money that went to a task which is still open at the cap has bought nothing. Short tasks leave and long ones stay,
//! so without this rule the last of the money is spread over many long tasks, and none of them finishes.

use std::collections::BTreeMap;

use super::forecast::CostGuess;
use crate::usage::Usd;

/// The most that a task is assumed to need, as a multiple of its cost so far. In simulated jobs with heavy-tailed
/// lengths, 12 left up to 15% of the cap in open tasks, and 24 less than 10%. A higher one only slows the job's end.
const MOST_GROWTH: f64 = 24.0;

/// What each task that holds a slot, or is in a batch, may still need, by its number.
#[derive(Debug, Default)]
pub(super) struct RemainingCosts {
    by_task: BTreeMap<u64, Usd>,
    total: Usd,
}

impl RemainingCosts {
    /// Each request repeats the conversation so far, so a task's cost grows with the square of its requests.
    pub(super) fn update(&mut self, task: u64, guess: CostGuess, replies: u64, cost: Usd) {
        let growth = (guess.requests as f64 / replies.max(1) as f64).powi(2) - 1.0;
        let remaining = Usd::new(cost.dollars() * growth.clamp(1.0, MOST_GROWTH));
        let remaining = remaining.min(guess.cap.unwrap_or(Usd::MAX) - cost);
        self.remove(task);
        self.by_task.insert(task, remaining);
        self.total += remaining;
    }

    pub(super) fn remove(&mut self, task: u64) {
        self.total -= self.by_task.remove(&task).unwrap_or_default();
    }

    /// Whether `money` covers this task and all older ones. The oldest may always continue.
    pub(super) fn lets_continue(&self, task: u64, money: Usd) -> bool {
        if self.total <= money || self.by_task.range(..task).next().is_none() {
            return true;
        }
        let mut needed = Usd::ZERO;
        self.by_task.range(..=task).all(|(_, &remaining)| {
            needed += remaining;
            needed <= money
        })
    }
}
