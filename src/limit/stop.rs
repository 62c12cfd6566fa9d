//! Why a runtime takes on no more work.

use std::time::Duration;

use crate::usage::Usd;

/// Why a runtime stopped with work left. It then lets requests and calls in flight finish, and
/// starts no more.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StopReason {
    /// The money left does not cover the next request or task.
    #[error("the budget of {cap} is reached: {spent} is spent, and continuing needs up to {needed}")]
    #[non_exhaustive]
    Budget {
        /// The budget.
        cap: Usd,
        /// What has been spent, in this run and earlier ones.
        spent: Usd,
        /// The worst case of the next request, or what the next task is expected to cost.
        needed: Usd,
    },
    /// The provider refuses the key, the model or every request, is out of credit, or cannot be connected to. Or a
    /// tool refuses its credentials.
    #[error("{subject} cannot be used: {message}")]
    #[non_exhaustive]
    Provider {
        /// The model, as `provider/id`, or the tool.
        subject: String,
        /// The provider's words.
        message: String,
    },
    /// No request to a model, or call to a tool, has succeeded for the whole outage timeout.
    #[error("{subject} has served no request for {}; the last failure: {message}", humantime::format_duration(*.after))]
    #[non_exhaustive]
    Outage {
        /// The model, as `provider/id`, or the tool.
        subject: String,
        /// The outage timeout.
        after: Duration,
        /// The provider's words.
        message: String,
    },
    /// The store cannot be written or read.
    #[error("{0}")]
    Store(String),
    /// The runtime was told to stop.
    #[error("the run was stopped")]
    Requested,
    /// The runtime's own actors or channels have gone, which is a fault of Regie's.
    #[error("the runtime stopped unexpectedly; run the same command to resume, and please report this")]
    Internal,
    /// The run was only to cancel and collect the open batches.
    #[error("the open batches are cancelled and collected, and nothing new was sent")]
    BatchesCancelled,
}
