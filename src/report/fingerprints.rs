//! Tells whether two jobs are the same, and if not, names what differs.

use std::collections::{BTreeMap, BTreeSet};

/// A hash of each part of a job, by the words that name the part in a message. Stores keep both,
/// so neither may change.
pub(crate) type Fingerprints = BTreeMap<String, i64>;

/// The name under which a run keeps its job's.
pub(crate) const FINGERPRINTS_NOTE: &str = "job";
/// The same for the version of its scores, which are no part of the job.
pub(crate) const SCORES_NOTE: &str = "scores";

const MAX_CHANGES_LISTED: usize = 8;

pub(super) fn changed_parts<'a>(before: &'a Fingerprints, now: &'a Fingerprints) -> BTreeSet<&'a String> {
    now.keys().chain(before.keys()).filter(|&what| before.get(what) != now.get(what)).collect()
}

/// A list of the parts that differ, if any do.
pub(crate) fn changes(before: &Fingerprints, now: &Fingerprints) -> Option<String> {
    let changed = changed_parts(before, now);
    if changed.is_empty() {
        return None;
    }
    Some(crate::text::list(changed.iter().take(MAX_CHANGES_LISTED)))
}
