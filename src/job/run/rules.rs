//! Which rows a run takes, and which ended ones it runs again.

use super::redo::Redo;
use crate::agent::{FailureKind, Repeats};
use crate::job::JobError;

/// Which failed tasks run again, from their start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// Every one.
    All,
    /// Those that failed for this cause.
    Kind(FailureKind),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(super) limit: Option<u64>,
    pub(super) sample: Option<Sample>,
    pub(super) repeats: Repeats,
    pub(super) retry: Vec<Retry>,
    pub(super) redo: Option<Redo>,
    pub(crate) accept_changes: bool,
    pub(crate) fresh: bool,
    pub(super) write_off: bool,
    pub(super) cancels_batches: bool,
    /// Whether tasks are matched to rows by their content, as a [`Shelf`](crate::store::sqlite::Shelf) does.
    pub(crate) follows_rows: bool,
    /// Whether the store has yet to get beyond a sample.
    pub(super) is_after_sample: bool,
}

impl Rules {
    /// Whether this is a retry of a sample's failures, which must not start the whole job.
    pub(super) fn retries_sample(&self) -> bool {
        self.is_after_sample && !self.retry.is_empty() && self.sample.is_none() && self.limit.is_none()
    }

    /// What `is_after_sample` is for the next run. A command that retries even while it samples means nothing by it.
    pub(super) fn leaves_sample(&self) -> bool {
        match self.sample {
            Some(_) => self.is_after_sample || self.retry.is_empty(),
            None => self.is_after_sample && (self.redo.is_some() || self.limit.is_some() || self.retries_sample()),
        }
    }

    pub(super) fn retries(&self, kind: FailureKind) -> bool {
        self.retry.contains(&Retry::All) || self.retry.contains(&Retry::Kind(kind))
    }
}

/// The rows with the lowest ranks, so that a larger sample includes a smaller one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) rows: u64,
    pub(super) seed: u64,
}

impl Sample {
    /// It depends on the id alone, so two jobs over the same rows take the same ones, in whatever order.
    pub(super) fn rank(self, row: &str) -> i64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(row.as_bytes(), self.seed) as i64
    }
}

pub(super) fn changed_job_error(changed: &str, is_redo: bool) -> JobError {
    let remedy = if is_redo {
        "Add --accept-changes to redo the chosen rows with the job as it now is"
    } else {
        "To compare the two, choose a new output with -o. To run some ended rows again, use --accept-changes with \
         --redo CONDITION. To keep them as they are and continue, use --accept-changes. To start over, use --fresh"
    };
    JobError::new(format!("the job has changed since its last run: {changed}. {remedy}"))
}

/// `place` is the file and the line.
pub(super) fn changed_row_error(place: &str, task: &str, is_redo: bool) -> JobError {
    let remedy = if is_redo {
        "Add --accept-changes to redo the chosen rows as they now are"
    } else {
        "To run the changed rows again, use --accept-changes --redo changed. To keep their results and continue, use \
         --accept-changes. To start over, use --fresh"
    };
    JobError::new(format!("{place}: the row of task `{task}` has changed since it ran. {remedy}"))
}
