//! Slows the calls to a tool that answers 429, and learns its rate as a model's is learned.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::failure::Dispatch;
use super::learned_limits::LearnedLimits;

/// After this long without a 429, calls go unpaced again, and so need not take the scheduler's lock.
const FORGET_AFTER: Duration = Duration::from_secs(120);

/// Whom a tool answers with 429.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    /// No other task since its last answer, so the cause may lie with the call.
    OneTask,
    SeveralTasks,
    /// It has done so for long enough to count as down.
    Everyone,
}

#[derive(Debug)]
pub(super) struct Throttle {
    learned: LearnedLimits,
    last_refusal_at: Instant,
    /// The first task that was refused since the tool's last answer, and whether others have been.
    refused: Option<(u64, Refused)>,
    /// Each holds one of the tool's permits, which bounds their number.
    waiting: VecDeque<oneshot::Sender<()>>,
}

impl Throttle {
    /// `sent_at` is when the call was sent that got the tool's first 429.
    pub(super) fn new(sent_at: Instant) -> Self {
        let mut learned = LearnedLimits::new(false);
        learned.handle_send(sent_at);
        Self { learned, last_refusal_at: sent_at, refused: None, waiting: VecDeque::new() }
    }

    pub(super) fn handle_rate_limit(
        &mut self,
        dispatch: Dispatch,
        retry_after: Option<Duration>,
        now: Instant,
    ) -> Refused {
        self.last_refusal_at = now;
        self.learned.handle_rate_limit(dispatch.sent_at, retry_after, now);
        let (first, refused) = self.refused.get_or_insert((dispatch.task, Refused::OneTask));
        if *first != dispatch.task {
            *refused = Refused::SeveralTasks;
        }
        *refused
    }

    pub(super) fn handle_answer(&mut self) {
        self.refused = None;
        self.learned.handle_success(true);
    }

    pub(super) fn queue_call(&mut self) -> oneshot::Receiver<()> {
        let (sender, turn) = oneshot::channel();
        self.waiting.push_back(sender);
        turn
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn is_over(&self, now: Instant) -> bool {
        self.waiting.is_empty() && now - self.last_refusal_at > FORGET_AFTER && !self.learned.is_paused(now)
    }

    /// Lets calls go as the pace allows, and says when the next may.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Instant> {
        while !self.waiting.is_empty() {
            if let Some(obstacle) = self.learned.obstacle(0, 0, now) {
                return obstacle.until;
            }
            if self.waiting.pop_front()?.send(()).is_ok() {
                self.learned.handle_send(now);
            }
        }
        None
    }
}
