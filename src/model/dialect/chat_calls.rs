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

/// The calls of one reply, as far as they have arrived.
#[derive(Default)]
pub(super) struct Calls(Vec<IndexedCall>);

struct IndexedCall {
    index: Option<u64>,
    call: ToolCall,
}

impl Calls {
    /// Adds a piece to the call that it continues, or starts a call with it. Unless `streamed`, each piece is a
    /// whole call.
    pub(super) fn add(&mut self, piece: &CallPiece<'_>, streamed: bool) {
        let function = piece.function.unwrap_or_default();
        let index = piece.index.count();
        let id = piece.id.text_or_json();
        let name = function.name.text().unwrap_or_default();
        let arguments = function.arguments.text_or_json();
        let echo = echo_of([("extra_content", piece.extra_content)]);

        let position = if streamed { self.position_of(index, &id, &name) } else { None };
        let Some(position) = position else {
            self.0.push(IndexedCall { index, call: ToolCall { echo, ..ToolCall::new(id, name, arguments) } });
            return;
        };
        let call = &mut self.0[position].call;
        if starts_another_call(call, &id, &name) {
            // With the same id, a call that was only sent again is recognised and dropped later.
            let id = if id.is_empty() { call.id.clone() } else { id.into_owned() };
            self.0.push(IndexedCall { index, call: ToolCall { echo, ..ToolCall::new(id, name, arguments) } });
            return;
        }
        if call.id.is_empty() {
            call.id = id.into_owned();
        }
        if call.name != name {
            call.name.push_str(&name);
        }
        let is_placeholder = call.arguments == "{}" && arguments.starts_with('{');
        if is_placeholder {
            call.arguments.clear();
        }
        let is_sent_again = call.arguments == arguments && is_json(&arguments);
        if !is_sent_again {
            call.arguments.push_str(&arguments);
        }
        if echo.is_some() {
            call.echo = echo;
        }
    }

    /// The latest call that a piece with these fields may continue.
    fn position_of(&self, index: Option<u64>, id: &str, name: &str) -> Option<usize> {
        let has_index = |known: &IndexedCall| index.is_none() || known.index == index;
        let has_id = |known: &IndexedCall| !id.is_empty() && known.call.id == id;
        if let Some(position) = self.0.iter().rposition(|known| has_id(known) && has_index(known)) {
            return Some(position);
        }
        if let Some(position) = self.0.iter().rposition(has_index) {
            return Some(position);
        }
        // A piece without a name can only continue a call, even at an index that is new.
        if name.is_empty() {
            return self.0.iter().rposition(|known| id.is_empty() || has_id(known));
        }
        None
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the last call has yet to get any arguments.
    pub(super) fn awaits_arguments(&self) -> bool {
        self.0.last().is_some_and(|last| last.call.arguments.is_empty())
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = ToolCall> {
        // Some servers repeat a call's id and name after its arguments.
        self.0.dedup_by(|later, earlier| {
            later.call.arguments.is_empty()
                && !later.call.id.is_empty()
                && later.index == earlier.index
                && later.call.id == earlier.call.id
                && later.call.name == earlier.call.name
        });
        self.0.into_iter().map(|known| known.call).filter(|call| !(call.name.is_empty() && call.arguments.is_empty()))
    }
}

/// Whether a piece with this id and name is a new call, though its index says that it continues `call`.
fn starts_another_call(call: &ToolCall, id: &str, name: &str) -> bool {
    if name.is_empty() || call.name.is_empty() {
        return false;
    }
    let has_other_id = !id.is_empty() && call.id != id;
    let has_other_name = call.id.is_empty() && call.name != name;
    has_other_id || has_other_name || is_json(&call.arguments)
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
