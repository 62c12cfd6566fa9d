//! Strings and numbers within their bounds.

use fastrand::Rng;
use serde_json::Value;

use super::super::MARK;
use super::pattern;
use super::rules::Rules;

/// Numbers run from 1 to this many steps, or as near to that as their bounds allow. They are small
/// because a real tool may take one for a count or a time to wait.
const SPREAD: f64 = 100.0;

/// Whatever the schema asks for, the string is not padded beyond `room` characters.
pub(super) fn string(rules: &Rules<'_>, attempt: u32, room: usize, rng: &mut Rng) -> String {
    let shortest = rules.count("minLength", f64::max).unwrap_or(0).min(room);
    let longest = rules.count("maxLength", f64::min).unwrap_or(usize::MAX);
    let keyword = |keyword| rules.first(keyword).and_then(Value::as_str);
    let has_valid_length = |text: &String| (shortest..=longest).contains(&text.chars().count());

    let mut text = None;
    // A pattern often only restates the format, so the format has the first attempt.
    if let Some(format) = keyword("format")
        && (attempt == 0 || keyword("pattern").is_none())
    {
        text = in_format(format, rng);
    }
    if text.is_none()
        && let Some(pattern) = keyword("pattern")
    {
        let stretches = (0..=3).rev().chain(shortest.saturating_sub(16)..=shortest);
        text = stretches.filter_map(|stretch| pattern::matching(pattern, stretch as u32, rng)).find(has_valid_length);
    }
    match text {
        Some(text) if has_valid_length(&text) => text,
        _ => free_text(shortest, longest, rng),
    }
}

/// Text that is marked as simulated, cut or padded to fit.
fn free_text(shortest: usize, longest: usize, rng: &mut Rng) -> String {
    let number = rng.u32(100_000..1_000_000);
    let mut text = if longest < MARK.len() { format!("sim{number}") } else { format!("{MARK} {number}") };
    text.truncate(longest);
    text.extend(std::iter::repeat_n('.', shortest.saturating_sub(text.len())));
    text
}

/// Hosts and addresses are reserved ones, since real tools get these values.
fn in_format(format: &str, rng: &mut Rng) -> Option<String> {
    let n = rng.u8(1..255);
    let month = rng.u8(1..=12);
    let day = rng.u8(1..=28);
    let hour = rng.u8(..24);
    Some(match format {
        "date-time" => format!("2025-{month:02}-{day:02}T{hour:02}:00:00Z"),
        "date" => format!("2025-{month:02}-{day:02}"),
        "time" => format!("{hour:02}:00:00Z"),
        "duration" => format!("PT{n}S"),
        "email" | "idn-email" => format!("user{n}@simulated.invalid"),
        "hostname" | "idn-hostname" => format!("host{n}.simulated.invalid"),
        "ipv4" => format!("192.0.2.{n}"),
        "ipv6" => format!("2001:db8::{n:x}"),
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" | "uri-template" => {
            format!("https://simulated.invalid/{n}")
        }
        "uuid" => format!("00000000-0000-4000-8000-{:012x}", rng.u64(..1 << 48)),
        "json-pointer" => format!("/simulated/{n}"),
        _ => return None,
    })
}

/// A multiple of the schema's step, or else of 1, or else the middle of a range too narrow for that.
pub(super) fn number(rules: &Rules<'_>, integer: bool, rng: &mut Rng) -> Value {
    let step = rules.bound("multipleOf", f64::max).filter(|step| *step > 0.0).unwrap_or(1.0);
    let lower = |keyword| rules.bound(keyword, f64::max).unwrap_or(f64::NEG_INFINITY);
    let upper = |keyword| rules.bound(keyword, f64::min).unwrap_or(f64::INFINITY);
    let minimum = lower("minimum");
    let above = lower("exclusiveMinimum");
    let maximum = upper("maximum");
    let below = upper("exclusiveMaximum");
    let lowest = (minimum / step).ceil().max((above / step).floor() + 1.0);
    let highest = (maximum / step).floor().min((below / step).ceil() - 1.0);

    let number = if lowest <= highest {
        let last = (lowest.max(1.0) + SPREAD - 1.0).min(highest);
        let first = (last - SPREAD + 1.0).max(lowest);
        (first + (rng.f64() * (last - first + 1.0)).floor()).min(last) * step
    } else {
        f64::midpoint(minimum.max(above), maximum.min(below))
    };
    let is_whole = integer || number.fract() == 0.0;
    if is_whole && number.abs() < i64::MAX as f64 { (number as i64).into() } else { number.into() }
}
