//! How far a run has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{EndedTasks, Projection};
use crate::clock::unix_millis;
use crate::runtime::Stats;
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
    /// Calls that have failed in this run, whether or not their tasks did.
    pub failed_calls: u64,
    /// The mean of each score over the rows that this run has scored.
    pub scores: BTreeMap<String, f64>,
    /// Each variant that the run takes. The scores above are then empty, unless there is only one.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub variants: IndexMap<Arc<str>, VariantProgress>,
    /// Tasks that end each second, over this run.
    pub tasks_per_second: f64,
    /// The job's budget, as it now stands.
    pub budget_usd: Option<Usd>,
    /// What the whole job is likely to be billed, once there is a sample and every model has a price.
    pub projected_usd: Option<Usd>,
    /// Whether a model has no price, so that what is spent is not known.
    pub unpriced: bool,
    /// The runtime.
    pub stats: Stats,
    /// Why the run ended with work left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stop_cause: Option<String>,
}

/// One variant's part of a [`Progress`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct VariantProgress {
    /// Its tasks, as far as the rows have been read.
    pub total: u64,
    /// Those that ended with an answer.
    pub completed: u64,
    /// Those that ended without one.
    pub failed: u64,
    /// The mean of each score over the rows that this run has scored.
    pub scores: BTreeMap<String, f64>,
}

impl VariantProgress {
    /// Counts a task that has ended.
    pub(crate) fn add(&mut self, is_completed: bool) {
        *if is_completed { &mut self.completed } else { &mut self.failed } += 1;
    }
}

/// What a run leaves as its store's status.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LastRun {
    pub(crate) progress: Option<Progress>,
    pub(crate) projection: Option<Projection>,
    #[serde(default)]
    pub(crate) variant_projections: BTreeMap<Arc<str>, Projection>,
}

impl Progress {
    /// Now, for a run in which `ended` have ended within `elapsed`. It has no total, failed calls or projection.
    pub(crate) fn new(
        ended: &EndedTasks,
        elapsed: Duration,
        budget_usd: Option<Usd>,
        unpriced: bool,
        stats: Stats,
    ) -> Self {
        Self {
            at: unix_millis(),
            completed: ended.completed(),
            failed: ended.failed(),
            tasks_per_second: ended.count() as f64 / elapsed.as_secs_f64().max(1e-3),
            budget_usd: stats.budget_usd.or(budget_usd),
            unpriced,
            stats,
            ..Self::default()
        }
    }

    /// What the whole job is likely to be billed, judged by this run's `ended` tasks, or else by those of earlier runs.
    /// The run's `duplicates` cost nothing.
    pub(crate) fn projection(&self, ended: &EndedTasks, duplicates: u64) -> Option<Usd> {
        let left = self.left()?.saturating_sub(duplicates.saturating_sub(ended.duplicates));
        let ended_in_all_runs = self.completed + self.failed;
        if ended_in_all_runs == 0 || self.unpriced {
            return None;
        }
        let billed = self.stats.billed_usd();
        let per_task = match ended.mean_bill() {
            Some(mean) => mean,
            // The mean of earlier runs would count their duplicates.
            None if duplicates > 0 => return None,
            // No bill is known, as with a provider that reports no usage.
            None if billed == Usd::ZERO && self.stats.in_doubt_usd > Usd::ZERO => return None,
            None => billed.per(ended_in_all_runs),
        };
        // Live tasks are taken to be half paid for.
        let live = (self.stats.live as u64).min(left);
        Some(billed + per_task * left - per_task * (live / 2))
    }

    /// Tasks that have not ended, if the total is known.
    pub fn left(&self) -> Option<u64> {
        self.total.map(|total| total.saturating_sub(self.completed + self.failed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projection_leaves_out_the_money_in_doubt() {
        let ended = EndedTasks::default();
        let projected = |spent, in_doubt| {
            let stats = Stats { spent_usd: Usd::new(spent), in_doubt_usd: Usd::new(in_doubt), ..Stats::default() };
            Progress { total: Some(100), completed: 50, stats, ..Progress::default() }.projection(&ended, 0)
        };
        assert_eq!(projected(6.0, 5.0), Some(Usd::new(2.0)));
        assert_eq!(projected(5.0, 5.0), None);
    }

    #[test]
    fn the_budget_is_the_one_that_was_last_set() {
        let stats = Stats { budget_usd: Some(Usd::new(9.0)), ..Stats::default() };
        let progress = Progress::new(&EndedTasks::default(), Duration::ZERO, Some(Usd::new(1.0)), false, stats);
        assert_eq!(progress.budget_usd, Some(Usd::new(9.0)));
    }
}
