//! Has `==` and `!=` take a number and the text that spells it as equal.
//!
//! Every cell of a CSV is text, so a right answer of 18 would otherwise never equal its "18". The engine's
//! operators cannot be changed, so each comparison is rewritten as a call.

use minijinja::{Environment, Value};

use super::source::{Token, take_tokens};

const EQUAL: &str = "__equal";
const UNEQUAL: &str = "__unequal";

pub(super) fn add_to(environment: &mut Environment<'static>) {
    environment.add_function(EQUAL, is_equal);
    environment.add_function(UNEQUAL, |left: &Value, right: &Value| !is_equal(left, right));
}

fn is_equal(left: &Value, right: &Value) -> bool {
    left == right || spells(left, right) || spells(right, left)
}

fn spells(text: &Value, number: &Value) -> bool {
    let Some(text) = text.as_str().filter(|_| number.is_number()).map(str::trim) else { return false };
    match text.parse::<i128>() {
        Ok(integer) => Value::from(integer) == *number,
        Err(_) => text.parse::<f64>().is_ok_and(|float| Value::from(float) == *number),
    }
}

/// What is being read between two operators that bind less tightly than a comparison.
#[derive(Default)]
struct Term {
    /// Its position in the rewritten text.
    start: usize,
    comparisons: usize,
    /// Where its `==` or `!=` stands, and the function for that.
    equality: Option<(usize, &'static str)>,
}

impl Term {
    fn at_end_of(text: &str) -> Self {
        Self { start: text.len(), ..Self::default() }
    }

    /// A chain such as `a < b == c` is left as it is.
    fn finish(self, text: &mut String) {
        if let (1, Some((operator, function))) = (self.comparisons, self.equality) {
            text.replace_range(operator..operator + "==".len(), ",");
            text.insert_str(self.start, &format!(" {function}("));
            text.push(')');
        }
    }
}

pub(super) fn rewrite(mut source: &str) -> String {
    let tokens = take_tokens(&mut source, None);
    let mut text = String::new();
    let mut term = Term::default();
    let mut outer_terms = Vec::new();
    let mut before = "";
    for (position, &Token { space, text: token }) in tokens.iter().enumerate() {
        let is_before_equals = tokens.get(position + 1).is_some_and(|next| next.space.is_empty() && next.text == "=");
        let ends_operator = space.is_empty() && matches!(before, "=" | "!" | "<" | ">");
        let mut starts_term = false;
        match token {
            _ if before == "." => {}
            "=" if ends_operator => {}
            "=" | "!" if is_before_equals => {
                term.comparisons += 1;
                term.equality = Some((text.len() + space.len(), if token == "=" { EQUAL } else { UNEQUAL }));
            }
            "<" | ">" | "in" => term.comparisons += 1,
            "not" => starts_term = text.len() == term.start,
            "," | ":" | "=" | "and" | "or" | "if" | "else" => {
                std::mem::take(&mut term).finish(&mut text);
                starts_term = true;
            }
            "(" | "[" | "{" => {
                outer_terms.push(std::mem::take(&mut term));
                starts_term = true;
            }
            ")" | "]" | "}" => std::mem::replace(&mut term, outer_terms.pop().unwrap_or_default()).finish(&mut text),
            _ => {}
        }
        text.push_str(space);
        text.push_str(token);
        if starts_term {
            term = Term::at_end_of(&text);
        }
        before = token;
    }
    term.finish(&mut text);
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::template::Formula;

    #[test]
    fn a_number_equals_its_text_wherever_it_is_compared() {
        let data = json!({"n": 18, "note": "18", "half": " 0.50", "word": "a == b"});
        for (source, expected) in [
            ("n == note", true),
            ("note != n", false),
            ("not n == note", false),
            ("n - 17.5 == half and not (note == 19 or missing == n)", true),
            ("(n == note) + (n==19) == 1", true),
            ("{'a': n == note}.a if word == 'a == b' else 0", true),
            ("[n == note, n is not none == true] | min", true),
            ("missing | default(note) == n and n >= 18 and n not in [1]", true),
            ("17 < n == 18", true),
            ("note == '18.0'", false),
            ("true == '1'", false),
        ] {
            assert_eq!(Formula::comparing_loosely(source).unwrap().holds(&data).unwrap(), expected, "{source}");
        }
        assert!(!Formula::new("n == note").unwrap().holds(&data).unwrap());
    }

    #[test]
    fn a_broken_comparison_is_refused() {
        for source in ["n ==", "== n", "n == (", "n === 1", "n == 1)"] {
            assert!(Formula::comparing_loosely(source).is_err(), "{source}");
        }
    }
}
