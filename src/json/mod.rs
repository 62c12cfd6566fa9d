//! JSON as other programs write it, read without rounding an integer or a long decimal.
//!
//! Python writes `NaN` and `Infinity`, which are read as null. JavaScript writes half a surrogate
//! pair, which is read as U+FFFD. serde_json refuses both, and turns an integer beyond 64 bits into
//! a float. Its feature against that would change it for every crate in a build, so the few texts
//! that need it are rewritten instead, and serde_json stays the only parser.

mod decimal;

use std::borrow::Cow;
use std::ops::Range;

use serde_json::Value;

/// Why a text cannot be read with every integer as a number.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExactError {
    #[error(transparent)]
    Invalid(#[from] serde_json::Error),
    #[error("the integer {} does not fit in 64 bits, and would be rounded", crate::text::excerpt(.0, 60))]
    LongInteger(String),
}

/// Reads data, such as a row or a tool's result. An integer beyond 64 bits becomes text, and so does a decimal that is
/// no float.
pub(crate) fn parse_data(json: impl AsRef<[u8]>) -> Result<Value, serde_json::Error> {
    let json = json.as_ref();
    check_keys(json)?;
    let parsed = serde_json::from_slice(json);
    if parsed.as_ref().is_ok_and(|value| !has_float(value, |_| true)) {
        return parsed;
    }
    match normalize(json) {
        Cow::Owned(normal) => serde_json::from_slice(&normal),
        Cow::Borrowed(_) => parsed,
    }
}

/// Reads output that may be JSON or plain text. Text that only happens to be a number, such as `3.10` or `NaN`,
/// stays text.
pub(crate) fn parse_output_or_text(text: &str) -> Value {
    let word = text.trim();
    match parse_data(text) {
        Ok(Value::Number(_)) if decimal::is_decimal(word) && !decimal::is_spelled_as_float(word) => word.into(),
        Ok(Value::Null) if word != "null" => word.into(),
        Ok(value) => value,
        Err(_) => text.trim_end().into(),
    }
}

/// Each decimal of `json` that a float would round, with where it stands.
pub(crate) fn rounded_decimals(json: &str) -> impl Iterator<Item = Range<usize>> {
    let decimals = find_oddities(json.as_bytes()).filter(|oddity| oddity.kind == Kind::UnusualDecimal);
    decimals.map(|oddity| oddity.range).filter(|range| decimal::is_rounded(&json[range.clone()]))
}

/// Reads a value whose types matter, such as a model's arguments. An integer beyond 64 bits is refused.
pub(crate) fn parse_exact(json: impl AsRef<[u8]>) -> Result<Value, ExactError> {
    let json = json.as_ref();
    check_keys(json)?;
    if let Some(value) = serde_json::from_slice(json).ok().filter(|value| !may_be_rounded(value)) {
        return Ok(value);
    }
    let value = serde_json::from_slice(&normalize_keeping_decimals(json))?;
    match find_oddities(json).find(|oddity| oddity.kind == Kind::LongInteger) {
        Some(integer) => Err(ExactError::LongInteger(String::from_utf8_lossy(&json[integer.range]).into_owned())),
        None => Ok(value),
    }
}

/// As [`normalize`], where a decimal has to stay a number.
pub(crate) fn normalize_keeping_decimals(json: &[u8]) -> Cow<'_, [u8]> {
    rewrite(json, find_oddities(json).filter(|oddity| oddity.kind != Kind::UnusualDecimal))
}

/// The text that [`parse_data`] parses, for callers that read it into a type of their own.
pub(crate) fn normalize(json: &[u8]) -> Cow<'_, [u8]> {
    let needs_rewriting = |oddity: &Oddity| {
        oddity.kind != Kind::UnusualDecimal
            || std::str::from_utf8(&json[oddity.range.clone()]).is_ok_and(decimal::is_beyond_floats)
    };
    rewrite(json, find_oddities(json).filter(needs_rewriting))
}

fn rewrite(json: &[u8], oddities: impl Iterator<Item = Oddity>) -> Cow<'_, [u8]> {
    let mut normal = Vec::new();
    let mut copied = 0;
    for Oddity { kind, range } in oddities {
        normal.extend_from_slice(&json[copied..range.start]);
        copied = range.end;
        match kind {
            Kind::NotFinite => normal.extend_from_slice(b"null"),
            Kind::LoneSurrogate => normal.extend_from_slice(br"\ufffd"),
            Kind::LongInteger | Kind::UnusualDecimal => {
                normal.push(b'"');
                normal.extend_from_slice(&json[range]);
                normal.push(b'"');
            }
        }
    }
    if copied == 0 {
        return Cow::Borrowed(json);
    }
    normal.extend_from_slice(&json[copied..]);
    Cow::Owned(normal)
}

/// Where a string of `json` ends in the first half of a surrogate pair, if one does.
pub(crate) fn end_of_first_half(json: &str) -> Option<usize> {
    let json = json.as_bytes();
    // Most texts have no escape at all.
    memchr::memchr(b'\\', json)?;
    let is_first_half = |range: &Range<usize>| code_unit(&json[range.start..]) < Some(0xDC00);
    lone_halves(json).find(|half| is_first_half(half) && json.get(half.end) == Some(&b'"')).map(|half| half.end)
}

/// If a string of `later` starts with the second half of a pair, moves that to `position` in `earlier`. Returns
/// what is left of `later`.
pub(crate) fn move_second_half(later: &str, earlier: &mut String, position: usize) -> String {
    let json = later.as_bytes();
    let is_second_half = |range: &Range<usize>| code_unit(&json[range.start..]) >= Some(0xDC00);
    let Some(half) = lone_halves(json).find(|half| is_second_half(half) && json[half.start - 1] == b'"') else {
        return later.to_owned();
    };
    earlier.insert_str(position, &later[half.clone()]);
    [&later[..half.start], &later[half.end..]].concat()
}

fn lone_halves(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    find_oddities(json).filter(|oddity| oddity.kind == Kind::LoneSurrogate).map(|oddity| oddity.range)
}

/// serde_json would replace an object that has this key with the key's value.
fn check_keys(json: &[u8]) -> Result<(), serde_json::Error> {
    const KEY: &str = r#""$serde_json::private::RawValue""#;
    let is_used = memchr::memchr(b'$', json).is_some() && memchr::memmem::find(json, KEY.as_bytes()).is_some();
    if is_used { Err(serde::de::Error::custom(format!("the key {KEY} is reserved"))) } else { Ok(()) }
}

fn may_be_rounded(value: &Value) -> bool {
    has_float(value, |float| float.abs() >= i64::MAX as f64)
}

/// Whether `value` holds a float that is `wanted`.
pub(crate) fn has_float(value: &Value, wanted: impl Fn(f64) -> bool + Copy) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(wanted),
        Value::Array(items) => items.iter().any(|item| has_float(item, wanted)),
        Value::Object(fields) => fields.values().any(|field| has_float(field, wanted)),
        _ => false,
    }
}

/// A piece of text that serde_json would refuse or round.
struct Oddity {
    kind: Kind,
    range: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NotFinite,
    LoneSurrogate,
    LongInteger,
    /// It is long or has an exponent, so a float may round it.
    UnusualDecimal,
}

/// Only tells strings from what lies between them. Whether the text is valid is left to the parser.
fn find_oddities(json: &[u8]) -> impl Iterator<Item = Oddity> {
    let mut position = 0;
    let mut is_in_string = false;
    std::iter::from_fn(move || {
        while let Some(&byte) = json.get(position) {
            let start = position;
            let (length, kind) = match byte {
                b'"' => {
                    is_in_string = !is_in_string;
                    (1, None)
                }
                b'\\' if is_in_string => read_escape(&json[start..]),
                _ if !is_in_string && is_in_word(byte) => read_word(&json[start..]),
                _ => (1, None),
            };
            position += length;
            if let Some(kind) = kind {
                return Some(Oddity { kind, range: start..position });
            }
        }
        None
    })
}

/// How many bytes to pass for the escape at the start of `text`, and what is odd about it.
fn read_escape(text: &[u8]) -> (usize, Option<Kind>) {
    match code_unit(text) {
        Some(0xD800..=0xDBFF) if matches!(code_unit(&text[6..]), Some(0xDC00..=0xDFFF)) => (12, None),
        Some(0xD800..=0xDFFF) => (6, Some(Kind::LoneSurrogate)),
        _ => (2, None),
    }
}

/// The value of the `\uXXXX` at the start of `text`.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(br"\u")?.get(..4)?;
    u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

/// The length of the number or literal at the start of `text`, and what is odd about it.
fn read_word(text: &[u8]) -> (usize, Option<Kind>) {
    let length = text.iter().take_while(|&&byte| is_in_word(byte)).count();
    let kind = match std::str::from_utf8(&text[..length]) {
        Ok("NaN" | "Infinity" | "-Infinity") => Some(Kind::NotFinite),
        Ok(word) if is_long_integer(word) => Some(Kind::LongInteger),
        Ok(word) if is_unusual_decimal(word) => Some(Kind::UnusualDecimal),
        _ => None,
    };
    (length, kind)
}

fn is_unusual_decimal(word: &str) -> bool {
    (word.len() > decimal::SAFE_DIGITS + 1 || word.contains(['e', 'E'])) && decimal::is_decimal(word)
}

fn is_long_integer(word: &str) -> bool {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let is_integer = !digits.is_empty() && !digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_integer && word.parse::<i64>().is_err() && word.parse::<u64>().is_err()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_integer_keeps_every_digit() {
        let text = "[18446744073709551615, 18446744073709551616, -9223372036854775808, -9223372036854775809, 1e30]";
        let expected = json!([u64::MAX, "18446744073709551616", i64::MIN, "-9223372036854775809", 1e30]);
        assert_eq!(parse_data(text).unwrap(), expected);
        let beyond_floats = "7".repeat(400);
        assert_eq!(parse_data(&beyond_floats).unwrap(), json!(beyond_floats));
        assert_eq!(parse_data("[0.12345678901234567890123, NaN]").unwrap(), json!(["0.12345678901234567890123", null]));
    }

    #[test]
    fn a_tools_decimal_is_text_only_if_it_is_no_float() {
        for long in ["1.123456789012345678", "-12345678901234567.89", "1.000000000000000001", "1e400", "1e-400"] {
            assert_eq!(parse_data(format!("[{long}, 1.10]")).unwrap(), json!([long, 1.1]));
        }
        let floats = "[0.30000000000000004, 0.10000000000000001, 0.10000000000000000555, 2.50000000000000000000, 0e0]";
        assert_eq!(parse_data(floats).unwrap(), json!([0.1 + 0.2, 0.1, 0.1, 2.5, 0.0]));
        assert!(parse_data("[01.123456789012345678]").is_err());
    }

    #[test]
    fn plain_text_is_a_number_only_if_it_is_written_like_one() {
        for text in
            ["3.10", "1234e56", "1e5", "007", "NaN", "-Infinity", "1.123456789012345678", "89014103211118510720"]
        {
            assert_eq!(parse_output_or_text(&format!("{text}\n")), text);
        }
        for text in ["42", "-3.1", "3.0", "0.00001", "1e-07", "1.5e+30", "1.0E10", "0.30000000000000004"] {
            assert_eq!(parse_output_or_text(&format!("{text}\n")).as_f64(), text.parse().ok());
        }
    }

    #[test]
    fn a_long_integer_is_refused_by_name_where_types_matter() {
        let error = parse_exact(r#"{"a": [{"card": 12345678901234567890123}]}"#).unwrap_err();
        assert!(error.to_string().contains("12345678901234567890123 does not fit"), "{error}");
        let sound = r#"["12345678901234567890123", 1e30, NaN]"#;
        assert_eq!(parse_exact(sound).unwrap(), json!(["12345678901234567890123", 1e30, null]));
        assert!(matches!(parse_exact("[12345678901234567890123"), Err(ExactError::Invalid(_))));
    }

    #[test]
    fn an_object_is_never_replaced_by_its_member() {
        let text = r#"{"$serde_json::private::RawValue": "[1]"}"#;
        assert!(parse_exact(text).unwrap_err().to_string().contains("is reserved"));
        assert_eq!(parse_output_or_text(text), text);
    }

    #[test]
    fn numbers_that_are_not_finite_are_null_and_text_is_left_alone() {
        let text = r#"{"NaN": [NaN,Infinity, -Infinity], "b": "\" NaN \\", "c": NaN}"#;
        assert_eq!(parse_data(text).unwrap(), json!({"NaN": [null, null, null], "b": "\" NaN \\", "c": null}));
    }

    #[test]
    fn half_a_surrogate_pair_is_the_replacement_character() {
        let text = r#"["\ud83d", "\uDE00x", "\ud83d\ud83d\ude00", "\\ud83d", "\ud83d\n"]"#;
        let expected = json!(["\u{fffd}", "\u{fffd}x", "\u{fffd}\u{1f600}", "\\ud83d", "\u{fffd}\n"]);
        assert_eq!(parse_data(text).unwrap(), expected);
    }

    #[test]
    fn broken_text_stays_broken_and_ordinary_text_is_not_copied() {
        for text in ["", "NaNa", "[NaN", "-", "012345678901234567890123", r#""\"#, r#""\ud83"#, r#""\ud83d"#] {
            assert!(parse_data(text).is_err(), "{text}");
        }
        assert!(matches!(normalize(br#"{"a": [1, -2.5e3, "\ud83d\ude00"]}"#), Cow::Borrowed(_)));
    }

    #[test]
    fn fuzz_json_of_other_programs() {
        let texts = [r#"{"a":[NaN,-Infinity,123456789012345678901234,1.5e3],"b":"NaN \" \ud83c \ud83c\udf27"}"#];
        crate::fuzz::fuzz(&texts, |bytes| {
            let read = parse_data(bytes);
            if let Ok(text) = std::str::from_utf8(bytes) {
                rounded_decimals(text).for_each(drop);
            }
            match serde_json::from_slice::<Value>(bytes) {
                Ok(plain) if !may_be_rounded(&plain) => {
                    assert!(read.is_ok());
                    assert_eq!(*normalize_keeping_decimals(bytes), *bytes);
                }
                Ok(_) => assert!(read.is_ok()),
                Err(_) => assert!(read.is_ok() || parse_exact(bytes).is_err()),
            }
        });
    }
}
