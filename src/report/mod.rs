//! What a run adds up to: its [`Progress`] while it goes, and a [`Report`] from its store.

mod latencies;
mod progress;
mod totals;
mod unknown;

pub use self::latencies::Latencies;
pub use self::progress::Progress;
pub use self::totals::{FailureGroup, ModelTotals, Report, ToolTotals};
pub use self::unknown::UnknownOutcome;
