//! Feeds a parser with mutations of good inputs. Each target is a test whose name starts with `fuzz_`.
//!
//! As a plain test a target takes a few hundred seeded inputs. With `REGIE_FUZZ_SECONDS` it takes new ones for so long.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const SEEDED_CASES: u64 = 300;
const MOST_MUTATIONS: usize = 4;

/// Values at the edge of a type, and characters that mean something to some parser.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "0", "-1", "0.5", "1e308", "-0", "4294967296", "9223372036854775807", "18446744073709551615",
    "18446744073709551616", "NaN", "-Infinity", "null", "true", "[]", "{}", "\"\"", "[[]]", "[null]", "{\"\":{}}",
    "\"", "'", "\\", "\\ud83c", "\\udf27", "\\u0000", "\n", "\r", "\n\n", "\t", ",", ";", ":", "{", "}", "[", "]", "#",
    "\u{feff}", "\0", "é", "İ", "世", "🌧", "<think>", "</think>", "{{", "}}", "{%", "%}",
];

/// Calls `target`, which must not panic, and prints the input at which it does.
pub(crate) fn fuzz(seeds: &[impl AsRef<[u8]>], target: impl Fn(&[u8])) {
    let seconds = std::env::var("REGIE_FUZZ_SECONDS").ok().map(|seconds| seconds.parse().unwrap());
    let end = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut rng = if end.is_some() { Rng::new() } else { Rng::with_seed(1) };
    let mut cases = 0;
    while end.map_or(cases < SEEDED_CASES, |end| Instant::now() < end) {
        let mut input = seeds[rng.usize(..seeds.len())].as_ref().to_vec();
        for _ in 0..rng.usize(1..=MOST_MUTATIONS) {
            let donor = seeds[rng.usize(..seeds.len())].as_ref();
            mutate(&mut input, donor, &mut rng);
        }
        assert!(catch_unwind(AssertUnwindSafe(|| target(&input))).is_ok(), "the input: b\"{}\"", input.escape_ascii());
        cases += 1;
    }
    println!("{cases} inputs");
}

/// For a parser that takes only text.
pub(crate) fn fuzz_text(seeds: &[impl AsRef<[u8]>], target: impl Fn(&str)) {
    fuzz(seeds, |input| target(&String::from_utf8_lossy(input)));
}

fn mutate(input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let word = WORDS[rng.usize(..WORDS.len())].as_bytes();
    let (range, replacement) = match rng.u8(..8) {
        0 => (at..input.len().min(at + 1), vec![rng.u8(..)]),
        1 => (any_range(input, rng), Vec::new()),
        2 => (at..at, donor[any_range(donor, rng)].to_vec()),
        3 => (at..at, word.to_vec()),
        // These mostly keep the syntax valid, and so reach the code behind the parser.
        4 | 5 => (token_at(input, at), word.to_vec()),
        _ => (token_at(input, at), donor[token_at(donor, rng.usize(..=donor.len()))].to_vec()),
    };
    input.splice(range, replacement);
}

fn any_range(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let start = rng.usize(..=bytes.len());
    start..bytes.len().min(start + rng.usize(..64))
}

/// The word, number or quoted word around a position.
fn token_at(bytes: &[u8], at: usize) -> Range<usize> {
    let is_inside = |byte: &&u8| byte.is_ascii_alphanumeric() || b"\"_.-$#/".contains(byte);
    at - bytes[..at].iter().rev().take_while(is_inside).count()..at + bytes[at..].iter().take_while(is_inside).count()
}
