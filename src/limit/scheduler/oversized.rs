//! Sets aside a large row that the job's money cannot pay for, so that it does not stop the rows that it can.

use std::time::Duration;

use tokio::time::Instant;

use super::{NextPoll, Scheduler};
use crate::limit::{Held, Hold, Quote, Release};

/// A request with less input than this is not set aside, since hardly any other would be cheaper.
const LARGE_INPUT_TOKENS: u64 = 10_000;
/// With more rows than this set aside, it is the money that is short, and not the rows that are large.
const MOST_SET_ASIDE: usize = 32;
/// With no task started for this long, no other row is coming.
const IDLE_WAIT: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct OversizedRows {
    pub(super) held: Held<()>,
    idle_since: Option<Instant>,
    /// Set once the other rows have had their turn.
    is_closed: bool,
}

impl OversizedRows {
    pub(super) fn new() -> Self {
        Self { held: Held::new(), idle_since: None, is_closed: false }
    }

    pub(super) fn handle_new_money(&mut self) {
        self.is_closed = false;
        self.held.release_all(|()| Release::TryAgain);
    }
}

impl Scheduler {
    /// Holds the first request of a task, which the job cannot pay for, if its input is what makes it expensive.
    pub(super) fn hold_if_oversized(&mut self, task: u64, quote: Quote) -> Option<Hold> {
        let is_large =
            quote.input_tokens >= LARGE_INPUT_TOKENS && quote.input_usd > self.job.balance().left().usd.per(2);
        let has_room = !self.oversized.is_closed && self.oversized.held.notes().count() < MOST_SET_ASIDE;
        // A worker's cap is only its lease, which the next renewal may raise.
        (is_large && has_room && self.lease.is_none() && self.slots.has_spent_nothing(task))
            .then(|| self.oversized.held.add(()))
    }

    /// Once nothing else runs, the rows ask again, and then fail or stop the job.
    pub(super) fn poll_oversized(&mut self, now: Instant, next: &mut NextPoll) {
        if self.oversized.held.is_empty() || self.slots.has_started_tasks() {
            self.oversized.idle_since = None;
            return;
        }
        let due_at = *self.oversized.idle_since.get_or_insert(now) + IDLE_WAIT;
        if due_at > now {
            return next.no_later_than(Some(due_at));
        }
        self.oversized.is_closed = true;
        self.oversized.held.release_all(|()| Release::TryAgain);
    }
}
