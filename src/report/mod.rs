//! What a run adds up to: its [`Progress`] while it goes, a [`Report`] from its store, and a [`Comparison`] of two.

pub(crate) mod comparison;
mod difference;
mod failures;
mod fingerprints;
mod latencies;
mod models;
mod open_requests;
mod pairing;
mod progress;
mod projection;
mod repeats;
mod scores;
mod statistics;
#[cfg(test)]
mod statistics_tests;
mod store_report;
mod timeline;
mod tools;
mod totals;
mod unknown;

pub use self::comparison::{ComparedStore, Comparison};
pub use self::difference::Difference;
pub use self::failures::FailureGroup;
pub(crate) use self::fingerprints::{
    BACKUP_PARTS, FINGERPRINTS_NOTE, Fingerprints, SCORES_NOTE, SETTING_PARTS, changes, is_optional_part,
};
pub use self::latencies::Latencies;
pub use self::models::ModelTotals;
pub(crate) use self::pairing::{FIELDS_NOTE, READS_FILES_NOTE};
pub use self::progress::Progress;
pub use self::projection::Projection;
pub(crate) use self::projection::{RowCost, RowsLeft};
pub(crate) use self::repeats::Repeats;
pub use self::scores::ScoreSummary;
pub(crate) use self::scores::ScoreTotals;
pub use self::store_report::Report;
pub use self::tools::ToolTotals;
pub(crate) use self::totals::{EndedTasks, Totals};
pub use self::unknown::UnknownOutcome;
