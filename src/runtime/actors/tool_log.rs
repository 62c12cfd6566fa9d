//! Limits and deduplicates the log messages about one tool's processes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(60);
const ENTRIES_PER_PERIOD: usize = 10;

/// The time and the hash of each recent entry. One crash fails many calls, and each of them brings the same text.
#[derive(Default)]
pub(in crate::runtime) struct ToolLog(Mutex<Vec<(Instant, u64)>>);

impl ToolLog {
    /// Whether `text` is to be logged, in which case it counts as an entry.
    pub(in crate::runtime) fn admits(&self, text: &str) -> bool {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let hash = hasher.finish();
        let mut recent = self.0.lock();
        recent.retain(|(at, _)| at.elapsed() < PERIOD);
        let is_admitted = recent.len() < ENTRIES_PER_PERIOD && recent.iter().all(|&(_, known)| known != hash);
        if is_admitted {
            recent.push((Instant::now(), hash));
        }
        is_admitted
    }
}
