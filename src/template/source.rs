//! Prepares a template's text for the engine, which sets no bound on the length of an expression and
//! looks for functions and fields in one namespace.

use std::sync::LazyLock;

use regex::Regex;

use super::TemplateError;
use super::environment::{FUNCTION_PREFIX, is_function};

// The engine parses and compiles by recursion. Together these three fit the stack of any thread.
const MAX_OPERATORS: usize = 500;
const MAX_ELIFS: usize = 200;
const MAX_NESTING: usize = 50;

const OPERATOR_WORDS: [&str; 6] = ["and", "or", "not", "if", "in", "is"];
const BLOCKS: [&str; 5] = ["if", "for", "with", "filter", "autoescape"];

/// A template or an expression that is within the limits.
#[derive(Default)]
pub(super) struct Source {
    /// The text to run. Its calls of functions have [`FUNCTION_PREFIX`], so no field hides one or is hidden.
    pub(super) runnable: String,
    /// The text to search for fields. It has no slices, whose subject the engine's search misses, and
    /// no names of methods, which that takes for fields.
    pub(super) searchable: String,
    /// The engine's search also leaves out a field named `self`.
    pub(super) reads_self: bool,
    open_blocks: usize,
    elifs: usize,
}

impl Source {
    pub(super) fn template(text: &str) -> Result<Self, TemplateError> {
        /// A comment, a raw block, or the start of a tag.
        static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?s-u)\{#(?u:.*?)#\}|\{%[-+]?\s*raw\s*[-+]?%\}(?u:.*?)\{%[-+]?\s*endraw\s*[-+]?%\}|\{[{%]";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let mut source = Self::default();
        let mut rest = text;
        while let Some(markup) = MARKUP.find(rest) {
            source.copy(&rest[..markup.end()]);
            rest = &rest[markup.end()..];
            let tokens = match markup.as_str() {
                "{{" => take_tokens(&mut rest, Some("}}")),
                "{%" => {
                    let tokens = take_tokens(&mut rest, Some("%}"));
                    source.count_statement(&tokens)?;
                    tokens
                }
                _ => continue,
            };
            source.add_tag(&tokens)?;
        }
        source.copy(rest);
        Ok(source)
    }

    pub(super) fn expression(mut text: &str) -> Result<Self, TemplateError> {
        let mut source = Self::default();
        source.add_tag(&take_tokens(&mut text, None))?;
        source.copy(text);
        Ok(source)
    }

    fn copy(&mut self, text: &str) {
        self.runnable.push_str(text);
        self.searchable.push_str(text);
    }

    fn count_statement(&mut self, tokens: &[Token<'_>]) -> Result<(), TemplateError> {
        let Some(keyword) = tokens.iter().map(|token| token.text).find(|&text| text != "-" && text != "+") else {
            return Ok(());
        };
        if keyword == "elif" {
            self.elifs += 1;
        } else if BLOCKS.contains(&keyword) {
            self.open_blocks += 1;
        } else if keyword.strip_prefix("end").is_some_and(|block| BLOCKS.contains(&block)) {
            self.open_blocks = self.open_blocks.saturating_sub(1);
        }
        if self.elifs > MAX_ELIFS {
            return Err(TemplateError(format!("it has too many `elif`s: the limit is {MAX_ELIFS}")));
        }
        Ok(())
    }

    fn add_tag(&mut self, tokens: &[Token<'_>]) -> Result<(), TemplateError> {
        if longest_chain(tokens) > MAX_OPERATORS {
            return Err(TemplateError(format!("an expression is too long: the limit is {MAX_OPERATORS} operators")));
        }
        let text_at = |position: Option<usize>| position.and_then(|at| tokens.get(at)).map_or("", |token| token.text);
        let mut brackets = Vec::new();
        for (position, &Token { space, text }) in tokens.iter().enumerate() {
            match text {
                "(" | "[" | "{" => brackets.push(text),
                ")" | "]" | "}" => brackets.truncate(brackets.len().saturating_sub(1)),
                _ => {}
            }
            if self.open_blocks + brackets.len() > MAX_NESTING {
                return Err(TemplateError(format!("it is nested too deeply: the limit is {MAX_NESTING} levels")));
            }
            let before = text_at(position.checked_sub(1));
            let after = text_at(Some(position + 1));
            let is_variable = !matches!(before, "." | "|" | "is" | "filter");
            self.copy(space);
            if is_variable && after == "(" && is_function(text) {
                self.copy(FUNCTION_PREFIX);
            }
            if is_variable && text == "self" {
                self.reads_self = true;
            }
            self.runnable.push_str(text);

            let is_method_dot = text == "." && text_at(Some(position + 2)) == "(";
            let is_method_name = before == "." && after == "(";
            if text == ":" && brackets.last() == Some(&"[") {
                self.add_slice_colon(before, after);
            } else if !is_method_dot && !is_method_name {
                self.searchable.push_str(text);
            }
        }
        Ok(())
    }

    /// Makes `text[a:]` into `text[a if 0 else 0]`, which joins any two expressions.
    fn add_slice_colon(&mut self, before: &str, after: &str) {
        if matches!(before, "[" | ":") {
            self.searchable.push('0');
        }
        self.searchable.push_str(" if 0 else ");
        if after == "]" {
            self.searchable.push('0');
        }
    }
}

/// A word, a quoted string or one other character, with the whitespace before it.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) space: &'a str,
    pub(super) text: &'a str,
}

impl Token<'_> {
    /// Comparisons do not count, since a chain of them is flat.
    fn is_operator(&self) -> bool {
        let is_symbol = self.text.starts_with(['+', '-', '*', '/', '%', '~', '|', '.', '(', '[']);
        is_symbol || OPERATOR_WORDS.contains(&self.text)
    }
}

/// The most operators that may apply to each other's results. The items of a list do not add up.
fn longest_chain(tokens: &[Token<'_>]) -> usize {
    let mut outer_levels = Vec::new();
    let mut level = Level::default();
    let mut longest = 0;
    for token in tokens {
        if token.is_operator() {
            level.operators += 1;
        }
        match token.text {
            "," => level = Level { earlier_items: level.longest_chain(), ..Level::default() },
            "(" | "[" | "{" => outer_levels.push(std::mem::take(&mut level)),
            ")" | "]" | "}" => {
                let inside = level.longest_chain();
                level = outer_levels.pop().unwrap_or_default();
                level.inner_levels = level.inner_levels.max(inside);
            }
            _ => {}
        }
        longest = longest.max(level.longest_chain());
    }
    longest
}

/// The lengths of chains within one pair of brackets.
#[derive(Default)]
struct Level {
    earlier_items: usize,
    /// Those of the item that is being read, outside any further brackets.
    operators: usize,
    inner_levels: usize,
}

impl Level {
    fn longest_chain(&self) -> usize {
        self.earlier_items.max(self.operators + self.inner_levels)
    }
}

/// Takes tokens off `rest`, up to an `end` that is outside brackets and strings.
pub(super) fn take_tokens<'a>(rest: &mut &'a str, end: Option<&str>) -> Vec<Token<'a>> {
    let mut tokens = Vec::new();
    let mut open_brackets = 0_usize;
    loop {
        let (space, code) = rest.split_at(rest.len() - rest.trim_start().len());
        if code.is_empty() || (open_brackets == 0 && end.is_some_and(|end| code.starts_with(end))) {
            return tokens;
        }
        let (text, remainder) = code.split_at(token_length(code));
        match text {
            "(" | "[" | "{" => open_brackets += 1,
            ")" | "]" | "}" => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
        tokens.push(Token { space, text });
        *rest = remainder;
    }
}

fn token_length(code: &str) -> usize {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut characters = code.char_indices();
    match characters.next() {
        Some((_, quote @ ('"' | '\''))) => {
            while let Some((position, character)) = characters.next() {
                if character == quote {
                    return position + 1;
                }
                if character == '\\' {
                    characters.next();
                }
            }
            code.len()
        }
        Some((_, first)) if is_in_word(first) => code.find(|character| !is_in_word(character)).unwrap_or(code.len()),
        Some((_, first)) => first.len_utf8(),
        None => 0,
    }
}
