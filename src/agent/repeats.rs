//! Counts turns in a row that have the same calls and results.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde_json::Value;

use crate::transcript::{Reply, ToolResult};

#[derive(Debug, Default)]
pub(super) struct Repeats {
    pub(super) count: u32,
    last: Option<(Arc<Reply>, Vec<ToolResult>)>,
}

impl Repeats {
    pub(super) fn take(&mut self, reply: &Arc<Reply>, results: &[ToolResult]) {
        let is_repeat = self.last.as_ref().is_some_and(|(last, last_results)| {
            let same = |view| digest(last, last_results, view) == digest(reply, results, view);
            // Each view is dearer than the one before, and most turns differ in the first.
            last_results.len() == results.len() && same(View::Letters) && same(View::Whole)
        });
        self.count = if is_repeat { self.count + 1 } else { 1 };
        self.last = Some((Arc::clone(reply), results.to_vec()));
    }
}

#[derive(Clone, Copy)]
enum View {
    /// The calls' letters and digits, in any order. It needs no parsing.
    Letters,
    /// The calls and results as JSON, so that key order and whitespace hide nothing.
    Whole,
}

/// A sum, so that the order of the calls hides nothing either.
fn digest(reply: &Reply, results: &[ToolResult], view: View) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let parsed = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let of_call = reply.calls().zip(results).map(|(call, result)| match view {
        View::Letters => {
            call.arguments.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| u64::from(byte).pow(3)).sum()
        }
        View::Whole => hasher.hash_one((&call.name, parsed(&call.arguments), parsed(result.as_str()))),
    });
    of_call.fold(0, u64::wrapping_add)
}
