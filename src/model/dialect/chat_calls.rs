//! Joins the pieces in which Chat Completions delivers calls.
//!
//! The format says that `index` tells the calls apart. Real servers leave it out, keep it at zero,
//! repeat the name, make up an id for each piece, or send a finished call once more.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{Field, echo_of};
use crate::transcript::ToolCall;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct CallPiece<'a> {
    index: Field<'a>,
    id: Field<'a>,
    function: Option<Function<'a>>,
    extra_content: Field<'a>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Function<'a> {
    name: Field<'a>,
    arguments: Field<'a>,
}

impl<'a> CallPiece<'a> {
    pub(super) fn legacy(function: Function<'a>) -> Self {
        Self { function: Some(function), ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct Calls(Vec<(Option<u64>, ToolCall)>);

impl Calls {
    /// In a plain reply each piece is a whole call.
    pub(super) fn take(&mut self, piece: &CallPiece<'_>, streamed: bool) {
        let function = piece.function.unwrap_or_default();
        let (index, id) = (piece.index.count(), piece.id.text_or_json());
        let (name, arguments) = (function.name.text().unwrap_or_default(), function.arguments.text_or_json());
        let echo = echo_of([("extra_content", piece.extra_content)]);

        let at_index = |(at, _): &(Option<u64>, ToolCall)| index.is_none() || *at == index;
        let has_id = |(_, call): &(Option<u64>, ToolCall)| !id.is_empty() && call.id == id;
        let known = streamed.then(|| {
            let exact = self
                .0
                .iter()
                .rposition(|known| has_id(known) && at_index(known))
                .or_else(|| self.0.iter().rposition(at_index));
            // A piece without a name can only continue a call, even at an index that is new.
            exact.or_else(|| self.0.iter().rposition(|known| name.is_empty() && (id.is_empty() || has_id(known))))
        });
        let Some(call) = known.flatten().map(|position| &mut self.0[position].1) else {
            return self.0.push((index, ToolCall { echo, ..ToolCall::new(id, name, arguments) }));
        };

        let has_arguments = || serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        let is_named_anew = !name.is_empty() && !call.name.is_empty();
        let has_other_id = !id.is_empty() && call.id != id;
        let starts_another =
            is_named_anew && (has_other_id || (call.id.is_empty() && call.name != name) || has_arguments());
        if starts_another {
            // With the same id, a call that was only sent again is recognised and dropped later.
            let id = if id.is_empty() { call.id.clone() } else { id.into_owned() };
            return self.0.push((index, ToolCall { echo, ..ToolCall::new(id, name, arguments) }));
        }
        if call.id.is_empty() {
            call.id = id.into_owned();
        }
        if call.name != name {
            call.name.push_str(&name);
        }
        if call.arguments == "{}" && arguments.starts_with('{') {
            call.arguments.clear();
        }
        if call.arguments != arguments || serde_json::from_str::<IgnoredAny>(&arguments).is_err() {
            call.arguments.push_str(&arguments);
        }
        call.echo = echo.or(call.echo.take());
    }

    /// Whether the last call has yet to get any arguments.
    pub(super) fn is_open(&self) -> bool {
        self.0.last().is_some_and(|(_, call)| call.arguments.is_empty())
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = ToolCall> {
        // A header that was only repeated after its call.
        self.0.dedup_by(|(at, echo), (index, call)| {
            echo.arguments.is_empty()
                && !echo.id.is_empty()
                && (&*at, &echo.id, &echo.name) == (index, &call.id, &call.name)
        });
        self.0.into_iter().map(|(_, call)| call).filter(|call| !(call.name.is_empty() && call.arguments.is_empty()))
    }
}
