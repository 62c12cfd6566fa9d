//! Tells whether two jobs are the same, and if not, names what differs.

use std::collections::{BTreeMap, BTreeSet};

/// A hash of each part of a job, by the words that name the part in a message. Stores keep both,
/// so neither may change.
pub(crate) type Fingerprints = BTreeMap<String, i64>;

/// The name under which a run keeps its job's.
pub(crate) const FINGERPRINTS_NOTE: &str = "job";
/// The same for the version of its scores, which are no part of the job.
pub(crate) const SCORES_NOTE: &str = "scores";

/// Parts of an agent that stores have had since the second release.
pub(crate) const SETTING_PARTS: [&str; 4] =
    ["the temperature", "the reasoning_effort", "the tool_choice", "the extra_body"];
/// Parts of an agent that stores have had since the third release.
pub(crate) const BACKUP_PARTS: [&str; 2] = ["the fallback", "the escalation"];

const MAX_CHANGES_LISTED: usize = 8;

/// Whether a store may lack this part because an earlier release did not record it.
pub(crate) fn is_optional_part(what: &str) -> bool {
    SETTING_PARTS.iter().chain(&BACKUP_PARTS).any(|part| what.starts_with(part))
}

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
