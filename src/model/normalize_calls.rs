//! Normalises the calls of a reply, whatever its dialect or client.

use std::collections::HashSet;

use serde_json::Value;

use crate::transcript::{Part, Reply, Stop, ToolCall};

/// Gives every call arguments and an id that `is_taken` does not know, and drops a call that was
/// delivered twice.
pub(crate) fn normalize_calls(reply: &mut Reply, max_output_tokens: u64, is_taken: impl Fn(&str) -> bool) {
    fill_arguments(reply, max_output_tokens);
    if !has_few_good_ids(reply, &is_taken) {
        drop_repeats(reply);
        make_ids_unique(reply, is_taken);
    }
}

/// True of nearly every reply, and found without an allocation.
fn has_few_good_ids(reply: &Reply, is_taken: impl Fn(&str) -> bool) -> bool {
    const FEW: usize = 16;
    reply.calls().enumerate().all(|(position, call)| {
        let is_repeated = || reply.calls().take(position).any(|earlier| earlier.id == call.id);
        position < FEW && !call.id.trim().is_empty() && !is_repeated() && !is_taken(&call.id)
    })
}

fn fill_arguments(reply: &mut Reply, max_output_tokens: u64) {
    let is_empty = |call: &ToolCall| matches!(call.arguments.trim(), "" | "null");
    let hit_limit = reply.usage.is_some_and(|usage| usage.output_tokens >= max_output_tokens);
    let ends_in_empty_call = matches!(reply.parts.last(), Some(Part::Call(call)) if is_empty(call));
    // The output limit cut the call off before its arguments, whatever the stop reason says.
    if hit_limit && ends_in_empty_call && reply.stop == Stop::End {
        reply.stop = Stop::Length;
    }
    for call in calls_mut(reply) {
        if is_empty(call) {
            "{}".clone_into(&mut call.arguments);
        }
    }
}

fn drop_repeats(reply: &mut Reply) {
    let mut seen = HashSet::new();
    reply.parts.retain(|part| match part {
        Part::Call(call) if !call.id.is_empty() => {
            let arguments = serde_json::from_str::<Value>(&call.arguments).map_err(|_| call.arguments.clone());
            seen.insert((call.id.clone(), call.name.clone(), arguments))
        }
        _ => true,
    });
}

fn make_ids_unique(reply: &mut Reply, is_taken: impl Fn(&str) -> bool) {
    let mut earlier = HashSet::new();
    for call in calls_mut(reply) {
        if call.id.trim().is_empty() || earlier.contains(&call.id) || is_taken(&call.id) {
            // Nine letters and digits, which is all that the strictest servers accept.
            call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
        }
        earlier.insert(call.id.clone());
    }
}

fn calls_mut(reply: &mut Reply) -> impl Iterator<Item = &mut ToolCall> {
    reply.parts.iter_mut().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_become_unique_and_only_a_true_repeat_is_dropped() {
        let sent =
            [("a", r#"{"n":1}"#), ("a", r#"{ "n": 1 }"#), ("a", r#"{"n":2}"#), ("", ""), ("", ""), ("old", "null")];
        let parts = sent.map(|(id, arguments)| Part::Call(ToolCall::new(id, "work", arguments)));
        let mut reply = Reply { parts: parts.into(), ..Reply::default() };
        normalize_calls(&mut reply, 100, |id| id == "old");

        let arguments: Vec<_> = reply.calls().map(|call| call.arguments.as_str()).collect();
        assert_eq!(arguments, [r#"{"n":1}"#, r#"{"n":2}"#, "{}", "{}", "{}"]);
        let ids: HashSet<_> = reply.calls().map(|call| call.id.as_str()).collect();
        assert!(ids.len() == 5 && ids.contains("a") && !ids.contains("old") && !ids.contains(""), "{ids:?}");
    }

    #[test]
    fn thousands_of_calls_with_one_id_lose_only_their_repeats() {
        let arguments = (0..10_000).flat_map(|n| [format!(r#"{{"n":{n},"m":0}}"#), format!(r#"{{"m":0,"n":{n}}}"#)]);
        let parts = arguments.map(|arguments| Part::Call(ToolCall::new("same", "work", arguments)));
        let mut reply = Reply { parts: parts.collect(), ..Reply::default() };
        normalize_calls(&mut reply, 100, |_| false);

        assert_eq!(reply.parts.len(), 10_000);
        assert_eq!(reply.calls().map(|call| &call.id).collect::<HashSet<_>>().len(), 10_000);
    }
}
