//! A piece of the source that is being written, with what its surroundings must know of it.

use minijinja::Value;
use minijinja::machinery::ast::Expr;

use crate::template::compare;

/// How tightly code binds, from the loosest. Brackets are written only where they are needed, since the parser
/// limits their depth.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    Choice,
    Or,
    And,
    Not,
    Sum,
    Join,
    Product,
    Power,
    Filter,
    Minus,
    Tight,
}

/// What an operator has to know of its operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Field,
    /// A judge's verdict, or a field of one.
    Verdict,
    /// A string, or a joining of strings.
    Text,
    /// A number, or the result of arithmetic.
    Number,
    /// What `last_number` or `regex_search` gave, perhaps through filters. If it is empty, nothing was found.
    Search,
    /// The same for a grade that is taken from a judge's verdict. If there is none, the answer may still be right.
    Grade,
    Other,
}

pub(super) struct Code {
    pub(super) text: String,
    binding: Binding,
    pub(super) origin: Origin,
}

impl Code {
    pub(super) fn new(text: String, binding: Binding) -> Self {
        Self { text, binding, origin: Origin::Other }
    }

    pub(super) fn from(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Code that is computed from this, and so is as empty as this if a search found nothing.
    pub(super) fn derive(&self, text: String, binding: Binding) -> Self {
        Self::new(text, binding).from(if matches!(self.origin, Origin::Search | Origin::Grade) {
            self.origin
        } else {
            Origin::Other
        })
    }

    /// The text for a place that needs at least this binding.
    pub(super) fn at(&self, binding: Binding) -> String {
        if self.binding >= binding { self.text.clone() } else { format!("({})", self.text) }
    }

    pub(super) fn through(self, filter: &str) -> Self {
        Self { text: format!("{}|{filter}", self.at(Binding::Filter)), binding: Binding::Filter, origin: self.origin }
    }

    pub(super) fn or_nothing_found(self) -> Self {
        match self.origin {
            Origin::Search => self.through(compare::FOUND),
            Origin::Grade => self.through(compare::GRADED),
            _ => self,
        }
    }
}

pub(super) fn text_literal(expression: &Expr<'_>) -> Option<String> {
    if let Expr::Const(constant) = expression { constant.value.as_str().map(str::to_owned) } else { None }
}

pub(super) fn literal(value: &Value) -> Code {
    match serde_json::to_string(value) {
        _ if value.is_none() => Code::new("none".to_owned(), Binding::Tight),
        Ok(json) if value.as_str().is_some() => Code::new(json, Binding::Tight).from(Origin::Text),
        // JSON has no infinity, which is what the engine makes of a number that is too large.
        Ok(json) if json == "null" => Code::new("1e999".to_owned(), Binding::Minus).from(Origin::Number),
        json => Code::new(json.unwrap_or_else(|_| value.to_string()), Binding::Minus).from(Origin::Number),
    }
}
