//! Which rows a run takes, and how.

use super::selection::Rerun;
use crate::agent::Naming;

#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(super) limit: Option<u64>,
    pub(super) sample: Option<Sample>,
    pub(super) naming: Naming,
    pub(crate) rerun: Rerun,
    pub(super) write_off: bool,
    pub(super) cancels_batches: bool,
    /// Whether tasks are matched to rows by their content, as a [`Shelf`](crate::store::sqlite::Shelf) does.
    pub(crate) follows_rows: bool,
    /// Whether the store has yet to get beyond a sample.
    pub(super) is_after_sample: bool,
    /// Whether only one runs of the rows that would send the same.
    pub(super) dedupes: bool,
    pub(super) has_cache: bool,
}

impl Rules {
    /// Whether this is a retry of a sample's failures, which must not start the whole job.
    pub(super) fn retries_sample(&self) -> bool {
        self.is_after_sample && !self.rerun.retry.is_empty() && self.sample.is_none() && self.limit.is_none()
    }

    /// What `is_after_sample` is for the next run. A command that retries even while it samples means nothing by it.
    pub(super) fn leaves_sample(&self) -> bool {
        let Rerun { retry, redo, .. } = &self.rerun;
        match self.sample {
            Some(_) => self.is_after_sample || retry.is_empty(),
            None => self.is_after_sample && (redo.is_some() || self.limit.is_some() || self.retries_sample()),
        }
    }

    /// Whether a task may get a reply that was given to another.
    pub(super) fn reuses_replies(&self) -> bool {
        self.has_cache || self.naming.has_variants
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
