//! Failures, grouped by what they say.

use serde::Serialize;

use crate::agent::FailureKind;
use crate::text::excerpt;

const EXAMPLES: usize = 5;
const MESSAGE_LENGTH: usize = 300;
/// Beyond this, new messages of a kind share one group.
const MAX_GROUPS: usize = 200;

/// Failures with the same kind and, numbers aside, the same message: of tasks, or of a tool's calls.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FailureGroup<K = FailureKind> {
    /// The kind.
    pub kind: K,
    /// The first one's message.
    pub message: String,
    /// More about the first failed call that had more to say: the end of a traceback, for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// How many.
    pub count: u64,
    /// The ids of a few of the tasks.
    pub examples: Vec<String>,
    /// What the group's messages have in common.
    #[serde(skip)]
    pattern: String,
}

impl<K: Copy + PartialEq> FailureGroup<K> {
    /// Counts a failure in its group, and keeps the groups in order of size.
    pub(super) fn tally(groups: &mut Vec<Self>, kind: K, message: &str, detail: Option<&str>, task: &str) {
        let position = Self::find_or_add(groups, kind, &excerpt(message, MESSAGE_LENGTH));
        let group = &mut groups[position];
        group.count += 1;
        if group.detail.is_none() {
            group.detail = detail.map(str::to_owned);
        }
        if group.examples.len() < EXAMPLES && group.examples.iter().all(|example| example != task) {
            group.examples.push(task.to_owned());
        }
        // Only this group has grown, so it alone moves: ahead of those that are now smaller.
        let count = group.count;
        let first_smaller = groups[..position].partition_point(|other| other.count >= count);
        groups[first_smaller..=position].rotate_right(1);
    }

    /// The position of the group that `message` belongs in.
    fn find_or_add(groups: &mut Vec<Self>, kind: K, message: &str) -> usize {
        let pattern = without_numbers(message);
        let mut catch_all = None;
        for (position, group) in groups.iter().enumerate().filter(|(_, group)| group.kind == kind) {
            if group.pattern == pattern {
                return position;
            }
            if group.pattern.is_empty() {
                catch_all = Some(position);
            }
        }
        if groups.len() < MAX_GROUPS {
            groups.push(Self::empty(kind, message, pattern));
        } else if let Some(position) = catch_all {
            return position;
        } else {
            groups.push(Self::empty(kind, "(other messages)", String::new()));
        }
        groups.len() - 1
    }

    fn empty(kind: K, message: &str, pattern: String) -> Self {
        Self { kind, message: message.to_owned(), detail: None, count: 0, examples: Vec::new(), pattern }
    }
}

/// A status stays, since it is part of the cause.
fn without_numbers(message: &str) -> String {
    let mut words = Vec::new();
    for word in message.split_whitespace() {
        if words.last() == Some(&"HTTP") || !word.contains(|c: char| c.is_ascii_digit()) {
            words.push(word);
        }
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_differ_in_numbers_share_a_group_and_the_largest_leads() {
        let mut groups = Vec::new();
        for (message, task) in [("no key", "a"), ("no order 17", "b"), ("no order 18", "b"), ("no order 19", "c")] {
            FailureGroup::tally(&mut groups, (), message, None, task);
        }
        let found: Vec<_> =
            groups.iter().map(|group| (&*group.message, group.count, group.examples.concat())).collect();
        assert_eq!(found, [("no order 17", 3, "bc".to_owned()), ("no key", 1, "a".to_owned())]);
    }

    #[test]
    fn each_status_has_its_own_group() {
        let mut groups = Vec::new();
        for message in ["HTTP 400: bad row 1", "HTTP 422: bad row 2", "HTTP 422: bad row 3"] {
            FailureGroup::tally(&mut groups, (), message, None, "task");
        }
        assert_eq!(groups.iter().map(|group| group.count).collect::<Vec<_>>(), [2, 1]);
    }

    #[test]
    fn a_group_overtakes_smaller_ones_and_stays_behind_its_equals() {
        let mut groups = Vec::new();
        for message in ["a", "a", "b", "c", "d", "d"] {
            FailureGroup::tally(&mut groups, (), message, None, "task");
        }
        assert_eq!(groups.iter().map(|group| &*group.message).collect::<Vec<_>>(), ["a", "d", "b", "c"]);
    }

    #[test]
    fn a_group_keeps_its_first_detail() {
        let mut groups = Vec::new();
        for detail in [None, Some("KeyError"), Some("OSError")] {
            FailureGroup::tally(&mut groups, (), "exit 1", detail, "task");
        }
        assert_eq!(groups[0].detail.as_deref(), Some("KeyError"));
    }

    #[test]
    fn endless_different_messages_are_counted_in_bounded_room() {
        let mut groups = Vec::new();
        for length in 1..=290 {
            FailureGroup::tally(&mut groups, (), &"x".repeat(length), None, "a");
        }
        assert_eq!((groups.len(), groups.iter().map(|group| group.count).sum::<u64>()), (MAX_GROUPS + 1, 290));
    }
}
