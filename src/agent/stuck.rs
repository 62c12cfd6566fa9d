//! Counts turns in a row that have the same calls and results.
//!
//! Both digests are sums, so the order of the calls hides nothing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde_json::Value;

use crate::transcript::{Reply, ToolResult};

#[derive(Debug, Default)]
pub(super) struct SameTurns {
    pub(super) count: u32,
    last: Option<LastTurn>,
}

#[derive(Debug)]
struct LastTurn {
    words_digest: u64,
    reply: Arc<Reply>,
    results: Vec<ToolResult>,
}

impl SameTurns {
    pub(super) fn add_turn(&mut self, reply: &Arc<Reply>, results: &[ToolResult]) {
        let words_digest = digest_of_words(reply);
        let is_repeat = self.last.as_ref().is_some_and(|last| {
            last.words_digest == words_digest
                && digest_of_json(&last.reply, &last.results) == digest_of_json(reply, results)
        });
        self.count = if is_repeat { self.count + 1 } else { 1 };
        self.last = Some(LastTurn { words_digest, reply: Arc::clone(reply), results: results.to_vec() });
    }
}

/// The words of the arguments, in any order. It needs no parsing, and tells most turns apart.
fn digest_of_words(reply: &Reply) -> u64 {
    let words = reply.calls().flat_map(|call| call.arguments.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()));
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
    words.map(|word| word.iter().fold(0, mix)).fold(0, u64::wrapping_add)
}

/// The calls and results as JSON, so that key order and whitespace hide nothing.
fn digest_of_json(reply: &Reply, results: &[ToolResult]) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let parsed = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let calls = reply.calls().zip(results);
    calls
        .map(|(call, result)| hasher.hash_one((&call.name, parsed(&call.arguments), parsed(result.as_str()))))
        .fold(0, u64::wrapping_add)
}
