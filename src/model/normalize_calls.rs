//! Normalises the calls of a reply, whatever its dialect or client.

use serde_json::Value;

use crate::transcript::{Part, Reply, Stop, ToolCall};

/// Gives every call arguments and an id that `is_taken` does not know, and drops a call that was
/// delivered twice.
pub(crate) fn normalize_calls(reply: &mut Reply, max_output_tokens: u64, is_taken: impl Fn(&str) -> bool) {
    fill_arguments_and_drop_repeats(reply, max_output_tokens);
    make_ids_unique(reply, is_taken);
}

fn fill_arguments_and_drop_repeats(reply: &mut Reply, max_output_tokens: u64) {
    let hit_limit = reply.usage.is_some_and(|usage| usage.output_tokens >= max_output_tokens);
    let mut position = 0;
    while position < reply.parts.len() {
        let (earlier, rest) = reply.parts.split_at_mut(position);
        let is_last = rest.len() == 1;
        if let Part::Call(call) = &mut rest[0] {
            if matches!(call.arguments.trim(), "" | "null") {
                // The output limit cut the call off before its arguments, whatever the stop reason says.
                if hit_limit && is_last && reply.stop == Stop::End {
                    reply.stop = Stop::Length;
                }
                "{}".clone_into(&mut call.arguments);
            }
            if calls(earlier).any(|other| is_repeat(other, call)) {
                reply.parts.remove(position);
                continue;
            }
        }
        position += 1;
    }
}

fn make_ids_unique(reply: &mut Reply, is_taken: impl Fn(&str) -> bool) {
    for position in 0..reply.parts.len() {
        let (earlier, rest) = reply.parts.split_at_mut(position);
        if let Part::Call(call) = &mut rest[0]
            && (call.id.trim().is_empty() || is_taken(&call.id) || calls(earlier).any(|other| other.id == call.id))
        {
            // Nine letters and digits, which is all that the strictest servers accept.
            call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
        }
    }
}

fn calls(parts: &[Part]) -> impl Iterator<Item = &ToolCall> {
    parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
}

fn is_repeat(first: &ToolCall, second: &ToolCall) -> bool {
    let parsed = |call: &ToolCall| serde_json::from_str::<Value>(&call.arguments).map_err(|_| call.arguments.clone());
    !first.id.is_empty() && first.id == second.id && first.name == second.name && parsed(first) == parsed(second)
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
        let ids: std::collections::HashSet<_> = reply.calls().map(|call| call.id.as_str()).collect();
        assert!(ids.len() == 5 && ids.contains("a") && !ids.contains("old") && !ids.contains(""), "{ids:?}");
    }
}
