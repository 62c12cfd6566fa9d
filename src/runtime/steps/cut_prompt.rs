//! Tells from a reply's count of input tokens that the server dropped a part of the prompt, and answered the rest.
//!
//! Ollama does that without an error. It drops the oldest messages, and if the last is still too long, cuts that to
//! its window or to half of it. The evidence is a count that is too low for the words that were sent. Bytes would be
//! no evidence, since one token can stand for a long run of spaces or dashes.

use crate::model::Model;
use crate::transcript::Message;
use crate::usage::Usage;

/// Half of the smallest usual window, less a little. Some servers leave cached tokens out of their count, so a lower
/// count shows nothing by itself.
const LEAST_TELLING_COUNT: u64 = 1000;
/// A prompt that is cut to a size is this close to it.
const CUT_TOLERANCE: u64 = 4;
/// The letters in a token, on average over a text: at most, and for all but the plainest English.
const MOST_LETTERS: u64 = 12;
const MANY_LETTERS: u64 = 6;

/// What a request held.
pub(super) struct Prompt<'a> {
    pub(super) system: &'a str,
    pub(super) messages: &'a [Message],
    /// The least that remains of the last request's count, if this one only adds a reply and its calls' results to that.
    pub(super) counted_before: Option<u64>,
}

impl Prompt<'_> {
    pub(super) fn was_cut(&self, usage: Usage, model: &Model) -> bool {
        let counted = usage.input_tokens;
        let tokens = |letters| {
            count_tokens(self.system, letters)
                + self.messages.iter().map(|message| count_tokens_of(message, letters)).sum::<u64>()
        };
        // Few prompts have exactly a window's size by chance, so a weaker estimate is enough evidence there.
        if is_size_of_window(counted, model.context_window) && counted < tokens(MANY_LETTERS) {
            return true;
        }
        let includes_cache = (1..counted).contains(&usage.cache_read_tokens);
        if !model.is_on_ollama() || (counted < LEAST_TELLING_COUNT && !includes_cache) {
            return false;
        }
        // With no round number to confirm it, the count must be short by a wide margin.
        let added = self.messages.last().map_or(0, |message| count_tokens_of(message, MOST_LETTERS));
        counted < tokens(MOST_LETTERS) / 2 || self.counted_before.is_some_and(|before| counted < before + added / 2)
    }
}

/// Whether `count` is a usual window or the declared one, or half of either.
fn is_size_of_window(count: u64, declared: Option<u64>) -> bool {
    let usual = (11..=20).map(|power| 1 << power);
    let mut sizes = usual.chain(declared).chain(declared.map(|window| window / 2));
    sizes.any(|size| count.abs_diff(size) <= CUT_TOLERANCE)
}

/// A model's own words are left out, since chat templates drop some of them. Attachments only add tokens.
fn count_tokens_of(message: &Message, letters: u64) -> u64 {
    match message {
        Message::User(text) => count_tokens(text, letters),
        Message::Results(results) => results.iter().map(|result| count_tokens(result.as_str(), letters)).sum(),
        Message::Assistant { .. } => 0,
    }
}

/// A low estimate for any tokenizer: a token for each word, and more for a long one. Punctuation, spaces and a
/// repeated character count for nothing.
fn count_tokens(text: &str, letters_in_token: u64) -> u64 {
    // A token holds at most three digits, or two or three characters of Chinese or Japanese.
    let weight = |character: char| match character {
        '0'..='9' | '\u{3040}'..='\u{9fff}' => letters_in_token / 3,
        _ => 1,
    };
    let mut tokens = 0;
    for word in text.split(|c: char| c.is_whitespace() || c.is_ascii_punctuation()) {
        let mut last = None;
        let letters = word.chars().filter(|&c| c.is_alphanumeric() && last.replace(c) != Some(c));
        let total: u64 = letters.map(weight).sum();
        tokens += (total / letters_in_token).max(u64::from(total > 0));
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, Provider};
    use crate::transcript::ToolResult;

    fn model_of(provider: &str) -> Model {
        Provider::new(provider, Api::OpenAiChat, "http://127.0.0.1:9/v1").unwrap().model("small")
    }

    fn counted(input_tokens: u64) -> Usage {
        Usage { input_tokens, ..Usage::default() }
    }

    fn was_cut(provider: &str, text: &str, usage: Usage) -> bool {
        let prompt = Prompt { system: "", messages: &[Message::User(text.into())], counted_before: None };
        prompt.was_cut(usage, &model_of(provider))
    }

    #[test]
    fn a_count_of_one_window_for_more_words_than_that_is_a_cut_on_any_server() {
        for text in [
            "the ferry left at noon ".repeat(1000),
            "渡轮中午出发了".repeat(2000),
            "достопримечательности ".repeat(1500),
        ] {
            for count in [4096, 4095, 2050] {
                assert!(was_cut("ollama", &text, counted(count)) && was_cut("local", &text, counted(count)));
            }
        }
    }

    #[test]
    fn another_low_count_is_a_cut_only_on_ollama_and_only_if_no_cache_explains_it() {
        let text = "the ferry left at noon ".repeat(1000);
        assert!(was_cut("ollama", &text, counted(1500)));
        assert!(!was_cut("local", &text, counted(1500)));
        assert!(!was_cut("ollama", &text, counted(30)));
        assert!(was_cut("ollama", &text, Usage { cache_read_tokens: 20, ..counted(30) }));
        assert!(!was_cut("ollama", &text, Usage { cache_read_tokens: 5000, ..counted(5020) }));
    }

    #[test]
    fn text_with_many_bytes_to_a_token_is_not_taken_for_cut() {
        for filler in [" ", "-", "x", "0", "─", "\n\t"] {
            let text = format!("total {} ", filler.repeat(80)).repeat(1000);
            assert!(!was_cut("ollama", &text, counted(4096)), "{filler:?}");
        }
    }

    #[test]
    fn a_count_that_does_not_grow_with_the_conversation_is_a_cut() {
        let result = ToolResult::success(&"the ferry left at noon ".repeat(300).into());
        let prompt = Prompt { system: "", messages: &[Message::Results(vec![result])], counted_before: Some(2700) };
        assert!(prompt.was_cut(counted(1900), &model_of("ollama")));
        assert!(!prompt.was_cut(counted(4300), &model_of("ollama")));
    }
}
