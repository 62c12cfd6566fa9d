//! What it takes to compare an answer with the expected one. Each is a filter and a function, and takes null.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, Value};
use parking_lot::Mutex;
use regex::Regex;

use super::text::{invalid, text_of};

/// A job has a few patterns, unless it takes them from its rows.
const MAX_CACHED_PATTERNS: usize = 64;
/// Up to here a float holds every integer.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

pub(super) fn add_to(environment: &mut Environment<'static>) {
    environment.add_filter("regex_search", regex_search);
    environment.add_function("regex_search", regex_search);
    environment.add_filter("last_number", last_number);
    environment.add_function("last_number", last_number);
    environment.add_filter("normalize", normalize);
    environment.add_function("normalize", normalize);
}

/// The `group` of the first match, by number or name. By default, the first group that took part, or
/// else the whole match.
fn regex_search(
    state: &State,
    value: &Value,
    pattern: &str,
    group: Option<Value>,
    named: Kwargs,
) -> Result<Option<String>, Error> {
    let group = group.or(named.get("group")?);
    named.assert_all_used()?;
    let regex = compile(pattern)?;
    let group = group.map(|group| group_number(&regex, &group)).transpose()?;
    let text = text_of(state, value)?;
    if value.is_none() || value.is_undefined() {
        return Ok(None);
    }
    let Some(captures) = regex.captures(&text) else { return Ok(None) };
    let found = match group {
        Some(number) => captures.get(number),
        None => captures.iter().skip(1).flatten().next().or(captures.get(0)),
    };
    Ok(found.map(|found| found.as_str().to_owned()))
}

fn compile(pattern: &str) -> Result<Arc<Regex>, Error> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
    if let Some(regex) = CACHE.lock().get(pattern) {
        return Ok(Arc::clone(regex));
    }
    let regex = Regex::new(pattern).map_err(|error| invalid(format!("the pattern of `regex_search`: {error}")))?;
    let regex = Arc::new(regex);
    let mut cache = CACHE.lock();
    if cache.len() == MAX_CACHED_PATTERNS {
        cache.clear();
    }
    cache.insert(pattern.to_owned(), Arc::clone(&regex));
    Ok(regex)
}

fn group_number(regex: &Regex, group: &Value) -> Result<usize, Error> {
    let number = match group.as_str() {
        Some(name) => regex.capture_names().position(|known| known == Some(name)),
        None => group.as_usize().filter(|&number| number < regex.captures_len()),
    };
    number.ok_or_else(|| invalid(format!("the pattern of `regex_search` has no group `{group}`")))
}

/// The last number in a text, or null.
fn last_number(state: &State, value: &Value) -> Result<Value, Error> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[0-9]+(?:,[0-9]+)*(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?").expect("the pattern is valid")
    });
    // Models often write thousands as LaTeX does.
    let text = text_of(state, value)?.replace("{,}", ",");
    let Some(found) = NUMBER.find_iter(&text).last() else { return Ok(Value::from(())) };
    if let Some((_, last_of_list)) = found.as_str().rsplit_once(',')
        && !has_thousands(found.as_str())
    {
        return Ok(number(last_of_list));
    }
    let mut digits = found.as_str().replace(',', "");
    let mut before = &text[..found.start()];
    if let Some(before_point) = before.strip_suffix('.')
        && !digits.contains('.')
        && starts_a_number(before_point)
    {
        digits.insert_str(0, "0.");
        before = before_point;
    }
    let before_currency = before.trim_end_matches(['$', '€', '£', '¥', '\\']);
    if before_currency.strip_suffix(['-', '−']).is_some_and(starts_a_number) {
        digits.insert(0, '-');
    }
    Ok(number(&digits))
}

/// Whether a point or a minus after this text belongs to a number, unlike those of `v1.2.3` and `10-12`.
fn starts_a_number(before: &str) -> bool {
    !before.ends_with(|last: char| last.is_alphanumeric() || matches!(last, '.' | ')' | '%'))
}

/// Whether the commas group digits, as in `1,234` or India's `12,34,567`, and are not those of a list.
fn has_thousands(number: &str) -> bool {
    let whole = number.split(['.', 'e', 'E']).next().unwrap_or(number);
    let lengths: Vec<usize> = whole.split(',').map(str::len).collect();
    match lengths.as_slice() {
        [first, middle @ .., last] => *first <= 3 && *last == 3 && middle.iter().all(|length| matches!(length, 2 | 3)),
        _ => false,
    }
}

/// An integer if `digits` is whole. One that is too long for that keeps its digits, as text.
fn number(digits: &str) -> Value {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if !whole.contains(['e', 'E']) && fraction.bytes().all(|digit| digit == b'0') {
        return match whole.parse::<i128>() {
            Ok(integer) => integer.into(),
            Err(_) => whole.into(),
        };
    }
    match digits.parse::<f64>() {
        Ok(float) if float.fract() == 0.0 && float.abs() <= MAX_EXACT_FLOAT => (float as i64).into(),
        Ok(float) if float.is_finite() => float.into(),
        _ => Value::from(()),
    }
}

/// Lower case, without punctuation, and with single spaces. A number keeps its sign and its point, so
/// that `-3.5` does not equal `35`.
fn normalize(state: &State, value: &Value) -> Result<String, Error> {
    static PUNCTUATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{P}[:punct:]]").expect("the pattern is valid"));
    let text = text_of(state, value)?.to_lowercase();
    let is_digit = |character: char| character.is_ascii_digit();
    let mut kept = String::new();
    let mut copied = 0;
    for mark in PUNCTUATION.find_iter(&text) {
        let before = &text[..mark.start()];
        let is_part_of_number = text[mark.end()..].starts_with(is_digit)
            && match mark.as_str() {
                "." => before.ends_with(is_digit),
                "-" => starts_a_number(before),
                _ => false,
            };
        if !is_part_of_number {
            kept.push_str(&text[copied..mark.start()]);
            copied = mark.end();
        }
    }
    kept.push_str(&text[copied..]);
    Ok(kept.split_whitespace().collect::<Vec<_>>().join(" "))
}
