//! What one request does after each failed dispatch: retry, fall back or give up. It does no I/O.

use std::time::Duration;

use super::{Blame, DispatchHistory, Hold};

/// What the scheduler makes of a failed dispatch.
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
    /// With the number of dispatches that failed.
    GiveUp(u32),
}

/// One request's way through an agent's models, which it knows by position: first the members of its pool,
/// or its one model, and then the fallbacks.
#[derive(Clone, Debug)]
pub(crate) struct RetryPlan {
    model_count: usize,
    pool_size: usize,
    /// The member that wrote the conversation's last reply, and so has it in its cache.
    last_member: Option<usize>,
    /// What a model that has not been tried starts from.
    untried: DispatchHistory,
    /// Empty until the first failure.
    tried: Vec<TriedModel>,
}

#[derive(Clone, Copy, Debug)]
struct TriedModel {
    history: DispatchHistory,
    /// Failures while other requests got through.
    own_failures: u32,
    /// Whether the request has moved on from it.
    is_left: bool,
}

impl RetryPlan {
    pub(crate) fn new(model_count: usize, untried: DispatchHistory) -> Self {
        Self { model_count, pool_size: 1, last_member: None, untried, tried: Vec::new() }
    }

    pub(crate) fn with_pool(self, pool_size: usize, last_member: Option<usize>) -> Self {
        Self { pool_size, last_member, ..self }
    }

    pub(crate) fn is_untried(&self) -> bool {
        self.tried.is_empty()
    }

    pub(super) fn is_member(&self, position: usize) -> bool {
        position < self.pool_size
    }

    /// The member that the request should wait for, as long as that is up.
    pub(super) fn own_member(&self) -> Option<usize> {
        if self.is_untried() { self.last_member } else { None }
    }

    pub(super) fn has_left(&self, position: usize) -> bool {
        self.tried.get(position).is_some_and(|model| model.is_left)
    }

    /// Whether there is a model to move on to: a later one, or another member of the pool.
    pub(crate) fn has_fallback_after(&self, position: usize) -> bool {
        let first = if self.is_member(position) { 0 } else { position };
        !self.has_left(position) && (first..self.model_count).any(|other| other != position && !self.has_left(other))
    }

    /// Whether there is another member of the pool to move on to.
    pub(crate) fn has_member_after(&self, position: usize) -> bool {
        let is_untried = |member| member != position && !self.has_left(member);
        self.is_member(position) && !self.has_left(position) && (0..self.pool_size).any(is_untried)
    }

    pub(crate) fn failures(&self, position: usize) -> u32 {
        self.tried.get(position).map_or(0, |model| model.history.failures)
    }

    pub(crate) fn history(&mut self, position: usize) -> &mut DispatchHistory {
        &mut self.model(position).history
    }

    fn model(&mut self, position: usize) -> &mut TriedModel {
        self.tried.resize(self.model_count, TriedModel { history: self.untried, own_failures: 0, is_left: false });
        &mut self.tried[position]
    }

    pub(crate) fn after_failure(&mut self, position: usize, judgement: Judgement, max_retries: u32) -> RetryDecision {
        let (blame, delay) = match judgement {
            Judgement::Failed { blame, delay } => (blame, delay),
            Judgement::Wait(delay) => return RetryDecision::Retry { delay, frees_slot: false },
            Judgement::BadRequest => return RetryDecision::GiveUp(1),
            Judgement::Held(hold) => return RetryDecision::Held(hold),
            Judgement::UseFallback => return self.leave(position),
        };
        let model = self.model(position);
        let is_own = matches!(blame, Blame::Request | Blame::LoneTask);
        model.own_failures += u32::from(is_own);
        let TriedModel { history, own_failures, .. } = *model;
        if history.failures > max_retries {
            if self.has_fallback_after(position) {
                return self.leave(position);
            }
            // The first failure came before any evidence, so it is not among `own_failures`.
            if is_own && own_failures >= max_retries {
                return RetryDecision::GiveUp(history.failures);
            }
        }
        let lacks_evidence = matches!(blame, Blame::Undecided | Blame::LoneTask);
        RetryDecision::Retry { delay, frees_slot: lacks_evidence && history.failures > 1 }
    }

    fn leave(&mut self, position: usize) -> RetryDecision {
        self.model(position).is_left = true;
        RetryDecision::Retry { delay: Duration::ZERO, frees_slot: false }
    }
}
