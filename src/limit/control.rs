//! Changes to a runtime that is running.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use crate::usage::Usd;

/// A change to a live runtime. It lasts until that runtime stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Control {
    /// Sets the budget, which is the total over all runs on the store. Requests in flight continue.
    Budget(Usd),
    /// Sets the number of live tasks. Those beyond a lower number continue until they end.
    Concurrency(NonZeroUsize),
    /// Starts no new task, request or call. Those in flight end.
    Pause,
    /// Ends a pause.
    Resume,
}

/// Why a [`Control`] was not applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// A budget would cover this model, whose price is not known.
    #[error("a budget needs the price of {0}, which is not known")]
    Unpriced(String),
    /// The runtime has stopped.
    #[error("the run is stopping")]
    Stopped,
}
