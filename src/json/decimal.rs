//! Whether a float keeps what the text of a number says.

/// A float keeps any number of this many significant digits.
pub(super) const SAFE_DIGITS: usize = 15;
/// Programs print a float with up to this many digits, and differ in the last one.
const PRINTED_DIGITS: usize = 17;
/// The exact value of a float has no more digits than this.
const EXACT_DIGITS: usize = 767;

/// Whether `word` is a JSON number with a fraction or an exponent.
pub(super) fn is_decimal(word: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = split_exponent(word.strip_prefix('-').unwrap_or(word));
    let (whole, fraction) = mantissa.split_once('.').map_or((mantissa, None), |(whole, rest)| (whole, Some(rest)));
    (fraction.is_some() || exponent.is_some())
        && is_digits(whole)
        && (whole == "0" || !whole.starts_with('0'))
        && fraction.is_none_or(is_digits)
        && exponent.is_none_or(|exponent| is_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent)))
}

/// Whether reading `decimal` as a float and writing it again gives another number.
pub(super) fn is_rounded(decimal: &str) -> bool {
    decimal.parse::<f64>().is_ok_and(|float| digits(&format!("{float:e}")) != digits(decimal))
}

/// Whether `decimal` cannot be a float that a program has printed, as `0.10000000000000001` is.
pub(super) fn is_beyond_floats(decimal: &str) -> bool {
    if decimal.len() <= PRINTED_DIGITS + 1 && !decimal.contains(['e', 'E']) {
        return false;
    }
    let Ok(float) = decimal.parse::<f64>() else { return false };
    let written = digits(decimal);
    match written.len() {
        0 => false,
        _ if float.is_infinite() || float == 0.0 => true,
        1..=PRINTED_DIGITS => false,
        length => length > EXACT_DIGITS || digits(&format!("{float:.*e}", length - 1)) != written,
    }
}

/// Whether programs write a float like this. They do not write the version `3.10` or the hash `1234e56`.
pub(super) fn is_spelled_as_float(decimal: &str) -> bool {
    let (mantissa, exponent) = split_exponent(decimal.strip_prefix('-').unwrap_or(decimal));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let is_scientific = |exponent: &str| whole.len() == 1 && (!fraction.is_empty() || exponent.starts_with(['+', '-']));
    (fraction == "0" || !fraction.ends_with('0')) && exponent.is_none_or(is_scientific)
}

fn split_exponent(number: &str) -> (&str, Option<&str>) {
    number.split_once(['e', 'E']).map_or((number, None), |(mantissa, exponent)| (mantissa, Some(exponent)))
}

/// The significant digits.
fn digits(number: &str) -> String {
    let digits: String = split_exponent(number).0.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}
