//! Where every reader sends its rows and its warnings.

use std::fmt;
use std::ops::ControlFlow;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use super::{Ids, Row, Visitor};

pub(super) struct Sink<'a> {
    pub(super) ids: Ids<'a>,
    /// The file's encoding, if that has no U+FFFD. Such a character then stands for bytes that could not be decoded.
    legacy_encoding: Option<&'static Encoding>,
    visit: &'a mut Visitor<'a>,
    warn: &'a mut dyn FnMut(&str),
    /// There are only a few kinds, so this stays small however long the file is.
    tallies: Vec<Tally>,
}

/// A warning that may apply to many rows.
struct Tally {
    what: &'static str,
    first: String,
    count: u64,
}

impl<'a> Sink<'a> {
    pub(super) fn new(
        ids: Ids<'a>,
        encoding: Option<&'static Encoding>,
        visit: &'a mut Visitor<'a>,
        warn: &'a mut dyn FnMut(&str),
    ) -> Self {
        let legacy_encoding = encoding.filter(|encoding| encoding.output_encoding() != UTF_8);
        Self { ids, legacy_encoding, visit, warn, tallies: Vec::new() }
    }

    pub(super) fn row(&mut self, line: u64, mut fields: Result<Value, String>) -> ControlFlow<()> {
        if let Some(encoding) = self.legacy_encoding
            && fields.as_ref().is_ok_and(|fields| fields.to_string().contains(char::REPLACEMENT_CHARACTER))
        {
            fields = Err(format!("it is not valid {}; give --encoding the file's own encoding", encoding.name()));
        }
        let mut id = Ok(None);
        if let Ok(fields) = &fields {
            id = self.ids.of(fields);
            if id == Ok(None) && fields.get(self.ids.field()).is_some() {
                self.tally("a row whose id is empty is named by its position", format_args!("line {line}"));
            }
        }
        (self.visit)(Row { line, fields, id })
    }

    /// Reports a row after which nothing more can be read.
    pub(super) fn last_row(&mut self, line: u64, problem: impl Into<String>) {
        let _ = self.row(line, Err(problem.into()));
    }

    pub(super) fn warn(&mut self, warning: &str) {
        (self.warn)(warning);
    }

    /// Warns once, at the end, with the first place and the number of others.
    pub(super) fn tally(&mut self, what: &'static str, place: impl fmt::Display) {
        match self.tallies.iter_mut().find(|tally| tally.what == what) {
            Some(tally) => tally.count += 1,
            None => self.tallies.push(Tally { what, first: place.to_string(), count: 1 }),
        }
    }

    pub(super) fn finish(self) {
        for Tally { what, first, count } in self.tallies {
            let warning = match count - 1 {
                0 => format!("{what} ({first})"),
                others => format!("{what} ({first} and {others} more)"),
            };
            (self.warn)(&warning);
        }
    }
}
