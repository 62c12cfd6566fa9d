//! Budgets, rate gates and admission.
//!
//! A model request passes two things. A [`Purse`] holds the money of one task or one user, and
//! may lower the request's output limit. [`Admission`] holds what all tasks share: the job's
//! money and the providers' limits.

mod admission;
mod control;
mod gate;
mod health;
mod lease;
mod ledger;
mod purse;
mod rate;
mod scheduler;
mod stop;
#[cfg(test)]
mod tests;
mod throttle;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::admission::{Admission, Seat};
pub use self::control::{Control, ControlError};
pub(crate) use self::gate::HeaderLimits;
pub(crate) use self::health::{Failure, FailureClass, Verdict, Witness};
pub(crate) use self::lease::Appetite;
pub use self::purse::Budget;
pub(crate) use self::purse::Purse;
pub(crate) use self::rate::RateGate;
pub use self::rate::{ParseRateError, Rate};
pub(crate) use self::scheduler::{Demand, LaneId, Refusal, Scheduler};
pub use self::stop::StopReason;

/// How far a pace may catch up after a late timer. tokio's timers tick in milliseconds, so with no
/// slack a rate of 2,000 a second would be halved.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// A turn that a rate gave this long ago has passed. If a store stalls, as in an election, all that
/// was allowed meanwhile would otherwise leave at once.
pub(crate) const TURN_LAPSES_AFTER: Duration = Duration::from_millis(500);

/// What a provider, or one of its models, allows. All agents share it.
///
/// A limit that is not set is learnt from the provider's headers and refusals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) max_in_flight: Option<usize>,
    /// OpenAI charges a request's output limit against its token rate, whatever is then written.
    pub(crate) counts_output_limit: bool,
    /// Whether to start with few requests, as suits a server that is reached over a network.
    pub(crate) slow_start: bool,
}

/// What keeps a request or a call from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// Money that other requests have reserved, or that started tasks are expected to need.
    Budget,
    /// The provider's requests per minute, declared or learnt.
    RequestRate,
    /// The provider's tokens per minute.
    TokenRate,
    /// The number of requests in flight.
    InFlight,
    /// The provider has asked for a pause.
    RetryAfter,
    /// The provider is down, or the request waits to be tried again.
    Outage,
    /// Another request is writing the shared prompt to the provider's cache.
    CacheWarmup,
    /// A tool's rate or concurrency.
    ToolLimit,
    /// A tool is down.
    ToolOutage,
    /// The provider has refused the request, and other requests are to show whose fault that is.
    Rejection,
    /// The runtime is paused.
    Paused,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Budget => "budget",
            Self::RequestRate => "request rate",
            Self::TokenRate => "token rate",
            Self::InFlight => "requests in flight",
            Self::RetryAfter => "Retry-After",
            Self::Outage => "provider failures",
            Self::CacheWarmup => "cache warm-up",
            Self::ToolLimit => "tool limits",
            Self::ToolOutage => "tool failures",
            Self::Rejection => "the cause of a refusal",
            Self::Paused => "the end of a pause",
        })
    }
}
