//! Takes secrets out of text that a program or a server wrote.

use std::cmp::Reverse;

use secrecy::{ExposeSecret, SecretString};

/// Fewer bytes of a secret give nothing away, and would match innocent text.
const SHORTEST_PART: usize = 4;

#[derive(Clone, Debug, Default)]
pub(super) struct Redactor {
    /// The longest first, since one secret may contain another.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    secret: SecretString,
    label: String,
}

impl Redactor {
    /// Shows `label` in place of `secret`, also where that is escaped for a URL or as a string.
    /// Spellings of fewer than `shortest` bytes are left alone.
    pub(super) fn add(&mut self, secret: &str, label: &str, shortest: usize) {
        let quoted = serde_json::Value::from(secret).to_string();
        let in_url = super::http::escape_in_url(secret);
        let mut spellings = vec![secret, &quoted[1..quoted.len() - 1], &in_url];
        // A log may put a prefix before each line of a key.
        spellings.extend(secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PART));
        spellings.sort_unstable();
        spellings.dedup();
        for spelling in spellings {
            if !spelling.is_empty() && spelling.len() >= shortest {
                self.entries.push(Entry { secret: spelling.into(), label: label.to_owned() });
            }
        }
        self.entries.sort_by_key(|entry| Reverse(entry.secret.expose_secret().len()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn hide(&self, mut text: String) -> String {
        for Entry { secret, label } in &self.entries {
            if text.contains(secret.expose_secret()) {
                text = text.replace(secret.expose_secret(), label);
            }
        }
        text
    }

    /// The same for a piece of a stream, which may start or end in the middle of a secret.
    pub(super) fn hide_in_piece(&self, piece: &[u8]) -> String {
        let text = self.hide(String::from_utf8_lossy(piece).into_owned());
        // The cut may have split a character.
        let text = text.trim_matches(char::REPLACEMENT_CHARACTER);
        let mut start = 0;
        let mut end = text.len();
        for entry in &self.entries {
            let secret = entry.secret.expose_secret();
            for (split, _) in secret.char_indices() {
                let (head, tail) = secret.split_at(split);
                if tail.len() >= SHORTEST_PART && text.starts_with(tail) {
                    start = start.max(tail.len());
                }
                if head.len() >= SHORTEST_PART && text.ends_with(head) {
                    end = end.min(text.len() - head.len());
                }
            }
        }
        text.get(start..end).unwrap_or_default().trim().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_when_escaped_split_into_lines_or_cut() {
        let mut redactor = Redactor::default();
        redactor.add("plum-4711", "A", 5);
        redactor.add("plum-4711-longer", "B", 5);
        redactor.add("first/line\nsecond line", "C", 5);
        redactor.add("on", "D", 5);
        let text = r"plum-4711-longer on first/line\nsecond line, first%2Fline%0Asecond%20line, > second line";
        assert_eq!(redactor.hide(text.to_owned()), "B on C, C, > C");
        assert_eq!(redactor.hide_in_piece(b"m-4711 and plum-4711 and plum-47"), "and A and");
    }
}
