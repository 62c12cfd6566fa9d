//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Checked, Draft, ensure, halves, list, offer, string, text};
use crate::support::{Item, Request, Stop};

const THOUGHT: &str = "Let me weigh this… ";

pub fn read(body: &Value, version: &str, request: &mut Request) -> Checked {
    ensure!(!version.is_empty(), "`anthropic-version` is missing");
    ensure!(version < "2026" || body["temperature"].is_null(), "version {version} takes no `temperature`");
    ensure!(breakpoints(body) <= 4, "there are more than four cache breakpoints");
    request.max_output = body["max_tokens"].as_u64().unwrap_or(0);
    request.system = text(&body["system"], "text")?;
    ensure!(list(&body["system"]).iter().all(|block| block["text"] != ""), "a system block is empty");
    for tool in list(&body["tools"]) {
        offer(request, tool, "input_schema")?;
    }
    for message in list(&body["messages"]) {
        let (role, content) = (string(message, "role")?, &message["content"]);
        let shorthand = content.is_string().then(|| json!({"type": "text", "text": content}));
        ensure!(shorthand.is_some() || !list(content).is_empty(), "a message of the {role} is empty");
        for block in shorthand.iter().chain(list(content)) {
            request.items.push(item(&role, block)?);
        }
    }
    Ok(())
}

fn item(role: &str, block: &Value) -> Checked<Item> {
    let kind = string(block, "type")?;
    ensure!(kind != "text" || !string(block, "text")?.trim().is_empty(), "a text block is empty");
    ensure!(!kind.contains("thinking") || block["cache_control"].is_null(), "thinking cannot be a cache breakpoint");
    Ok(match (role, kind.as_str()) {
        ("user", "text") => Item::User(string(block, "text")?),
        ("user", "tool_result") => {
            let envelope = text(&block["content"], "text")?;
            let failed = serde_json::from_str::<Value>(&envelope).unwrap_or_default()["success"] == false;
            ensure!((block["is_error"] == true) == failed, "`is_error` disagrees with {envelope}");
            Item::Result { id: string(block, "tool_use_id")?, envelope }
        }
        ("assistant", "text") => Item::Assistant(string(block, "text")?),
        ("assistant", "tool_use") => {
            ensure!(block["input"].is_object(), "`input` must be an object in {block}");
            Item::Call { id: string(block, "id")?, name: string(block, "name")?, arguments: block["input"].to_string() }
        }
        ("assistant", "thinking") => {
            ensure!(block["thinking"] == THOUGHT, "the text of {block} was altered");
            Item::Reasoning(string(block, "signature")?)
        }
        ("assistant", "redacted_thinking") => Item::Reasoning(string(block, "data")?),
        _ => return Err(format!("the {role} cannot send {block}")),
    })
}

fn breakpoints(value: &Value) -> usize {
    match value {
        Value::Array(values) => values.iter().map(breakpoints).sum(),
        Value::Object(object) => {
            usize::from(object.contains_key("cache_control")) + object.values().map(breakpoints).sum::<usize>()
        }
        _ => 0,
    }
}

pub fn whole(draft: &Draft) -> Value {
    let mut content = Vec::new();
    if let Some(seal) = &draft.seal {
        content.push(json!({"type": "thinking", "thinking": THOUGHT, "signature": seal}));
        content.push(json!({"type": "redacted_thinking", "data": seal}));
    }
    if !draft.text.is_empty() {
        content.push(json!({"type": "text", "text": draft.text}));
    }
    for call in &draft.calls {
        let input = serde_json::from_str(&call.arguments).unwrap_or(json!({}));
        content.push(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input}));
    }
    let stop_reason = match draft.stop {
        Stop::End => "end_turn",
        Stop::Calls => "tool_use",
        Stop::Length => "max_tokens",
        Stop::Refusal => "refusal",
        Stop::Other(reason) => reason,
    };
    let usage = draft.usage;
    json!({
        "id": format!("msg_{}", draft.serial), "type": "message", "role": "assistant", "model": draft.model,
        "content": content, "stop_reason": stop_reason,
        "usage": {
            "input_tokens": usage.input - usage.cache_read - usage.cache_write, "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read, "cache_creation_input_tokens": usage.cache_write,
        },
    })
}

pub fn events(draft: &Draft) -> Vec<Value> {
    let mut message = whole(draft);
    let blocks = std::mem::replace(&mut message["content"], json!([]));
    let stop_reason = message["stop_reason"].take();
    message["usage"]["output_tokens"] = json!(1);
    let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    let mut calls = draft.calls.iter();
    for (index, block) in list(&blocks).iter().enumerate() {
        let (mut start, mut deltas) = (block.clone(), Vec::new());
        if block["type"] == "thinking" {
            (start["thinking"], start["signature"]) = (json!(""), json!(""));
            deltas.extend(halves(THOUGHT).map(|half| json!({"type": "thinking_delta", "thinking": half})));
            deltas.push(json!({"type": "signature_delta", "signature": draft.seal}));
        } else if block["type"] == "text" {
            start["text"] = json!("");
            deltas.extend(halves(&draft.text).map(|half| json!({"type": "text_delta", "text": half})));
        } else if block["type"] == "tool_use" {
            start["input"] = json!({});
            let arguments = halves(&calls.next().unwrap().arguments);
            deltas.extend(arguments.map(|half| json!({"type": "input_json_delta", "partial_json": half})));
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let usage = json!({"input_tokens": null, "output_tokens": draft.usage.output});
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}
