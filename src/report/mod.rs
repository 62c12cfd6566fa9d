//! What a run adds up to: its [`Progress`] while it goes, a [`Report`] from its store, and a [`Comparison`] of two.

pub(crate) mod comparison;
mod difference;
mod failures;
mod latencies;
mod models;
mod pairing;
mod progress;
mod projection;
mod row_groups;
mod scores;
mod statistics;
#[cfg(test)]
mod statistics_tests;
mod steps;
mod store_report;
mod timeline;
mod tools;
mod totals;
mod underway;

pub use self::comparison::{ComparedStore, Comparison};
pub use self::difference::Difference;
pub use self::failures::FailureGroup;
pub use self::latencies::Latencies;
pub use self::models::ModelTotals;
pub(crate) use self::progress::LastRun;
pub use self::progress::Progress;
pub use self::projection::Projection;
pub(crate) use self::projection::{RowCost, RowsLeft};
pub use self::scores::ScoreSummary;
pub(crate) use self::scores::ScoreTotals;
pub(crate) use self::steps::{Step, TaskSteps};
pub use self::store_report::Report;
pub use self::tools::ToolTotals;
pub(crate) use self::totals::{EndedTasks, Totals};
pub use self::underway::UnknownOutcome;
