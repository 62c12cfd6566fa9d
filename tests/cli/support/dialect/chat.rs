//! OpenAI Chat Completions, with reasoning as both DeepSeek and Gemini attach it.

use serde_json::{Value, json};

use super::{Checked, Draft, ensure, halves, list, offer, string, text};
use crate::support::{Item, Request, Stop};

pub fn read(body: &Value, request: &mut Request) -> Checked {
    let asks_for_usage = body["stream_options"]["include_usage"] == true;
    if request.model.starts_with("mistral") {
        ensure!(body["stream_options"].is_null(), "Mistral does not know `stream_options`");
    } else {
        ensure!(asks_for_usage == request.stream, "a stream, and only a stream, must ask for its usage");
    }
    request.max_output = body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64()).unwrap_or(0);
    for tool in list(&body["tools"]) {
        ensure!(tool["type"] == "function", "{tool} is no function");
        offer(request, &tool["function"], "parameters")?;
    }
    for (position, message) in list(&body["messages"]).iter().enumerate() {
        let content = text(&message["content"], "text")?;
        ensure!(!content.is_empty() || message["tool_calls"].is_array(), "{message} is empty");
        match string(message, "role")?.as_str() {
            "system" | "developer" if position == 0 => request.system = content,
            "user" => request.items.push(Item::User(content)),
            "tool" => request.items.push(Item::Result { id: string(message, "tool_call_id")?, envelope: content }),
            "assistant" => read_assistant(message, content, &mut request.items)?,
            role => return Err(format!("message {position} cannot have the role `{role}`")),
        }
    }
    Ok(())
}

fn read_assistant(message: &Value, content: String, items: &mut Vec<Item>) -> Checked {
    ensure!(message["tool_calls"] != json!([]), "`tool_calls` is an empty list");
    ensure!(!matches!(items.last(), Some(Item::Call { .. })), "a message stands between calls and their results");
    let calls = list(&message["tool_calls"]);
    let signatures = calls.iter().map(|call| &call["extra_content"]["google"]["thought_signature"]);
    let seals = signatures.chain([&message["reasoning_content"]]).filter_map(Value::as_str);
    items.extend(seals.filter(|seal| !seal.is_empty()).map(|seal| Item::Reasoning(seal.to_owned())));
    items.extend((!content.is_empty()).then_some(Item::Assistant(content)));
    for call in calls {
        ensure!(call["type"] == "function", "{call} is no function");
        let (name, arguments) = (string(&call["function"], "name")?, string(&call["function"], "arguments")?);
        items.push(Item::Call { id: string(call, "id")?, name, arguments });
    }
    Ok(())
}

pub fn whole(draft: &Draft) -> Value {
    let mut message = json!({"role": "assistant", "content": (!draft.text.is_empty()).then_some(&draft.text)});
    if let Some(seal) = &draft.seal {
        message["reasoning_content"] = json!(seal);
    }
    if !draft.calls.is_empty() {
        message["tool_calls"] = calls(draft).into();
    }
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason(draft)});
    json!({"id": "chatcmpl-0", "created": 0, "model": draft.model, "choices": [choice], "usage": usage(draft)})
}

pub fn events(draft: &Draft) -> Vec<Value> {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(draft.seal.iter().flat_map(|seal| halves(seal)).map(|half| json!({"reasoning_content": half})));
    deltas.extend(halves(&draft.text).map(|half| json!({"content": half})));
    for (index, mut start) in calls(draft).into_iter().enumerate() {
        start["index"] = json!(index);
        start["function"]["arguments"] = json!("");
        deltas.push(json!({"tool_calls": [start]}));
        let arguments = halves(&draft.calls[index].arguments);
        deltas.extend(arguments.map(|half| json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]})));
    }
    let chunk = |choices: Value, usage: Value| json!({"id": "chatcmpl-0", "created": 0, "model": draft.model, "choices": choices, "usage": usage});
    let choice = |delta: Value, finish: Option<&str>| json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
    let mut events: Vec<_> = deltas.into_iter().map(|delta| chunk(choice(delta, None), Value::Null)).collect();
    events.push(chunk(choice(json!({}), Some(finish_reason(draft))), Value::Null));
    events.extend([chunk(json!([]), usage(draft)), json!("[DONE]")]);
    events
}

fn calls(draft: &Draft) -> Vec<Value> {
    let mut calls = Vec::new();
    for call in &draft.calls {
        calls.push(
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}),
        );
    }
    if let (Some(first), Some(seal)) = (calls.first_mut(), &draft.seal) {
        first["extra_content"] = json!({"google": {"thought_signature": seal}});
    }
    calls
}

fn finish_reason(draft: &Draft) -> &'static str {
    match draft.stop {
        Stop::End => "stop",
        Stop::Calls => "tool_calls",
        Stop::Length => "length",
        Stop::Refusal => "content_filter",
        Stop::Other(reason) => reason,
    }
}

fn usage(Draft { usage, .. }: &Draft) -> Value {
    json!({
        "prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
    })
}
