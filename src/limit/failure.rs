//! A failed dispatch at a request or a call, as the scheduler is told of it.

use std::time::Duration;

use tokio::time::Instant;

/// A failure, by what it says about the model or tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureClass {
    RateLimited,
    /// A cheap tier has no room for this request. That says nothing about our pace.
    NoCapacity,
    Overloaded,
    Unreachable,
    TimedOut,
    Failed,
    /// The provider is up and will not serve the request.
    Rejected(Hint),
    /// It says nothing about the model: the input was too long, say, or the task's own time ran out.
    Unrelated,
}

/// What a rejection's status or words point to. Only other requests can show whether that is so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hint {
    /// The request itself, as with 400.
    Request,
    /// Either the request or the account, as with 403, or with words that may be quoted from the request.
    Either,
    /// The key, the model or the credit, as with 401, 402 and 404.
    Account,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure<'a> {
    pub(crate) class: FailureClass,
    pub(crate) message: &'a str,
    pub(crate) retry_after: Option<Duration>,
}

/// One sending of a request or a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatch {
    /// Dispatches on one model or tool are numbered in the order in which they were admitted.
    pub(super) number: u64,
    pub(super) sent_at: Instant,
    pub(super) task: u64,
    pub(super) task_began: Instant,
}

/// The failures of one request or call on one model or tool.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DispatchHistory {
    /// Failed dispatches. A 429 counts as a wait, and not as a failure.
    pub(crate) failures: u32,
    /// How often it found no capacity.
    pub(super) times_shed: u8,
    /// When it first failed, and the number of that dispatch.
    pub(super) first_failure: Option<(Instant, u64)>,
    /// How many dispatches the model had been sent when this request was first rejected.
    pub(super) first_rejection: Option<u64>,
    /// Whether the task has failed as `model` before. If so, a rejection is blamed on it at once.
    pub(super) failed_before: bool,
    /// Whether an earlier run had this request rejected, and stopped before it knew why.
    pub(super) rejected_before: bool,
    /// Whether a control request was served in its place in this run. If so, a rejection is blamed on it at once.
    pub(crate) has_carried_control: bool,
    /// Whether its task is being redone, and would lose an answer by failing.
    pub(crate) has_answer_to_lose: bool,
    /// Whether it is a judge's, which the next run sends again if it fails.
    pub(crate) is_judging: bool,
}

impl DispatchHistory {
    pub(crate) fn new(failed_before: bool, rejected_before: bool) -> Self {
        Self { failed_before, rejected_before, ..Self::default() }
    }
}
