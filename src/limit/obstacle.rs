//! What keeps a task, a request or a call from starting.

use std::fmt;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// What keeps a request or a call from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// Money that other requests have reserved, or that started tasks are expected to need.
    Budget,
    /// The provider's requests per minute, declared or learned.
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
    /// The request is in a provider's batch, or is about to be.
    Batch,
    /// The memory that other tasks and their requests hold.
    Memory,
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
            Self::Batch => "a batch",
            Self::Memory => "memory",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Obstacle {
    pub(super) wait: Wait,
    /// When the wait ends, if it ends by itself.
    pub(super) until: Option<Instant>,
}

impl Obstacle {
    pub(super) fn new(wait: Wait) -> Self {
        Self { wait, until: None }
    }

    /// A wait until `at`, or `None` if that time has come.
    pub(super) fn until(wait: Wait, at: Option<Instant>, now: Instant) -> Option<Self> {
        at.filter(|&at| at > now).map(|at| Self { wait, until: Some(at) })
    }
}
