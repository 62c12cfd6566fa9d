//! How far a run has come.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::EndedTasks;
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
    /// The name under which a run keeps it in the store.
    pub(crate) const NOTE: &str = "progress";
    /// A run that has said nothing for this long has been killed.
    const FRESH_MS: u64 = 5000;

    /// Now, for a run in which `ended` have ended within `elapsed`. It has no total and no projection.
    pub(crate) fn new(
        ended: &EndedTasks,
        elapsed: Duration,
        budget_usd: Option<Usd>,
        unpriced: bool,
        stats: Stats,
    ) -> Self {
        Self {
            at: unix_millis(),
            total: None,
            completed: ended.completed(),
            failed: ended.failed(),
            tasks_per_second: ended.count() as f64 / elapsed.as_secs_f64().max(1e-3),
            budget_usd,
            projected_usd: None,
            unpriced,
            stats,
        }
    }

    /// What the whole job is likely to cost, judged by this run's `ended` tasks, or else by those of earlier runs.
    pub(crate) fn projection(&self, ended: &EndedTasks) -> Option<Usd> {
        let left = self.left()?;
        let ended_in_all_runs = self.completed + self.failed;
        if ended_in_all_runs == 0 || self.unpriced {
            return None;
        }
        let spent = self.stats.spent_usd;
        let per_task = if ended.count() > 0 { ended.cost_usd.per(ended.count()) } else { spent.per(ended_in_all_runs) };
        // Live tasks are taken to be half paid for.
        let live = (self.stats.live as u64).min(left);
        Some(spent + per_task * left - per_task * (live / 2))
    }

    pub(super) fn is_fresh(&self) -> bool {
        unix_millis().saturating_sub(self.at) < Self::FRESH_MS
    }

    /// Tasks that have not ended, if the total is known.
    pub fn left(&self) -> Option<u64> {
        self.total.map(|total| total.saturating_sub(self.completed + self.failed))
    }
}
