//! What a script has the provider do.
//!
//! A reply is well formed in whichever dialect is asked for. A faulty one is made by tampering with
//! its frames: the events of a stream, or the single body of a plain reply.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::gate::{Gate, Hold};

#[derive(Clone, Default)]
pub struct Reply {
    pub(super) text: String,
    pub(super) calls: Vec<Call>,
    pub(super) reasoned: bool,
    pub(super) stop: Option<Stop>,
    pub(super) usage: Option<Usage>,
    pub(super) output_tokens: Option<u64>,
    pub(super) error: Option<ApiError>,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) hold: Hold,
    pub(super) tampering: Vec<Tampering>,
    pub(super) delivery: Delivery,
}

type Tampering = Arc<dyn Fn(&mut Vec<Value>) + Send + Sync>;

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    End,
    Calls,
    Length,
    Refusal,
    /// This word, as the dialect's stop reason.
    Other(&'static str),
}

/// `input` includes the cached tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Delivery {
    #[default]
    Whole,
    Unstreamed,
    Trickle,
    Reset,
    Stall(&'static str),
    AfterComments(usize),
}

impl Reply {
    pub fn say(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The arguments go out as they print, so a string can hold broken JSON.
    pub fn call(name: &str, arguments: impl ToString) -> Self {
        Self::default().and_call(name, arguments)
    }

    /// An error body, which is free of charge.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self { error: Some(ApiError { status, code: code.into(), message: message.into() }), ..Self::default() }
    }

    pub fn and_call(mut self, name: &str, arguments: impl ToString) -> Self {
        self.calls.push(Call { id: String::new(), name: name.into(), arguments: arguments.to_string() });
        self
    }

    /// Adds signed reasoning, which the provider then insists on getting back.
    pub fn reasoned(self) -> Self {
        Self { reasoned: true, ..self }
    }

    pub fn stop(self, stop: Stop) -> Self {
        Self { stop: Some(stop), ..self }
    }

    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Counts as this long. Beyond the request's limit the reply is cut off, as a real one is.
    pub fn output_tokens(self, tokens: u64) -> Self {
        Self { output_tokens: Some(tokens), ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn behind(mut self, gate: &Gate) -> Self {
        self.hold.gate = Some(gate.clone());
        self
    }

    pub fn after_ms(mut self, millis: u64) -> Self {
        self.hold.delay = Duration::from_millis(millis);
        self
    }

    /// Is billed, but never comes.
    pub fn never() -> Self {
        Self::say("too late").behind(&Gate::closed())
    }

    pub fn tamper(mut self, change: impl Fn(&mut Vec<Value>) + Send + Sync + 'static) -> Self {
        self.tampering.push(Arc::new(change));
        self
    }

    /// Changes every object, at any depth, that has this key.
    pub fn edit(self, key: &'static str, change: impl Fn(&mut Map<String, Value>) + Send + Sync + 'static) -> Self {
        self.tamper(move |frames| frames.iter_mut().for_each(|frame| visit(frame, key, &change)))
    }

    /// Replaces this key's value wherever it is.
    pub fn set(self, key: &'static str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.edit(key, move |object| object[key] = value.clone())
    }

    pub fn without(self, key: &'static str) -> Self {
        self.edit(key, move |object| drop(object.remove(key)))
    }

    /// Drops the second half of the stream.
    pub fn halved(self) -> Self {
        self.tamper(|frames| frames.truncate(frames.len() / 2))
    }

    /// Comes as plain JSON even if a stream was asked for.
    pub fn unstreamed(self) -> Self {
        Self { delivery: Delivery::Unstreamed, ..self }
    }

    /// Comes a few bytes at a time, with CRLF line ends.
    pub fn trickled(self) -> Self {
        Self { delivery: Delivery::Trickle, ..self }
    }

    /// Breaks the connection instead of ending the body.
    pub fn then_reset(self) -> Self {
        Self { delivery: Delivery::Reset, ..self }
    }

    /// Comes after this many keep-alive comments, twenty a second.
    pub fn after_comments(self, count: usize) -> Self {
        Self { delivery: Delivery::AfterComments(count), ..self }
    }

    /// Never ends the body, and keeps sending `filler`.
    pub fn then_stall(self, filler: &'static str) -> Self {
        Self { delivery: Delivery::Stall(filler), ..self }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => error.fmt(f),
            None => write!(f, "{:?}, {} calls, stop {:?}", self.text, self.calls.len(), self.stop),
        }
    }
}

fn visit(value: &mut Value, key: &str, change: &impl Fn(&mut Map<String, Value>)) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(|value| visit(value, key, change)),
        Value::Object(object) => {
            object.values_mut().for_each(|value| visit(value, key, change));
            if object.contains_key(key) {
                change(object);
            }
        }
        _ => {}
    }
}
