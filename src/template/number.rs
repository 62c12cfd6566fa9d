//! Numbers and booleans as people, spreadsheets and models spell them.

use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;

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
        pattern(r"^([-+−]?)(?:\p{Sc}\s?(-?))?([0-9.,](?:[0-9.,'’\p{Zs}]*[0-9.])?)([eE][-+]?[0-9]+)?(?:\s?\p{Sc})?$")
    });
    let text = text.trim();
    if let Ok(integer) = text.parse::<i64>() {
        return Some(integer.into());
    }
    let parts = NUMBER.captures(text)?;
    let part = |number| parts.get(number).map_or("", |part| part.as_str());
    let sign = if matches!(part(1), "-" | "−") { "-" } else { part(2) };
    // `1,234` is read with thousands, and so a comma is a decimal mark only where it can be nothing else.
    let digits = plain_digits(part(3), '.').or_else(|| plain_digits(part(3), ','))?;
    Some(from_digits(&format!("{sign}{digits}{}", part(4)))).filter(Value::is_number)
}

/// `number` without its marks between thousands, and with a point for its `decimal_mark`.
fn plain_digits(number: &str, decimal_mark: char) -> Option<String> {
    let (whole, fraction) = number.split_once(decimal_mark).unwrap_or((number, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let has_digit = !whole.is_empty() || !fraction.is_empty();
    (has_digit && is_digits(fraction) && (is_digits(whole) || has_thousands(whole)))
        .then(|| format!("0{}.{fraction}0", whole.replace(|mark: char| !mark.is_ascii_digit(), "")))
}

/// Whether the marks in a whole number group its digits, as in `1,234` or India's `12,34,567`.
pub(super) fn has_thousands(whole: &str) -> bool {
    let lengths: Vec<usize> = whole.split(|mark: char| !mark.is_ascii_digit()).map(str::len).collect();
    let is_grouped =
        |middle: &[usize]| middle.iter().all(|&length| length == 3 || (length == 2 && whole.contains(',')));
    !whole.starts_with('0') && matches!(lengths.as_slice(), [1..=3, middle @ .., 3] if is_grouped(middle))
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
    /// After a plain space only a group such as `000` is taken for thousands, since any other may be a number.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let thousands = r"[\x{a0}\x{2009}\x{202f}'’][0-9]{3}(?-u:\b)| 0[0-9]{2}(?-u:\b)";
        let power_of_unit = r"[a-zA-Z}]\^\{?[23](?-u:\b)";
        pattern(&format!(r"{power_of_unit}|([0-9]+(?:,[0-9]+|{thousands})*)((?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"))
    });
    let text = in_plain_characters(text);
    let Some((whole, rest)) = NUMBER.captures_iter(&text).filter_map(|parts| parts.get(1).zip(parts.get(2))).last()
    else {
        return Value::from(());
    };
    let is_mark = |character: char| !character.is_ascii_digit();
    if let Some((_, last_of_list)) = whole.as_str().rsplit_once(is_mark)
        && !has_thousands(whole.as_str())
    {
        return from_digits(&format!("{last_of_list}{}", rest.as_str()));
    }
    let mut digits = whole.as_str().replace(is_mark, "") + rest.as_str();
    let mut before = &text[..whole.start()];
    if let Some(before_point) = before.strip_suffix('.')
        && !digits.contains('.')
        && can_precede_number(before_point)
    {
        digits.insert_str(0, "0.");
        before = before_point;
    }
    static MINUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[-–](?:\\?\p{Sc} ?)?$"));
    if MINUS.find(before).is_some_and(|minus| can_precede_number(&before[..minus.start()])) {
        digits.insert(0, '-');
    }
    from_digits(&digits)
}

/// Replaces LaTeX's marks between thousands, and the digits and signs of other scripts.
pub(super) fn in_plain_characters(text: &str) -> String {
    static LATEX_COMMA: LazyLock<Regex> = LazyLock::new(|| pattern(r"([0-9])(?:(?:\{,\}|,)\\! ?|\{,\}|\\,)([0-9]{3})"));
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
    !ends_word && !matches!(last, '.' | ')' | '%' | '-' | '°')
}
