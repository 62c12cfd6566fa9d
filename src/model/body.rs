//! A request's body, in which each message is encoded once and never copied.
//!
//! The body has two parts. The first is shared by all tasks of an agent and ends inside the list
//! of messages. The second is one buffer for the conversation, which is lent to the connection,
//! taken back and extended.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use serde_json::{Map, Value};

use super::Request;
use super::dialect::{Dialect, Json, Options};
use crate::transcript::Message;

/// The encoded messages of one conversation, each followed by a comma.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The second part of the last body, in which `]` stands for the last comma.
    sent: Bytes,
    length: usize,
    messages: usize,
}

pub(super) struct Body([Bytes; 2]);

impl Body {
    pub(super) fn new<D: Dialect>(request: &mut Request<'_>, options: Options) -> Self {
        let prefix = request.prefix;
        let head = prefix.encoded.get_or_init(|| {
            let mut fields = D::fields(prefix, options);
            merge(&mut fields, &prefix.options.extra_body);
            let mut head = Json(Value::Object(fields).to_string().into_bytes());
            head.0.pop();
            D::open_messages(head.raw(","), prefix, options);
            head.0.into()
        });

        let History { sent, length, messages: encoded } = std::mem::take(&mut request.client_state.history);
        // No copy, unless a connection still holds the buffer.
        let mut out = Json(sent.into());
        // Room for a short turn, so that the buffer is not moved for each piece of it.
        out.0.reserve(1024);
        if length > 0 {
            out.0.truncate(length - 1);
            out.raw(",");
        }
        for (position, message) in request.messages.iter().enumerate().skip(encoded) {
            match (message, position.checked_sub(1).map(|before| &request.messages[before])) {
                (Message::User(text), _) => D::user(&mut out, text),
                (Message::Assistant { reply, echo_to }, _) => {
                    D::assistant(&mut out, reply, echo_to.as_ref() == Some(&prefix.model), options);
                }
                (Message::Results(results), Some(Message::Assistant { reply, .. })) => {
                    D::results(&mut out, reply.calls().zip(results));
                }
                (Message::Results(_), _) => {}
            }
        }
        let length = out.0.len();
        out.end_list("]");
        D::turn_fields(&mut out, request, options);
        out.raw("}");
        let sent = Bytes::from(out.0);
        request.client_state.history = History { sent: sent.clone(), length, messages: request.messages.len() };
        Self([head.clone(), sent])
    }

    #[cfg(test)]
    pub(super) fn to_value(&self) -> Value {
        serde_json::from_slice(&self.0.concat()).unwrap()
    }
}

fn merge(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (key, value) in extra {
        match (fields.get_mut(key), value) {
            (Some(Value::Object(fields)), Value::Object(extra)) => merge(fields, extra),
            _ => drop(fields.insert(key.clone(), value.clone())),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.iter_mut().find(|part| !part.is_empty()).map(|part| Ok(Frame::data(std::mem::take(part)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.iter().all(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|part| part.len() as u64).sum())
    }
}
