//! What a run adds up to: its [`Progress`] while it goes, a [`Report`] from its store, a [`Comparison`] of two, and an
//! [`Experiment`] of any number.

pub(crate) mod comparison;
mod difference;
mod experiment;
mod failures;
mod groups;
mod latencies;
mod models;
mod pairing;
mod passes;
mod progress;
mod projection;
mod row_groups;
mod scores;
mod side;
mod statistics;
#[cfg(test)]
mod statistics_tests;
mod steps;
mod store_report;
mod timeline;
mod tools;
mod totals;
mod underway;
mod variants;

pub use self::comparison::{ComparedStore, Comparison};
pub use self::difference::Difference;
pub use self::experiment::{Experiment, PairedDifference, RunFigures, RunScore};
pub use self::failures::FailureGroup;
pub use self::groups::GroupReport;
pub use self::latencies::Latencies;
pub use self::models::ModelTotals;
pub(crate) use self::progress::LastRun;
pub use self::progress::{Progress, VariantProgress};
pub use self::projection::Projection;
pub(crate) use self::projection::{RowCost, RowsLeft};
pub use self::scores::ScoreSummary;
use self::scores::ScoreTotals;
pub(crate) use self::steps::{Step, TaskSteps};
pub use self::store_report::Report;
pub use self::tools::ToolTotals;
pub use self::totals::Reuse;
pub(crate) use self::totals::{EndedTasks, Totals};
pub use self::underway::UnknownOutcome;
pub use self::variants::VariantReport;
pub(crate) use self::variants::{Scoreboard, only};
