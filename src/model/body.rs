//! A request's body, in which each message is encoded once and never copied.
//!
//! The body's head is shared by all tasks of an agent and ends inside the list of messages. The
//! conversation follows in buffers of its own. The last of them is lent to the connection, taken
//! back and extended.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::declare::{Aliases, Declarations};
use super::dialect::{Dialect, DialectOptions, Files, Json};
use super::{Extras, Request, RequestPrefix, Tier};
use crate::transcript::Message;

/// Beyond this a buffer is not doubled, and the next one begins. So a long conversation is neither moved nor
/// given twice the memory that it needs.
const BUFFER_BYTES: usize = 64 << 10;

/// The head of a body: an object that is still open, inside its list of messages.
#[derive(Debug)]
pub(crate) struct EncodedPrefix {
    head: Bytes,
    /// The heads of the requests that leave something out.
    reduced_heads: Mutex<Vec<(Extras, Bytes)>>,
    pub(super) declared: Declarations,
}

impl EncodedPrefix {
    fn head(&self, left_out: Extras, encode: impl FnOnce() -> Self) -> Bytes {
        if left_out.is_empty() {
            return self.head.clone();
        }
        let mut heads = self.reduced_heads.lock();
        if let Some((_, head)) = heads.iter().find(|(without, _)| *without == left_out) {
            return head.clone();
        }
        let head = encode().head;
        heads.push((left_out, head.clone()));
        head
    }
}

/// The encoded messages of one conversation, each followed by a comma.
#[derive(Debug, Default)]
pub(super) struct EncodedMessages {
    full: VecDeque<Bytes>,
    /// The last buffer of the last body, in which `]` replaces the last comma.
    sent: Bytes,
    /// Where the messages end in `sent`. The fields of that turn follow.
    end: usize,
    /// How many messages they all hold.
    count: usize,
}

impl EncodedMessages {
    /// The buffer in which the list of messages continues, with `room` for more.
    fn reopen(&mut self, room: usize) -> Json {
        // No copy, unless a connection still holds the buffer.
        let mut buffer = Vec::from(std::mem::take(&mut self.sent));
        if self.end > 0 {
            buffer.truncate(self.end - 1);
            if self.end > BUFFER_BYTES / 2 && self.end + room > buffer.capacity() {
                let next = Vec::with_capacity(room.max(BUFFER_BYTES));
                self.full.push_back(std::mem::replace(&mut buffer, next).into());
            }
            buffer.push(b',');
        }
        buffer.reserve(room);
        Json(buffer)
    }
}

#[derive(Clone, Default)]
pub(super) struct Body {
    head: Bytes,
    full: VecDeque<Bytes>,
    last: Bytes,
}

impl Body {
    pub(super) fn new<D: Dialect>(request: &mut Request<'_>, options: &DialectOptions) -> Self {
        let prefix = request.prefix;
        let encoded = prefix.encoded.get_or_init(|| encode_prefix::<D>(prefix, options));
        let options = &*options.without(request.left_out);
        let head = encoded.head(request.left_out, || encode_prefix::<D>(prefix, options));
        let declared = &encoded.declared;

        let mut history = std::mem::take(&mut request.client_state.history);
        // With escapes and keys, so that the buffer is not moved for each piece of the turn.
        let new_bytes: u64 = request.messages.iter().skip(history.count).map(Message::token_bound).sum();
        let mut out = history.reopen(new_bytes as usize / 8 * 9 + 256);
        for position in history.count..request.messages.len() {
            encode_message::<D>(&mut out, request, position, &declared.aliases, options);
        }
        let end = out.0.len();
        out.end_list("]");
        D::turn_fields(&mut out, request, &declared.aliases.tool_choice(request.tool_choice()), options);
        out.raw("}");
        let body = Self { head, full: history.full, last: out.0.into() };
        // Attachments are encoded again each time, since the task would otherwise hold them while it waits.
        if request.contents.is_empty() {
            let (full, sent) = (body.full.clone(), body.last.clone());
            request.client_state.history = EncodedMessages { full, sent, end, count: request.messages.len() };
        }
        body
    }

    fn parts(&self) -> impl Iterator<Item = &Bytes> {
        [&self.head].into_iter().chain(&self.full).chain([&self.last])
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        Vec::from_iter(self.parts().map(|part| &**part)).concat()
    }

    #[cfg(test)]
    pub(super) fn to_value(&self) -> Value {
        serde_json::from_slice(&self.to_vec()).unwrap()
    }
}

pub(super) fn encode_prefix<D: Dialect>(prefix: &RequestPrefix, options: &DialectOptions) -> EncodedPrefix {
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
    EncodedPrefix { head: out.0.into(), reduced_heads: Mutex::default(), declared }
}

fn encode_message<D: Dialect>(
    out: &mut Json,
    request: &Request<'_>,
    position: usize,
    aliases: &Aliases,
    options: &DialectOptions,
) {
    let is_own = |echo_to: &Option<Arc<str>>| echo_to.as_ref() == Some(&request.prefix.model);
    match &request.messages[position] {
        Message::User(input) if input.attachments().is_empty() => D::user(out, input),
        Message::User(input) => {
            D::user_with_files(
                out,
                input,
                Files { attachments: input.attachments(), contents: request.contents },
                options,
            );
        }
        Message::Assistant { reply, echo_to } => {
            D::assistant(out, &aliases.reply(reply, is_own(echo_to)), is_own(echo_to), options);
        }
        Message::Results(results) => {
            if let Some(Message::Assistant { reply, echo_to }) = request.messages[..position].last() {
                D::results(out, aliases.reply(reply, is_own(echo_to)).calls().zip(results), request.contents, options);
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
        let take = |part: &mut Bytes| Some(std::mem::take(part)).filter(|part| !part.is_empty());
        let next = take(&mut self.head).or_else(|| self.full.pop_front()).or_else(|| take(&mut self.last));
        Poll::Ready(next.map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.parts().all(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.parts().map(|part| part.len() as u64).sum())
    }
}
