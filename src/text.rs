//! Small helpers for text that people and models read.

use std::borrow::Cow;
use std::error::Error;

/// Implements `Debug` with only these fields, since the others hold code or secrets.
macro_rules! debug_only {
    ($name:ident $(, $field:ident)*) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &self.$field))*.finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use debug_only;

/// Why a file's bytes are not text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("it is not valid {0}; save it as UTF-8")]
    Invalid(&'static str),
    #[error("it has NUL characters, as binary files and UTF-16 without a byte order mark do; save it as UTF-8")]
    Nul,
}

/// The text of a file that a user saved: UTF-8, or what its byte order mark says. Only that mark is removed.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, DecodeError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (_, encoding, true) => Err(DecodeError::Invalid(encoding.name())),
        (text, ..) if text.contains('\0') => Err(DecodeError::Nul),
        (text, ..) => Ok(text.into_owned()),
    }
}

/// A field's name without its case, spaces and punctuation, so that `Order No.` is `order_no`.
pub(crate) fn name_key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The first `chars` characters of `text`.
pub(crate) fn prefix(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// `text`, trimmed and cut to `chars` characters, with an ellipsis if it continued.
pub(crate) fn excerpt(text: &str, chars: usize) -> Cow<'_, str> {
    let text = text.trim();
    match prefix(text, chars) {
        start if start.len() < text.len() => format!("{start}...").into(),
        whole => whole.into(),
    }
}

/// An error and its causes on one line.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Names as a comma-separated list, or "none".
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_removes_only_the_byte_order_mark() {
        let text = " Grüße\r\n世界\r";
        let marked = format!("\u{feff}{text}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), text);
        }
    }

    #[test]
    fn bytes_that_are_not_text_are_refused() {
        assert_eq!(decode(b"Gr\xfc\xdfe"), Err(DecodeError::Invalid("UTF-8")));
        assert_eq!(decode(b"\xff\xfeH\0i"), Err(DecodeError::Invalid("UTF-16LE")));
        assert_eq!(decode(b"H\0i\0"), Err(DecodeError::Nul));
    }
}
