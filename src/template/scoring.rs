//! What it takes to compare an answer with the expected one. Each is a filter and a function, and takes null.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, Value};
use parking_lot::Mutex;
use regex::Regex;

use super::compare::{is_nan, plain_time};
use super::number::{self, can_precede_number, has_thousands, in_plain_characters, pattern};
use super::text::{invalid, text_of};

/// A job has a few patterns, unless it takes them from its rows.
const MAX_CACHED_PATTERNS: usize = 64;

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
    let regex = compile(pattern).map_err(invalid)?;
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

pub(super) fn compile(pattern: &str) -> Result<Arc<Regex>, String> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
    if let Some(regex) = CACHE.lock().get(pattern) {
        return Ok(Arc::clone(regex));
    }
    // A string in Jinja or TOML has made `\1` a control character.
    if pattern.contains(|character| ('\x01'..='\x07').contains(&character)) {
        return Err("the pattern of `regex_search` has a back-reference, which is not supported".to_owned());
    }
    let regex = Regex::new(&as_meant(pattern));
    let regex = regex.map_err(|error| format!("the pattern of `regex_search`: {error}"))?;
    let regex = Arc::new(regex);
    let mut cache = CACHE.lock();
    if cache.len() == MAX_CACHED_PATTERNS {
        cache.clear();
    }
    cache.insert(pattern.to_owned(), Arc::clone(&regex));
    Ok(regex)
}

/// Undoes what the escapes of a string have done to a pattern. They make `\b` a backspace, and leave LaTeX's `\\boxed`
/// with one backslash, which would be a word boundary.
fn as_meant(source: &str) -> String {
    static COMMAND: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\\\\|\\(boxed|fbox|[dt]?frac|text(?:bf|it|rm)?|math(?:bf|rm))(?-u:\b)"));
    let escaped = source.replace('\x08', r"\b").replace('\x0c', r"\f").replace("\text", r"\text");
    COMMAND.replace_all(&escaped, r"\\$1").into_owned()
}

fn group_number(regex: &Regex, group: &Value) -> Result<usize, Error> {
    let number = match group.as_str() {
        Some(name) => regex.capture_names().position(|known| known == Some(name)),
        None => group.as_usize().filter(|&number| number < regex.captures_len()),
    };
    number.ok_or_else(|| invalid(format!("the pattern of `regex_search` has no group `{group}`")))
}

fn last_number(state: &State, value: &Value) -> Result<Value, Error> {
    Ok(if is_nan(value) { Value::from(()) } else { number::last_in(&text_of(state, value)?) })
}

/// Lower case, without punctuation, and with single spaces. The marks that tell two answers apart stay.
fn normalize(state: &State, value: &Value) -> Result<String, Error> {
    /// A number with thousands, or else a run of punctuation.
    static MARKS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]+(?:,[0-9]+)+|[\p{P}[:punct:]]+"));
    let text = in_plain_characters(&plain_time(&text_of(state, value)?)).to_lowercase();
    let (mut kept, mut copied) = (String::new(), 0);
    for found in MARKS.find_iter(&text) {
        kept.push_str(&text[copied..found.start()]);
        copied = found.end();
        kept += &match found.as_str() {
            digits if has_thousands(digits) && digits.starts_with(is_digit) => digits.replace(',', ""),
            digits if digits.starts_with(is_digit) => digits.to_owned(),
            marks => meaningful_marks(&text[..found.start()], marks, &text[copied..]),
        };
    }
    kept.push_str(&text[copied..]);
    // A label may be nothing but punctuation.
    Ok(if kept.trim().is_empty() { text } else { kept }.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

/// What stays of a run of punctuation: that of `1/4`, `x+1`, `<5`, `-$3`, `.8`, `B-` and `C#`.
fn meaningful_marks(before: &str, marks: &str, after: &str) -> String {
    static STARTS_TERM: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\p{Sc}?\w"));
    static LEAD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(-?)\\?\$?(-?)(\.?)$"));
    if before.ends_with(is_digit) && after.starts_with(is_digit) {
        return marks.to_owned();
    }
    let mut kept: String = marks.matches(['+', '<', '>', '=', '^']).collect();
    if marks.contains(['-', '.'])
        && STARTS_TERM.is_match(after)
        && let Some(lead) = LEAD.captures(marks)
    {
        let start = lead.get_match().start();
        if can_precede_number(if start == 0 { before } else { &marks[..start] }) {
            let point = if &lead[3] == "." && after.starts_with(is_digit) { "0." } else { "" };
            kept.extend([&lead[1], &lead[2], point]);
        }
    } else if before.ends_with(char::is_alphabetic) && marks.starts_with(['#', '-']) {
        kept.insert_str(0, &marks[..1]);
    }
    kept
}
