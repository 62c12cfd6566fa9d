//! Failures, grouped by what they say.

use serde::Serialize;

use crate::agent::FailureKind;
use crate::text::excerpt;

const EXAMPLES: usize = 5;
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
    /// How many.
    pub count: u64,
    /// The ids of a few of the tasks.
    pub examples: Vec<String>,
    #[serde(skip)]
    pattern: String,
}

impl<K: Copy + PartialEq> FailureGroup<K> {
    /// Counts a failure in its group, and keeps the largest group first.
    pub(crate) fn tally(groups: &mut Vec<Self>, kind: K, message: &str, task: &str) {
        let message = excerpt(message, 300);
        let words = message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let pattern = words.collect::<Vec<_>>().join(" ");
        let find = |groups: &[Self], pattern: &str| {
            groups.iter().position(|group| group.kind == kind && group.pattern == pattern)
        };
        let (pattern, message) = match find(groups, &pattern) {
            None if groups.len() >= MAX_GROUPS => (String::new(), "(other messages)".into()),
            _ => (pattern, message),
        };
        let position = find(groups, &pattern).unwrap_or_else(|| {
            groups.push(Self { kind, message: message.into(), count: 0, examples: Vec::new(), pattern });
            groups.len() - 1
        });
        let group = &mut groups[position];
        group.count += 1;
        if group.examples.len() < EXAMPLES && group.examples.iter().all(|example| example != task) {
            group.examples.push(task.to_owned());
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_differ_in_numbers_share_a_group_and_the_largest_leads() {
        let mut groups = Vec::new();
        for (message, task) in [("no key", "a"), ("no order 17", "b"), ("no order 18", "b"), ("no order 19", "c")] {
            FailureGroup::tally(&mut groups, (), message, task);
        }
        let found: Vec<_> =
            groups.iter().map(|group| (&*group.message, group.count, group.examples.concat())).collect();
        assert_eq!(found, [("no order 17", 3, "bc".to_owned()), ("no key", 1, "a".to_owned())]);
    }

    #[test]
    fn endless_different_messages_are_counted_in_bounded_room() {
        let mut groups = Vec::new();
        (1..=290).for_each(|length| FailureGroup::tally(&mut groups, (), &"x".repeat(length), "a"));
        assert_eq!((groups.len(), groups.iter().map(|group| group.count).sum::<u64>()), (MAX_GROUPS + 1, 290));
    }
}
