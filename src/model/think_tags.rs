//! Keeps reasoning out of the answer when a model writes it into its text, between `<think>` and `</think>`.

use serde::de::IgnoredAny;

use crate::transcript::{Part, Reply};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Leaves only the answer. Beside calls the reasoning stays, since the model wants to see it again.
pub(super) fn remove(reply: &mut Reply) {
    if reply.calls().next().is_some() {
        return;
    }
    let first_text = reply.parts.iter_mut().find(|part| matches!(part, Part::Text { .. }));
    if let Some(Part::Text { text, .. }) = first_text
        && let Some(answer) = answer_in(text)
    {
        *text = answer.to_owned();
    }
}

/// What follows the reasoning, if there is any.
fn answer_in(text: &str) -> Option<&str> {
    let (before, after) = text.split_once(CLOSE)?;
    if before.trim_start().starts_with(OPEN) {
        return Some(after.trim_start());
    }
    // Some chat templates put the opening tag into the prompt. But an answer may also just mention the closing one.
    let starts_answer = after.starts_with(['\n', '\r']) || serde_json::from_str::<IgnoredAny>(after).is_ok();
    (starts_answer && !before.contains(OPEN)).then_some(after.trim_start())
}

/// Holds back the reasoning at the start of streamed text. Without its opening tag it cannot be told in time.
#[derive(Default)]
pub(super) struct StreamFilter {
    place: Place,
    /// Text that may be the start of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    Reasoning,
    AfterReasoning,
    Answer,
}

impl StreamFilter {
    pub(super) fn pass(&mut self, text: &str, on_text: &dyn Fn(&str)) {
        if self.place == Place::Answer {
            on_text(text);
            return;
        }
        self.held.push_str(text);
        if self.place == Place::Start {
            if self.held.trim_start().starts_with(OPEN) {
                self.place = Place::Reasoning;
            } else if !OPEN.starts_with(self.held.trim_start()) {
                self.place = Place::Answer;
            }
        }
        if self.place == Place::Reasoning {
            self.skip_reasoning();
        }
        if self.place == Place::AfterReasoning {
            self.held = self.held.trim_start().to_owned();
            if !self.held.is_empty() {
                self.place = Place::Answer;
            }
        }
        if self.place == Place::Answer {
            on_text(&std::mem::take(&mut self.held));
        }
    }

    fn skip_reasoning(&mut self) {
        let end = match self.held.find(CLOSE) {
            Some(start) => {
                self.place = Place::AfterReasoning;
                start + CLOSE.len()
            }
            None => match self.held.rfind('<') {
                Some(start) if CLOSE.starts_with(&self.held[start..]) => start,
                _ => self.held.len(),
            },
        };
        self.held.drain(..end);
    }

    /// Passes on what turned out to be no tag.
    pub(super) fn finish(self, on_text: &dyn Fn(&str)) {
        if self.place == Place::Start && !self.held.is_empty() {
            on_text(&self.held);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn reasoning_is_told_from_an_answer_that_mentions_a_tag() {
        for text in ["<think>a {b}</think>{}", " <think>\n</think>\n\n{}", "So, yes.\n</think>\n\n{}", "yes</think>{}"]
        {
            assert_eq!(answer_in(text), Some("{}"), "{text}");
        }
        for text in [r#"{"tag": "</think>"}"#, "End with </think> there.", "Use <think> and </think>\n", "<think>a"] {
            assert_eq!(answer_in(text), None, "{text}");
        }
    }

    #[test]
    fn streamed_reasoning_is_held_back_however_it_is_split() {
        for (text, answer) in
            [("\n<think>é < b</think>\n\nYes <b>", "Yes <b>"), (" <thin ice", " <thin ice"), ("<t", "<t")]
        {
            for size in 1..=text.len() {
                let heard = RefCell::new(String::new());
                let on_text = |text: &str| heard.borrow_mut().push_str(text);
                let mut filter = StreamFilter::default();
                for piece in Vec::from_iter(text.chars()).chunks(size) {
                    filter.pass(&String::from_iter(piece), &on_text);
                }
                filter.finish(&on_text);
                assert_eq!(heard.into_inner(), answer, "in pieces of {size}");
            }
        }
    }
}
