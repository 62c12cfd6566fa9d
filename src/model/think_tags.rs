//! Keeps reasoning out of the answer when a model writes it into its text, between `<think>` and `</think>`.

use serde::de::IgnoredAny;

use crate::transcript::{Part, Reply};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Parts of the names of models whose chat template puts the opening tag into the prompt.
const OPENED_BY_TEMPLATE: &[&str] =
    &["deepseek", "-r1", "qwq", "qwen3", "glm", "kimi", "minimax", "nemotron", "exaone", "think", "reason"];
/// Parts of the names of their variants that do not reason.
const PLAIN_VARIANTS: &[&str] = &["instruct", "coder", "-chat"];
/// Starts of the names of models that have no such template, whoever serves them.
const NEVER_OPENED: &[&str] = &["gpt-", "chatgpt", "o1", "o3", "o4", "claude", "gemini", "grok"];

/// Whether a reply may start in the middle of its reasoning, with no opening tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unopened {
    Never,
    Usual,
    /// A local server may give its model any name.
    Unknown,
}

impl Unopened {
    fn of(model_id: &str) -> Self {
        let id = model_id.to_lowercase();
        let has_any = |parts: &[&str]| parts.iter().any(|part| id.contains(part));
        if id.split(['/', '.']).any(|piece| NEVER_OPENED.iter().any(|start| piece.starts_with(start))) {
            Self::Never
        } else if has_any(OPENED_BY_TEMPLATE) && !has_any(PLAIN_VARIANTS) {
            Self::Usual
        } else {
            Self::Unknown
        }
    }
}

/// Leaves only the answer. Beside calls the reasoning stays, since the model wants to see it again.
pub(super) fn remove(reply: &mut Reply, model_id: &str) {
    if reply.calls().next().is_some() {
        return;
    }
    let has_separate_reasoning = reply.parts.iter().any(is_reasoning);
    let unopened = || if has_separate_reasoning { Unopened::Never } else { Unopened::of(model_id) };
    let first_text = reply.parts.iter_mut().find(|part| matches!(part, Part::Text { .. }));
    if let Some(Part::Text { text, .. }) = first_text
        && text.contains(CLOSE)
        && let Some(answer) = answer_in(text, unopened())
    {
        *text = answer.to_owned();
    }
}

/// Some servers send the field for reasoning empty when they have not looked for any.
fn is_reasoning(part: &Part) -> bool {
    matches!(part, Part::Opaque(echo) if echo.as_json() != r#"{"reasoning_content":""}"#)
}

/// What follows the reasoning, if there is any.
fn answer_in(text: &str, unopened: Unopened) -> Option<&str> {
    let (before, after) = text.split_once(CLOSE)?;
    let answer = without_gap(after);
    if before.trim_start().starts_with(OPEN) {
        return Some(answer);
    }
    if before.contains(OPEN) || answer.trim().is_empty() {
        return None;
    }
    let is_in_code_block = before.matches("```").count() % 2 == 1;
    let is_json = || serde_json::from_str::<IgnoredAny>(answer).is_ok();
    let line_breaks = after[..after.len() - answer.len()].matches('\n').count();
    let starts_answer = match unopened {
        Unopened::Never => false,
        Unopened::Usual => line_breaks > 0 || is_json(),
        // Templates put a blank line between the tag and the answer.
        Unopened::Unknown => {
            (line_breaks > 1 && !is_in_code_block) || (answer.trim_start().starts_with(['{', '[']) && is_json())
        }
    };
    starts_answer.then_some(answer)
}

/// The text after a closing tag, without the white space that sets it off. The first line keeps its indentation.
fn without_gap(after: &str) -> &str {
    let gap = &after[..after.len() - after.trim_start().len()];
    &after[gap.rfind('\n').map_or(gap.len(), |end| end + 1)..]
}

/// Holds back the reasoning at the start of streamed text. Without its opening tag it cannot be told in time.
#[derive(Default)]
pub(super) struct StreamFilter {
    place: Place,
    /// Text that may be the start of a tag, or reasoning whose closing tag has not come. The stream's size bounds it.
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
            self.skip_reasoning(text.len());
        }
        if self.place == Place::AfterReasoning && !self.held.trim_start().is_empty() {
            self.held = without_gap(&self.held).to_owned();
            self.place = Place::Answer;
        }
        if self.place == Place::Answer {
            on_text(&std::mem::take(&mut self.held));
        }
    }

    /// Looks for the closing tag, which may have begun before the last `new_bytes`.
    fn skip_reasoning(&mut self, new_bytes: usize) {
        let from = self.held.floor_char_boundary(self.held.len().saturating_sub(new_bytes + CLOSE.len()));
        if let Some(start) = self.held[from..].find(CLOSE) {
            self.place = Place::AfterReasoning;
            self.held.drain(..from + start + CLOSE.len());
        }
    }

    /// Passes on what turned out to be no reasoning. A reply that is no whole answer may have ended within some.
    pub(super) fn finish(self, is_answer: bool, on_text: &dyn Fn(&str)) {
        if !self.held.is_empty() && self.place != Place::AfterReasoning && (self.place == Place::Start || is_answer) {
            on_text(&self.held);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn answer_of(model_id: &str, text: &str) -> String {
        let mut reply = Reply::answer(text);
        remove(&mut reply, model_id);
        reply.text().into_owned()
    }

    #[test]
    fn reasoning_is_told_from_an_answer_that_mentions_a_tag() {
        for model in ["local", "Qwen/QwQ-32B"] {
            assert_eq!(answer_of(model, "<think>a</think> \n\n    return 1"), "    return 1");
            for text in
                ["<think>a {b}</think>{}", " <think>\n</think>\n\n{}", "So, yes.\n</think>\n\n{}", "yes</think>{}"]
            {
                assert_eq!(answer_of(model, text), "{}", "{model}: {text}");
            }
            for text in [
                r#"{"tag": "</think>"}"#,
                "End with </think> there.",
                "Use <think> and </think>\n",
                "<think>a",
                "It ends with\n</think>\n\n",
            ] {
                assert_eq!(answer_of(model, text), text, "{model}");
            }
        }
    }

    #[test]
    fn a_lone_closing_tag_ends_reasoning_only_where_the_model_may_write_it_so() {
        let (tight, spaced) = ("Add\n</think>\nat the end.", "Add\n</think>\n\nat the end.");
        assert_eq!(answer_of("glm-4.6", tight), "at the end.");
        assert_eq!(answer_of("local", spaced), "at the end.");
        for text in [tight, "Write:\n```\n</think>\n\n```", "Count of </think> 3"] {
            assert_eq!(answer_of("local", text), text);
        }
        for model in ["gpt-5", "us.anthropic.claude-sonnet-4-6", "google/gemini-2.5-flash-thinking"] {
            assert_eq!(answer_of(model, spaced), spaced, "{model}");
        }

        let mut reply = Reply::answer(spaced);
        let reasoning = serde_json::Map::from_iter([("reasoning".to_owned(), "Hm.".into())]);
        reply.parts.insert(0, Part::Opaque(crate::transcript::Echo::new(reasoning)));
        remove(&mut reply, "deepseek-r1");
        assert_eq!(reply.text(), spaced);
    }

    #[test]
    fn streamed_reasoning_is_held_back_however_it_is_split() {
        for (text, answer) in [
            ("\n<think>é < b</think>\n\nYes <b>", "Yes <b>"),
            (" <thin ice", " <thin ice"),
            ("<t", "<t"),
            ("<think> opens it.", "<think> opens it."),
        ] {
            for size in 1..=text.len() {
                let heard = RefCell::new(String::new());
                let on_text = |text: &str| heard.borrow_mut().push_str(text);
                let mut filter = StreamFilter::default();
                for piece in Vec::from_iter(text.chars()).chunks(size) {
                    filter.pass(&String::from_iter(piece), &on_text);
                }
                filter.finish(true, &on_text);
                assert_eq!(heard.into_inner(), answer, "in pieces of {size}");
            }
        }
    }
}
