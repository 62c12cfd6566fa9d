//! What the started tasks of a shared budget will still need, so that the money goes to finishing them.
//!
//! It learns from the bills of replies. What an outage or a kill put in doubt says nothing of a task's cost.

use crate::usage::Usd;

/// A higher `max_turns` than this is a safeguard, and says nothing of what tasks need.
const LONG_TASK_REQUESTS: u64 = 60;
/// This many ended tasks are enough to size a batch by.
const SAMPLE_FOR_BATCHES: u64 = 10;

/// What can be said of a task's cost before any task has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CostGuess {
    /// The worst case of its first request, which stands in for a bill until a reply has been seen.
    pub(crate) request: Usd,
    /// How many requests it may well make.
    pub(crate) requests: u64,
    /// The task's own cap, if it has one.
    pub(crate) cap: Option<Usd>,
}

impl CostGuess {
    fn worst_case(self) -> Usd {
        self.with_request(self.request, self.requests)
    }

    fn with_request(self, request: Usd, requests: u64) -> Usd {
        (request * requests).min(self.cap.unwrap_or(Usd::MAX))
    }
}

#[derive(Debug, Default)]
pub(super) struct Forecast {
    /// The tasks that have started, including parked ones.
    pub(super) started: u64,
    started_cost: Usd,
    /// The sum of their guesses, which is all there is to go by until a reply has been seen.
    started_guesses: Usd,
    ended: u64,
    ended_cost: Usd,
    pub(super) replies: u64,
    replies_cost: Usd,
}

impl Forecast {
    pub(super) fn add_task(&mut self, guess: CostGuess) {
        self.started += 1;
        self.started_guesses += guess.worst_case();
    }

    /// Counts replies of a started task.
    pub(super) fn add_replies(&mut self, replies: u64, cost: Usd) {
        self.replies += replies;
        self.replies_cost += cost;
        self.started_cost += cost;
    }

    /// A task that has ended, and has cost anything, is a sample of what one costs.
    pub(super) fn remove_task(&mut self, guess: CostGuess, cost: Usd, has_ended: bool) {
        self.started -= 1;
        self.started_guesses -= guess.worst_case();
        self.started_cost -= cost;
        if has_ended && cost > Usd::ZERO {
            self.ended += 1;
            self.ended_cost += cost;
        }
    }

    /// What has to be left for one more task to start.
    pub(super) fn needed_to_start(&self, guess: CostGuess) -> Usd {
        if self.started == 0 {
            return self.ended_cost.per(self.ended);
        }
        self.needed_by_started(guess) + self.cost_of_a_task(guess)
    }

    /// The same for a task whose requests go in batches. Each round of tasks may take days, so a round is sized to
    /// spend about half of what is left, and to have room for each task's `reservation` in its first batch.
    pub(super) fn needed_to_start_in_batches(&self, guess: CostGuess, reservation: Usd) -> Usd {
        if self.started == 0 || self.replies == 0 {
            return self.needed_to_start(guess);
        }
        let mut each = self.cost_of_a_task(guess);
        if self.ended >= SAMPLE_FOR_BATCHES {
            each = each.min((self.ended_cost + self.started_cost).per(self.ended) * 2);
        }
        each.max(reservation) * (self.started + 1) + self.started_cost
    }

    /// Whether a task has cost twice as much as the ended ones did on average.
    pub(super) fn is_outlier(&self, cost: Usd) -> bool {
        self.ended >= SAMPLE_FOR_BATCHES && cost > self.ended_cost.per(self.ended) * 2
    }

    /// Each started task is given the cost of a whole task, and as much again as it has cost so far: the
    /// longer a task has run, the more it is likely to need. Too high a figure only means that fewer run at
    /// once as the money runs out.
    pub(super) fn needed_by_started(&self, guess: CostGuess) -> Usd {
        if self.replies == 0 {
            return self.started_guesses;
        }
        self.cost_of_a_task(guess) * self.started + self.started_cost
    }

    fn cost_of_a_task(&self, guess: CostGuess) -> Usd {
        let request = if self.replies == 0 { guess.request } else { self.replies_cost.per(self.replies) };
        let guessed = guess.with_request(request, guess.requests);
        // Cheap tasks end first, so the cost of unfinished tasks counts too. The guess counts as one more task.
        let estimate = (guessed + self.ended_cost + self.started_cost).per(self.ended + 1);
        // The expensive tasks may come last, so the estimate never falls below half of the guess.
        let least = guess.with_request(request, guess.requests.min(LONG_TASK_REQUESTS)).per(2);
        estimate.min(guessed.max(self.ended_cost.per(self.ended))).max(least)
    }
}
