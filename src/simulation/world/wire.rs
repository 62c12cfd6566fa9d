//! OpenAI's Chat Completions and Anthropic's Messages, as a provider reads and writes them.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    Chat,
    Anthropic,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(super) enum Speaker {
    User,
    Model,
    Tool,
}

/// Fields that Regie adds to a request on its own.
pub(super) const EXTRA_FIELDS: [&str; 4] = ["stream_options", "cache_control", "output_config", "response_format"];

/// A request, whatever its dialect.
pub(super) struct Question {
    pub(super) system: String,
    pub(super) messages: Vec<(Speaker, String)>,
    /// Each with the names of its required parameters.
    pub(super) tools: Vec<(String, Vec<String>)>,
    pub(super) output_limit: u64,
    pub(super) is_streamed: bool,
    pub(super) is_flex: bool,
    pub(super) extra_fields: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub(super) struct Reply {
    pub(super) text: String,
    /// The id, the tool and the arguments of each.
    pub(super) calls: Vec<(String, String, Value)>,
    pub(super) is_truncated: bool,
    /// Input and output tokens.
    pub(super) usage: Option<(u64, u64)>,
    pub(super) tier: Option<&'static str>,
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text_of(content: &Value) -> String {
    content
        .as_str()
        .map_or_else(|| items(content).iter().filter_map(|block| block["text"].as_str()).collect(), str::to_owned)
}

impl Question {
    pub(super) fn read(body: &Value) -> Self {
        let mut system = text_of(&body["system"]);
        let mut messages = Vec::new();
        for message in items(&body["messages"]) {
            let (text, blocks) = (text_of(&message["content"]), items(&message["content"]));
            match message["role"].as_str().unwrap() {
                "system" | "developer" => system = text,
                "tool" => messages.push((Speaker::Tool, text)),
                "user" => {
                    let results = blocks.iter().filter(|block| block["type"] == "tool_result");
                    messages.extend(results.map(|result| (Speaker::Tool, text_of(&result["content"]))));
                    messages.extend((!text.is_empty()).then_some((Speaker::User, text)));
                }
                _ => {
                    let ids = blocks.iter().chain(items(&message["tool_calls"])).filter_map(|call| call["id"].as_str());
                    messages.push((Speaker::Model, text + &ids.collect::<String>()));
                }
            }
        }
        let tool = |tool: &Value| {
            let tool = tool.get("function").unwrap_or(tool);
            let required = &tool.get("parameters").unwrap_or(&tool["input_schema"])["required"];
            (text_of(&tool["name"]), items(required).iter().map(text_of).collect())
        };
        Self {
            system,
            messages,
            tools: items(&body["tools"]).iter().map(tool).collect(),
            output_limit: body.get("max_tokens").unwrap_or(&body["max_completion_tokens"]).as_u64().unwrap(),
            is_streamed: body["stream"] == true,
            is_flex: body["service_tier"] == "flex",
            extra_fields: EXTRA_FIELDS
                .into_iter()
                .filter(|&field| body.get(field).or(body["system"][0].get(field)).is_some())
                .collect(),
        }
    }
}

impl Dialect {
    pub(super) fn of_path(path: &str) -> Self {
        if path.starts_with("/v1/messages") { Self::Anthropic } else { Self::Chat }
    }

    pub(super) fn error(self, status: u16, message: &str) -> Value {
        let kind = match status {
            401 => "authentication_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        match self {
            Self::Chat => json!({"error": {"type": kind, "message": message}}),
            Self::Anthropic => json!({"type": "error", "error": {"type": kind, "message": message}}),
        }
    }

    pub(super) fn whole(self, reply: &Reply) -> Value {
        let stops =
            if self == Self::Chat { ["length", "tool_calls", "stop"] } else { ["max_tokens", "tool_use", "end_turn"] };
        let stop = stops[if reply.is_truncated { 0 } else { 1 + usize::from(reply.calls.is_empty()) }];
        let calls = reply.calls.iter();
        if self == Self::Anthropic {
            let text = (!reply.text.is_empty()).then(|| json!({"type": "text", "text": reply.text}));
            let calls =
                calls.map(|(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}));
            let usage = reply.usage.map(
                |(input, output)| json!({"input_tokens": input, "output_tokens": output, "service_tier": reply.tier}),
            );
            let content: Vec<_> = text.into_iter().chain(calls).collect();
            return json!({"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage});
        }
        let call = |(index, (id, name, arguments)): (usize, &(String, String, Value))| json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
        let message = json!({"role": "assistant", "content": reply.text, "tool_calls": calls.enumerate().map(call).collect::<Vec<_>>()});
        let usage = reply.usage.map(|(input, output)| json!({"prompt_tokens": input, "completion_tokens": output}));
        json!({"choices": [{"index": 0, "message": message, "finish_reason": stop}], "usage": usage, "service_tier": reply.tier})
    }

    /// The server-sent events of a reply. The first two never end it.
    pub(super) fn events(self, reply: &Reply) -> Vec<String> {
        let whole = self.whole(reply);
        if self == Self::Chat {
            let choice = &whole["choices"][0];
            let chunks = [
                json!({"choices": [{"index": 0, "delta": {"role": "assistant"}}]}),
                json!({"choices": [{"index": 0, "delta": choice["message"]}]}),
                json!({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}),
                json!({"choices": [], "usage": whole["usage"], "service_tier": reply.tier}),
            ];
            return chunks.iter().map(|chunk| self.event(chunk)).chain(["data: [DONE]\n\n".to_owned()]).collect();
        }
        let usage = reply
            .usage
            .map(|(input, _)| json!({"input_tokens": input, "output_tokens": 1, "service_tier": reply.tier}));
        let mut events = vec![
            json!({"type": "message_start", "message": {"role": "assistant", "usage": usage}}),
            json!({"type": "ping"}),
        ];
        for (index, block) in items(&whole["content"]).iter().enumerate() {
            let (start, delta) = match block.get("input") {
                Some(input) => (
                    json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}}),
                    json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                ),
                None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": block["text"]})),
            };
            events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}),
        );
        events.push(json!({"type": "message_stop"}));
        events.iter().map(|event| self.event(event)).collect()
    }

    pub(super) fn event(self, data: &Value) -> String {
        match self {
            Self::Chat => format!("data: {data}\n\n"),
            Self::Anthropic => format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap()),
        }
    }
}
