//! What one request does after each failed attempt: retry, fall back or give up. It does no I/O.

use std::time::Duration;

use super::failure::AttemptHistory;
use super::health::Blame;
use super::held::Hold;

/// What the scheduler makes of a failed attempt.
#[derive(Debug)]
pub(crate) enum Judgement {
    /// A 429, or a failure that says nothing about the request or the model.
    Wait(Duration),
    Failed {
        blame: Blame,
        delay: Duration,
    },
    /// The request is rejected, and that is its own fault.
    BadRequest,
    /// The request is rejected, and the fault is not yet known.
    Held(Hold),
    /// The model may be unusable, so the request should try the next one.
    UseFallback,
}

#[derive(Debug)]
pub(crate) enum RetryDecision {
    Retry {
        delay: Duration,
        /// If every live task keeps failing, only a fresh one can show whether they or the model are at fault.
        frees_slot: bool,
    },
    Held(Hold),
    /// With the number of attempts that failed.
    GiveUp(u32),
}

/// One request's way through an agent's model and its fallbacks, which it knows by position.
#[derive(Debug)]
pub(crate) struct RetryPlan {
    model_count: usize,
    /// What a model that has not been tried starts from.
    untried: AttemptHistory,
    /// Empty until the first failure.
    tried: Vec<TriedModel>,
    /// The models before this one have had their retries.
    first_choice: usize,
}

#[derive(Clone, Copy, Debug)]
struct TriedModel {
    history: AttemptHistory,
    /// Failures while other requests got through.
    own_failures: u32,
}

impl RetryPlan {
    pub(crate) fn new(model_count: usize, untried: AttemptHistory) -> Self {
        Self { model_count, untried, tried: Vec::new(), first_choice: 0 }
    }

    pub(crate) fn first_choice(&self) -> usize {
        self.first_choice
    }

    pub(crate) fn is_untried(&self) -> bool {
        self.tried.is_empty()
    }

    pub(crate) fn has_fallback_after(&self, position: usize) -> bool {
        self.first_choice <= position && position + 1 < self.model_count
    }

    pub(crate) fn failures(&self, position: usize) -> u32 {
        self.tried.get(position).map_or(0, |model| model.history.failures)
    }

    pub(crate) fn history(&mut self, position: usize) -> &mut AttemptHistory {
        &mut self.model(position).history
    }

    fn model(&mut self, position: usize) -> &mut TriedModel {
        self.tried.resize(self.model_count, TriedModel { history: self.untried, own_failures: 0 });
        &mut self.tried[position]
    }

    pub(crate) fn after_failure(&mut self, position: usize, judgement: Judgement, max_retries: u32) -> RetryDecision {
        let (blame, delay) = match judgement {
            Judgement::Failed { blame, delay } => (blame, delay),
            Judgement::Wait(delay) => return RetryDecision::Retry { delay, frees_slot: false },
            Judgement::BadRequest => return RetryDecision::GiveUp(1),
            Judgement::Held(hold) => return RetryDecision::Held(hold),
            Judgement::UseFallback => return self.fall_back_from(position),
        };
        let model = self.model(position);
        if blame == Blame::Request {
            model.own_failures += 1;
        }
        let TriedModel { history, own_failures } = *model;
        if history.failures > max_retries {
            if self.has_fallback_after(position) {
                return self.fall_back_from(position);
            }
            // A first failure comes before any evidence, so it counts once the others do.
            if blame == Blame::Request && own_failures >= max_retries {
                return RetryDecision::GiveUp(history.failures);
            }
        }
        RetryDecision::Retry { delay, frees_slot: blame == Blame::Undecided && history.failures > 1 }
    }

    fn fall_back_from(&mut self, position: usize) -> RetryDecision {
        self.first_choice = position + 1;
        RetryDecision::Retry { delay: Duration::ZERO, frees_slot: false }
    }
}
