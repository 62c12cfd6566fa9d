//! What a request asks of the scheduler, and what it is answered.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{BudgetNode, Dispatch, Footprint, Hold, Load, Quote, StopReason, Wait};
use crate::usage::Spend;

/// One kind of request to one model. Rejections are judged among requests of the same route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RouteId {
    pub(super) model: usize,
    pub(super) route: usize,
}

/// What one request needs.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    pub(crate) route: RouteId,
    /// The lowest budget that it spends from, unless that is the job's.
    pub(crate) budget: Option<Arc<BudgetNode>>,
    pub(crate) quote: Quote,
    pub(crate) likely_input: u64,
    pub(crate) footprint: Footprint,
    /// The longest reply of its own conversation, which after a restart is all that is known of replies.
    pub(crate) longest_reply: Option<u64>,
    /// An output limit at which it was cut off or rejected.
    pub(crate) too_low: Option<u64>,
    /// How long its provider has to answer.
    pub(crate) timeout: Duration,
    pub(crate) task_began: Instant,
    /// Whether it has other models to choose from, and whether one of them comes after this one.
    pub(crate) has_other_models: bool,
    pub(crate) has_fallback: bool,
    /// Whether its pool has a member that it has not tried.
    pub(crate) has_other_member: bool,
    /// Its failed dispatches on this model.
    pub(crate) failures: u32,
}

/// Why a request may not go.
#[derive(Debug)]
pub(crate) enum NotAdmitted {
    Stopped(StopReason),
    /// A model's health has changed, so the request has to choose its models again.
    ChooseAgain,
    /// It waits without its slot: the model is down, or other rows get the money first.
    Held(Hold, Wait),
    /// A budget cannot pay for it, and its task fails with this message.
    OverBudget(String),
}

/// What an admitted request holds until it is settled. Its route and its dispatch's number identify it.
#[derive(Debug)]
pub(super) struct Grant {
    pub(super) demand: Demand,
    pub(super) dispatch: Dispatch,
    pub(super) output_limit: u64,
    pub(super) reserved: Spend,
    pub(super) waited_for: Option<Wait>,
    pub(super) load: Load,
    pub(super) rate_share: f64,
    /// The model's count of successes when it was sent.
    pub(super) successes_before: u64,
    pub(super) is_control: bool,
}

/// The grant is boxed, or each request's channel and futures would have room for it while it only waits.
pub(super) type Answer = Result<Box<Grant>, NotAdmitted>;
