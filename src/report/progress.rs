//! How far a run has come.

use serde::{Deserialize, Serialize};

use crate::runtime::{Stats, unix_millis};
use crate::usage::Usd;

/// A run at one moment. It leaves one in its store every second, for other processes to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Progress {
    /// Milliseconds since the Unix epoch, or zero once the run is over.
    pub at: u64,
    /// All tasks, unless they are still being read.
    pub total: Option<u64>,
    /// Tasks that ended with an answer, in this run or an earlier one.
    pub completed: u64,
    /// Tasks that ended without one.
    pub failed: u64,
    /// Tasks that end each second, over this run.
    pub tasks_per_second: f64,
    /// The job's budget.
    pub budget_usd: Option<Usd>,
    /// What the whole job is likely to cost, once there is a sample and every model has a price.
    pub projected_usd: Option<Usd>,
    /// Whether a model has no price, so that what is spent is not known.
    pub unpriced: bool,
    /// The runtime.
    pub stats: Stats,
}

impl Progress {
    pub(crate) const NOTE: &str = "progress";
    /// A run that has said nothing for this long has been killed.
    const FRESH_MS: u64 = 5000;

    pub(crate) fn is_fresh(&self) -> bool {
        unix_millis().saturating_sub(self.at) < Self::FRESH_MS
    }

    /// Tasks that have not ended, if the total is known.
    pub fn left(&self) -> Option<u64> {
        self.total.map(|total| total.saturating_sub(self.completed + self.failed))
    }
}
