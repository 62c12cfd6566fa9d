//! What a run adds up to: its [`Progress`] while it goes, and a [`Report`] from its store.

mod failures;
mod latencies;
mod models;
mod open_requests;
mod progress;
mod store_report;
mod timeline;
mod tools;
mod totals;
mod unknown;

pub use self::failures::FailureGroup;
pub use self::latencies::Latencies;
pub use self::models::ModelTotals;
pub use self::progress::Progress;
pub use self::store_report::Report;
pub use self::tools::ToolTotals;
pub(crate) use self::totals::{EndedTasks, Totals};
pub use self::unknown::UnknownOutcome;
