//! A turn as it is billed and sent: cut to the output limit, plain or as a stream.

use serde::Serialize;

use super::script::Turn;
use super::{BYTES_PER_TOKEN, Request};
use crate::clock::unix_millis;

/// A content type and a body.
pub(super) type Encoded = (&'static str, Vec<u8>);

pub(super) struct Reply {
    message: Message,
    finish_reason: &'static str,
    pub(super) usage: Usage,
}

#[derive(Default, Serialize)]
struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

#[derive(Serialize)]
struct ToolCall {
    index: usize,
    id: String,
    r#type: &'static str,
    function: Function,
}

#[derive(Serialize)]
struct Function {
    name: String,
    arguments: String,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Usage {
    pub(super) prompt_tokens: u64,
    pub(super) completion_tokens: u64,
    total_tokens: u64,
}

#[derive(Clone, Copy, Serialize)]
struct Completion<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_tier: Option<&'a str>,
    choices: &'a [Choice<'a>],
    usage: Option<Usage>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: u8,
    #[serde(flatten)]
    content: ChoiceContent<'a>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ChoiceContent<'a> {
    Message(&'a Message),
    Delta(&'a Message),
}

impl Reply {
    /// `billed` is the number of output tokens to bill. Without it they are counted from the turn's bytes.
    pub(super) fn new(request: &Request<'_>, turn: Turn, billed: Option<u64>) -> Self {
        let prompt_tokens = request.input_tokens();
        let mut message = Message { role: Some("assistant"), ..Message::default() };
        match turn {
            Turn::Answer(text) => message.content = Some(text),
            Turn::Calls(calls) => {
                for (index, call) in calls.into_iter().enumerate() {
                    // The count of messages alone would repeat once a history has been compacted.
                    let id = format!("call_sim_{}_{prompt_tokens}_{index}", request.messages.len());
                    let function = Function { name: call.name, arguments: call.arguments };
                    message.tool_calls.push(ToolCall { index, id, r#type: "function", function });
                }
            }
        }

        let wanted = billed.unwrap_or(message.len().div_ceil(BYTES_PER_TOKEN) as u64);
        let completion_tokens = request.output_limit().map_or(wanted, |limit| limit.min(wanted));
        let finish_reason = if completion_tokens < wanted {
            message.truncate((message.len() as f64 * completion_tokens as f64 / wanted as f64) as usize);
            "length"
        } else if message.tool_calls.is_empty() {
            "stop"
        } else {
            "tool_calls"
        };
        let total_tokens = prompt_tokens.saturating_add(completion_tokens);
        Self { message, finish_reason, usage: Usage { prompt_tokens, completion_tokens, total_tokens } }
    }

    /// The content type and the body. A stream's events are one body, which costs one write.
    pub(super) fn encode(&self, request: &Request<'_>) -> Encoded {
        let id = &format!("chatcmpl-sim-{:016x}", fastrand::u64(..));
        let created = unix_millis() / 1000;
        let model = &*request.model;
        let chunk = Completion {
            id,
            object: "chat.completion.chunk",
            created,
            model,
            service_tier: request.service_tier.as_deref(),
            choices: &[],
            usage: None,
        };
        let finish_reason = Some(self.finish_reason);
        let usage = Some(self.usage);
        let choice = |content, finish_reason| [Choice { index: 0, content, finish_reason }];
        let mut body = Vec::with_capacity(1024);
        let mut write = |before: &[u8], completion: Completion<'_>, after: &[u8]| {
            body.extend_from_slice(before);
            serde_json::to_writer(&mut body, &completion).expect("strings and numbers always serialise");
            body.extend_from_slice(after);
        };

        if !request.streams() {
            let choices = &choice(ChoiceContent::Message(&self.message), finish_reason);
            write(b"", Completion { object: "chat.completion", choices, usage, ..chunk }, b"");
            return ("application/json", body);
        }
        let nothing = Message::default();
        let mut event = |completion: Completion<'_>| write(b"data: ", completion, b"\n\n");
        event(Completion { choices: &choice(ChoiceContent::Delta(&self.message), None), ..chunk });
        event(Completion { choices: &choice(ChoiceContent::Delta(&nothing), finish_reason), ..chunk });
        if request.streams_usage() {
            event(Completion { usage, ..chunk });
        }
        body.extend_from_slice(b"data: [DONE]\n\n");
        ("text/event-stream", body)
    }
}

impl Message {
    fn len(&self) -> usize {
        let calls = self.tool_calls.iter().map(|call| call.function.name.len() + call.function.arguments.len());
        self.content.as_ref().map_or(0, String::len) + calls.sum::<usize>()
    }

    /// Stops after `bytes`, in the middle of the text or of a call's arguments, as a real model does.
    fn truncate(&mut self, mut bytes: usize) {
        let cut = |text: &mut String, bytes: usize| text.truncate(text.floor_char_boundary(bytes));
        if let Some(text) = &mut self.content {
            cut(text, bytes);
        }
        self.tool_calls.retain_mut(|ToolCall { function, .. }| {
            let started = bytes > 0;
            let whole = function.name.len() + function.arguments.len();
            cut(&mut function.arguments, bytes.saturating_sub(function.name.len()));
            bytes = bytes.saturating_sub(whole);
            started
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::script::Call;
    use super::*;

    fn sent(limit: u64, turn: Turn, billed: Option<u64>) -> Value {
        let body = json!({"model": "m", "messages": [], "max_completion_tokens": limit}).to_string();
        let request = serde_json::from_str(&body).unwrap();
        serde_json::from_slice(&Reply::new(&request, turn, billed).encode(&request).1).unwrap()
    }

    #[test]
    fn the_output_limit_cuts_the_text_and_the_bill() {
        let answer = || Turn::Answer("0123456789abcdef".to_owned());
        assert_eq!(sent(4, answer(), None)["choices"][0]["finish_reason"], "stop");
        for (limit, billed) in [(2, None), (50, Some(100))] {
            let reply = sent(limit, answer(), billed);
            assert_eq!(reply["choices"][0]["finish_reason"], "length");
            assert_eq!(reply["choices"][0]["message"]["content"], "01234567");
            assert_eq!(reply["usage"]["completion_tokens"], limit);
        }
    }

    #[test]
    fn the_output_limit_breaks_off_a_call() {
        let call = |_| Call { name: "f".to_owned(), arguments: r#"{"a":1}"#.to_owned() };
        let reply = sent(3, Turn::Calls((0..3).map(call).collect()), None);
        let calls = reply["choices"][0]["message"]["tool_calls"].as_array().unwrap();
        let arguments: Vec<_> = calls.iter().map(|call| &call["function"]["arguments"]).collect();
        assert_eq!(arguments, [r#"{"a":1}"#, r#"{"a"#]);
        assert_ne!(calls[0]["id"], calls[1]["id"]);
    }
}
