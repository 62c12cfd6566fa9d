//! Replaces known values in text, also where they are escaped for a URL, for HTML or as a string, or are UTF-16.

use std::cmp::Reverse;

use secrecy::{ExposeSecret, SecretString};

/// Fewer bytes of a value give nothing away, and would match innocent text.
const SHORTEST_PART: usize = 4;
/// The characters with which an escaped character starts.
const ESCAPES: [u8; 4] = *b"%\\+&";
const ENTITIES: [(char, &str); 6] =
    [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;"), ('\'', "&#x27;")];

#[derive(Clone, Debug, Default)]
pub(super) struct Redactor {
    /// The longest first, since one value may contain another.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    value: SecretString,
    label: String,
}

impl Redactor {
    /// Shows `label` in place of `value`, unless that has fewer than `shortest` bytes or has a label already.
    pub(super) fn add(&mut self, value: &str, label: &str, shortest: usize) {
        // A log may put a prefix before each line of a key.
        let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PART);
        for part in lines.chain([value]) {
            let is_known = self.entries.iter().any(|entry| entry.value.expose_secret() == part);
            if part.len() >= shortest.max(1) && !is_known {
                self.entries.push(Entry { value: part.into(), label: label.to_owned() });
            }
        }
        self.entries.sort_by_key(|entry| Reverse(entry.value.expose_secret().len()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// `text` with the labels put in, or `None` if it holds none of the values. A label is not searched again.
    pub(super) fn replace(&self, text: &str) -> Option<String> {
        let mut may_start = [false; 256];
        for first in self.entries.iter().filter_map(|entry| entry.value.expose_secret().bytes().next()).chain(ESCAPES) {
            may_start[usize::from(first)] = true;
        }
        let mut replaced = String::new();
        let mut copied = 0;
        for (start, byte) in text.bytes().enumerate() {
            if start >= copied
                && may_start[usize::from(byte)]
                && let Some((length, label)) = self.match_at_start(&text[start..])
            {
                replaced.extend([&text[copied..start], label]);
                copied = start + length;
            }
        }
        (copied > 0).then(|| replaced + &text[copied..])
    }

    fn match_at_start(&self, text: &str) -> Option<(usize, &str)> {
        self.entries.iter().find_map(|Entry { value, label }| {
            let value = value.expose_secret();
            // UTF-16 that is read as UTF-8 has a NUL between any two ASCII characters.
            let strip_next = |text, next| strip_character(strip_character(text, '\0').unwrap_or(text), next);
            let rest = text.strip_prefix(value).or_else(|| value.chars().try_fold(text, strip_next))?;
            Some((text.len() - rest.len(), label.as_str()))
        })
    }

    /// `piece` without the part of a value with which it starts or ends.
    pub(super) fn trim_cut_values<'a>(&self, piece: &'a str) -> &'a str {
        let mut start = 0;
        let mut end = piece.len();
        for entry in &self.entries {
            let value = entry.value.expose_secret();
            for (split, _) in value.char_indices() {
                let (head, tail) = value.split_at(split);
                if tail.len() >= SHORTEST_PART && piece.starts_with(tail) {
                    start = start.max(tail.len());
                }
                if head.len() >= SHORTEST_PART && piece.ends_with(head) {
                    end = end.min(piece.len() - head.len());
                }
            }
        }
        piece.get(start..end).unwrap_or_default()
    }
}

/// What follows `character` at the start of `text`. Encoders differ in which characters they escape, so each
/// character may have any spelling.
fn strip_character(text: &str, character: char) -> Option<&str> {
    let escaped = match text.as_bytes().first()? {
        b'%' => strip_percent_encoded(text, character),
        b'\\' => strip_backslash_escaped(text, character).or_else(|| strip_byte_escapes(text, character)),
        b'+' if character == ' ' => Some(&text[1..]),
        b'&' => ENTITIES.iter().filter(|entity| entity.0 == character).find_map(|entity| text.strip_prefix(entity.1)),
        _ => None,
    };
    escaped.or_else(|| text.strip_prefix(character))
}

/// A URL within a URL is encoded twice.
fn strip_percent_encoded(text: &str, character: char) -> Option<&str> {
    character.encode_utf8(&mut [0; 4]).bytes().try_fold(text, |text, byte| {
        ["%", "%25"].iter().find_map(|prefix| strip_hex(text.strip_prefix(prefix)?, byte.into(), 2))
    })
}

/// JSON within a JSON string has more backslashes.
fn strip_backslash_escaped(text: &str, character: char) -> Option<&str> {
    fn after_backslashes(text: &str) -> Option<&str> {
        [r"\\\", r"\\", r"\"].iter().find_map(|backslashes| text.strip_prefix(backslashes))
    }

    let short = match character {
        '\\' => return text.strip_prefix(r"\\"),
        '\n' => 'n',
        '\r' => 'r',
        '\t' => 't',
        other => other,
    };
    let has_short_form = short != character || matches!(character, '"' | '\'' | '/');
    after_backslashes(text)?.strip_prefix(short).filter(|_| has_short_form).or_else(|| {
        let strip_unit = |text, unit: &u16| strip_hex(after_backslashes(text)?.strip_prefix('u')?, *unit, 4);
        character.encode_utf16(&mut [0; 2]).iter().try_fold(text, strip_unit)
    })
}

/// As Python prints `bytes`.
fn strip_byte_escapes(text: &str, character: char) -> Option<&str> {
    let strip_byte = |text, byte: u8| strip_hex(str::strip_prefix(text, r"\x")?, byte.into(), 2);
    character.encode_utf8(&mut [0; 4]).bytes().try_fold(text, strip_byte)
}

fn strip_hex(text: &str, number: u16, digits: usize) -> Option<&str> {
    let (written, rest) = text.split_at_checked(digits)?;
    (u16::from_str_radix(written, 16) == Ok(number)).then_some(rest)
}
