//! Numbers and booleans as people, spreadsheets and models spell them.

use std::borrow::Cow;
use std::sync::LazyLock;

use minijinja::Value;
use regex::{Match, Regex};

/// Up to here a float holds every integer.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub(super) fn as_boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 2]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    if is_among(["true", "yes"]) { Some(true) } else { is_among(["false", "no"]).then_some(false) }
}

/// The number that a whole text spells, as in `-4,750.5`, `1e3`, `$18` or `2,5`. An integer beyond 128 bits is none,
/// since it would lose digits.
pub(super) fn as_number(text: &str) -> Option<Value> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^([-+]?)(?:\p{Sc}\s?(-?))?([0-9.,](?:[0-9.,'’\p{Zs}]*[0-9.])?)([eE][-+]?[0-9]+)?(?:\s?\p{Sc})?$")
    });
    let text = text.trim();
    if let Ok(integer) = text.parse::<i64>() {
        return Some(integer.into());
    }
    let text = in_plain_characters(text);
    let parts = NUMBER.captures(&text)?;
    let part = |number| parts.get(number).map_or("", |part| part.as_str());
    let sign = if part(1) == "-" { "-" } else { part(2) };
    Some(from_digits(&format!("{sign}{}{}", digits_of(part(3))?, part(4)))).filter(Value::is_number)
}

/// What the marks in a number say of its file's convention.
pub(crate) enum Marks {
    Clear,
    DecimalComma,
    /// One mark, before three digits.
    Ambiguous,
}

impl Marks {
    /// `None` if the text is not a number.
    pub(crate) fn of(text: &str) -> Option<Self> {
        as_number(text)?;
        let number = text.trim_matches(is_mark);
        Some(
            if number.matches(['.', ',']).count() == 1 && number.matches(is_mark).count() == 1 && has_thousands(number)
            {
                Self::Ambiguous
            } else if number.contains(',') && plain_digits(number, '.').is_none() {
                Self::DecimalComma
            } else {
                Self::Clear
            },
        )
    }
}

/// `1,234` is read with thousands, and so a comma is a decimal mark only where it can be nothing else.
fn digits_of(number: &str) -> Option<String> {
    plain_digits(number, '.').or_else(|| plain_digits(number, ','))
}

/// `number` without its marks between thousands, and with a point for its `decimal_mark`.
fn plain_digits(number: &str, decimal_mark: char) -> Option<String> {
    let (whole, fraction) = number.split_once(decimal_mark).unwrap_or((number, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let has_digit = !whole.is_empty() || !fraction.is_empty();
    let is_valid = has_digit && is_digits(fraction) && (is_digits(whole) || has_thousands(whole));
    let whole = if whole.is_empty() { "0".to_owned() } else { whole.replace(is_mark, "") };
    is_valid.then(|| if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") })
}

fn is_mark(character: char) -> bool {
    !character.is_ascii_digit()
}

/// Whether the marks in a whole number group its digits, as in `1,234` or India's `12,34,567`.
pub(super) fn has_thousands(whole: &str) -> bool {
    let lengths: Vec<usize> = whole.split(is_mark).map(str::len).collect();
    let is_grouped =
        |middle: &[usize]| middle.iter().all(|&length| length == 3 || (length == 2 && whole.contains(',')));
    let has_one_mark = whole.matches(is_mark).min() == whole.matches(is_mark).max();
    has_one_mark
        && !whole.starts_with('0')
        && matches!(lengths.as_slice(), [1..=3, middle @ .., 3] if is_grouped(middle))
}

/// An integer if `digits` is whole. One that is too long for that keeps its digits, as text.
fn from_digits(digits: &str) -> Value {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if !whole.contains(['e', 'E']) && fraction.bytes().all(|digit| digit == b'0') {
        return whole.parse::<i128>().map_or_else(|_| whole.into(), Value::from);
    }
    match digits.parse::<f64>() {
        Ok(float) if float.fract() == 0.0 && float.abs() <= MAX_EXACT_FLOAT => (float as i64).into(),
        Ok(float) if float.is_finite() => float.into(),
        _ => Value::from(()),
    }
}

/// The last number in running text, or null.
pub(super) fn last_in(text: &str) -> Value {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let power_of_unit = r"[a-zA-Z}]\^\{?[23](?-u:\b)";
        let number = r"[0-9]+(?:[.,][0-9]+|[\p{Zs}'’][0-9]{3}(?-u:\b))*";
        pattern(&format!(r"{power_of_unit}|{number}(?:[eE][-+]?[0-9]+)?"))
    });
    let text = in_plain_characters(text);
    let is_number = |found: &Match<'_>| found.as_str().starts_with(|first: char| first.is_ascii_digit());
    let Some(found) = NUMBER.find_iter(&text).filter(is_number).last() else { return Value::from(()) };
    let (number, exponent) = found.as_str().split_at(found.as_str().find(['e', 'E']).unwrap_or(found.len()));
    let Some(mut digits) = digits_of(number).map(|digits| digits + exponent) else {
        // It is a list, a date or a version, of which the last part counts.
        let after_last = |marks: fn(char) -> bool| digits_of(number.rsplit_once(marks)?.1);
        let last =
            after_last(char::is_whitespace).or_else(|| after_last(|mark| mark == ',')).or_else(|| after_last(is_mark));
        return from_digits(&(last.unwrap_or_default() + exponent));
    };
    let mut before = &text[..found.start()];
    if let Some(before_point) = before.strip_suffix('.')
        && !digits.contains('.')
        && can_precede_number(before_point)
    {
        digits.insert_str(0, "0.");
        before = before_point;
    }
    static MINUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[-–](?:\\?\p{Sc} ?)?$"));
    let is_sign = |before: &str| can_precede_number(before) && !before.ends_with('-');
    if MINUS.find(before).is_some_and(|minus| is_sign(&before[..minus.start()])) {
        digits.insert(0, '-');
    }
    from_digits(&digits)
}

/// Replaces LaTeX's marks between thousands, and the digits and signs of other scripts.
pub(super) fn in_plain_characters(text: &str) -> Cow<'_, str> {
    static LATEX_COMMA: LazyLock<Regex> = LazyLock::new(|| pattern(r"([0-9])(?:(?:\{,\}|,)\\! ?|\{,\}|\\,)([0-9]{3})"));
    if text.is_ascii() && !text.contains(['\\', '{']) {
        return text.into();
    }
    let mut text = text.to_owned();
    // Neighbouring marks share a digit, so one pass finds every other one.
    for _ in 0..2 {
        text = LATEX_COMMA.replace_all(&text, "$1,$2").into_owned();
    }
    let plain = |character: char| match character {
        '−' | '－' => '-',
        '０'..='９' => char::from(b'0' + (u32::from(character) - u32::from('０')) as u8),
        other => other,
    };
    text.chars().map(plain).collect()
}

/// Whether a point or a minus after this text belongs to a number, unlike those of `v1.2.3` and `10-12`.
pub(super) fn can_precede_number(before: &str) -> bool {
    /// These scripts put no space between a word and a number.
    static UNSPACED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"));
    let Some(last) = before.chars().next_back() else { return true };
    let ends_word = last.is_alphanumeric() && !UNSPACED.is_match(last.encode_utf8(&mut [0; 4]));
    !ends_word && !matches!(last, '.' | ')' | '%' | '°')
}
