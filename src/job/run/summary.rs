//! How a run ended, and what it added up to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::limit::StopReason;
use crate::report::{FailureGroup, Progress, Projection, Reuse, ScoreSummary, ToolTotals, VariantReport};
use crate::usage::{Usage, Usd};

/// Why a run is over.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Ending {
    /// Every task has ended.
    Finished,
    /// Nothing can continue until a person decides: only parked tasks are left, or they hold the money that is.
    Approvals,
    /// More than the job's `max_failure_rate` of this run's tasks have failed.
    FailureRate(f64),
    /// The runtime stopped.
    Stopped(StopReason),
    /// A stream of tasks was refused before any of them ran.
    Refused(String),
    /// The tasks cannot be read, or the output cannot be written.
    Broken(String),
}

impl Ending {
    /// Why work is left, in words.
    pub(super) fn stop_cause(&self) -> Option<String> {
        match self {
            Self::Finished => None,
            Self::Approvals => Some("calls wait for a person".to_owned()),
            Self::FailureRate(most) => Some(format!("more than {:.0}% of the tasks failed", most * 100.0)),
            Self::Stopped(reason) => Some(reason.to_string()),
            Self::Refused(why) | Self::Broken(why) => Some(why.clone()),
        }
    }
}

/// How a run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Why it is over.
    pub ending: Ending,
    /// Where the job stands.
    pub progress: Progress,
    /// Tasks without a result that a redo, or a retry after a sample, did not run. The progress leaves them out.
    pub left_out: u64,
    /// The scores of all ended rows, by name. With variants they are empty, unless the run took only one.
    pub scores: BTreeMap<String, ScoreSummary>,
    /// The whole job, if rows are left and there is a store.
    pub projection: Option<Projection>,
    /// Each variant of the store, with `base` first.
    pub variants: IndexMap<Arc<str>, VariantReport>,
    /// The replies and duplicates that this run did not pay for.
    pub reuse: Reuse,
    /// This run's failed tasks, largest group first.
    pub failures: Vec<FailureGroup>,
    /// This run's calls, by tool. A task can complete although its calls failed.
    pub tools: BTreeMap<Arc<str>, ToolTotals>,
    /// This run's tokens.
    pub usage: Usage,
    /// What this run spent, which is part of the job's total.
    pub spent_usd: Usd,
    /// Whether a reservation stands in for the bill of one of this run's results.
    pub cost_estimated: bool,
    /// What the providers' caches saved in this run. Negative if they cost more than they saved.
    pub cache_saving_usd: f64,
    /// What batches and flex saved in this run.
    pub tier_saving_usd: Usd,
    /// The copies that were made of the output, because someone had edited it.
    pub output_backups: Vec<PathBuf>,
    /// The cells of an `.xlsx` output whose text was too long for one, and was cut. The store has the whole.
    pub cut_cells: u64,
    /// How long it took.
    pub elapsed: Duration,
}
