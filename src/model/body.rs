//! A request's body, in which each message is encoded once and never copied.
//!
//! The body has two parts. The first is shared by all tasks of an agent and ends inside the list
//! of messages. The second is one buffer for the conversation, which is lent to the connection,
//! taken back and extended.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use serde_json::{Map, Value};

use super::declare::{Aliases, Declarations};
use super::dialect::{Dialect, DialectOptions, Files, Json};
use super::{Request, RequestPrefix, Tier};
use crate::transcript::Message;

/// The first part of a body: an object that is still open, inside its list of messages.
#[derive(Debug)]
pub(crate) struct EncodedPrefix {
    head: Bytes,
    pub(super) declared: Declarations,
}

/// The encoded messages of one conversation, each followed by a comma.
#[derive(Debug, Default)]
pub(super) struct EncodedMessages {
    /// The second part of the last body, in which `]` replaces the last comma.
    sent: Bytes,
    /// Where the messages end in `sent`. The fields of that turn follow.
    end: usize,
    /// How many messages `sent` holds.
    count: usize,
}

#[derive(Clone)]
pub(super) struct Body([Bytes; 2]);

impl Body {
    pub(super) fn new<D: Dialect>(request: &mut Request<'_>, options: DialectOptions) -> Self {
        let prefix = request.prefix;
        let EncodedPrefix { head, declared } = prefix.encoded.get_or_init(|| encode_prefix::<D>(prefix, options));

        let history = std::mem::take(&mut request.client_state.history);
        // No copy, unless a connection still holds the buffer.
        let mut out = Json(history.sent.into());
        // Room for a short turn, so that the buffer is not moved for each piece of it.
        out.0.reserve(1024);
        if history.end > 0 {
            // Reopens the list of messages.
            out.0.truncate(history.end - 1);
            out.raw(",");
        }
        for position in history.count..request.messages.len() {
            encode_message::<D>(&mut out, request, position, &declared.aliases, options);
        }
        let end = out.0.len();
        out.end_list("]");
        D::turn_fields(&mut out, request, &declared.aliases.tool_choice(request.tool_choice()), options);
        out.raw("}");
        let sent = Bytes::from(out.0);
        // Attachments are encoded again each time, since the task would otherwise hold them while it waits.
        if request.contents.is_empty() {
            request.client_state.history = EncodedMessages { sent: sent.clone(), end, count: request.messages.len() };
        }
        Self([head.clone(), sent])
    }

    pub(super) fn parts(&self) -> &[Bytes] {
        &self.0
    }

    #[cfg(test)]
    pub(super) fn to_value(&self) -> Value {
        serde_json::from_slice(&self.0.concat()).unwrap()
    }
}

pub(super) fn encode_prefix<D: Dialect>(prefix: &RequestPrefix, options: DialectOptions) -> EncodedPrefix {
    let declared = Declarations::new(prefix, options);
    let mut fields = D::fields(prefix, &declared, options);
    if prefix.options.tier == Tier::Flex {
        fields.insert("service_tier".to_owned(), "flex".into());
    }
    merge(&mut fields, &prefix.options.extra_body);
    let mut out = Json(Value::Object(fields).to_string().into_bytes());
    // A comma replaces the closing brace.
    out.0.pop();
    out.raw(",");
    D::open_messages(&mut out, prefix, options);
    EncodedPrefix { head: out.0.into(), declared }
}

fn encode_message<D: Dialect>(
    out: &mut Json,
    request: &Request<'_>,
    position: usize,
    aliases: &Aliases,
    options: DialectOptions,
) {
    let is_own = |echo_to: &Option<Arc<str>>| echo_to.as_ref() == Some(&request.prefix.model);
    match &request.messages[position] {
        Message::User(text) => D::user(out, text),
        Message::Attached { text, attachments } => {
            D::user_with_files(out, text, Files { attachments, contents: request.contents }, options);
        }
        Message::Assistant { reply, echo_to } => {
            D::assistant(out, &aliases.reply(reply, is_own(echo_to)), is_own(echo_to), options);
        }
        Message::Results(results) => {
            if let Some(Message::Assistant { reply, echo_to }) = request.messages[..position].last() {
                D::results(out, aliases.reply(reply, is_own(echo_to)).calls().zip(results), request.contents);
            }
        }
    }
}

fn merge(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (key, value) in extra {
        match (fields.get_mut(key), value) {
            (Some(Value::Object(fields)), Value::Object(extra)) => merge(fields, extra),
            _ => {
                fields.insert(key.clone(), value.clone());
            }
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = self.0.iter_mut().find(|part| !part.is_empty()).map(std::mem::take);
        Poll::Ready(next.map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.iter().all(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|part| part.len() as u64).sum())
    }
}
