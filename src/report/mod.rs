//! What a run adds up to: its [`Progress`] while it goes, and a [`Report`] from its store.

mod failures;
mod latencies;
mod progress;
mod tools;
mod totals;
mod unknown;

pub use self::failures::FailureGroup;
pub use self::latencies::Latencies;
pub use self::progress::Progress;
pub use self::tools::ToolTotals;
pub use self::totals::{ModelTotals, Report};
pub use self::unknown::UnknownOutcome;
