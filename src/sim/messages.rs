//! Anthropic's Messages, put into and taken from the Chat Completions that the simulated model speaks.

use serde_json::{Value, json};

use super::batch_list::new_id;

pub(super) fn to_chat(request: &Value) -> Value {
    let mut messages = Vec::new();
    if !request["system"].is_null() {
        messages.push(json!({"role": "system", "content": request["system"]}));
    }
    for message in items(&request["messages"]) {
        add_message(message, &mut messages);
    }
    let declare = |tool: &Value| json!({"function": {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}});
    json!({
        "model": request["model"],
        "messages": request["messages"].is_array().then_some(messages),
        "max_tokens": request["max_tokens"],
        "stream": request["stream"],
        "tools": items(&request["tools"]).map(declare).collect::<Value>(),
        "tool_choice": request["tool_choice"]["type"],
        "response_format": request.pointer("/output_config/format/schema").map(|schema| json!({"json_schema": {"schema": schema}})),
    })
}

fn add_message(message: &Value, messages: &mut Vec<Value>) {
    let Some(blocks) = message["content"].as_array() else { return messages.push(message.clone()) };
    let mut parts = Vec::new();
    let mut calls = Vec::new();
    for block in blocks {
        match block["type"].as_str() {
            Some("tool_use") => {
                calls.push(json!({"function": {"name": block["name"], "arguments": block["input"].to_string()}}));
            }
            Some("tool_result") => messages.push(json!({"role": "tool", "content": block["content"]})),
            _ => parts.push(block),
        }
    }
    if !parts.is_empty() || !calls.is_empty() {
        messages.push(json!({"role": message["role"], "content": parts, "tool_calls": calls}));
    }
}

pub(super) fn from_chat(completion: &Value) -> Value {
    let choice = &completion["choices"][0];
    let text = choice["message"]["content"].as_str().map(|text| json!({"type": "text", "text": text}));
    let calls = items(&choice["message"]["tool_calls"]).map(|call| {
        // A call that was cut off has no input.
        let input = call["function"]["arguments"].as_str().and_then(|arguments| serde_json::from_str(arguments).ok());
        json!({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": input.unwrap_or(json!({}))})
    });
    let stop_reason = match choice["finish_reason"].as_str() {
        Some("length") => "max_tokens",
        Some("tool_calls") => "tool_use",
        _ => "end_turn",
    };
    let usage = &completion["usage"];
    json!({
        "id": new_id("msg_"), "type": "message", "role": "assistant", "model": completion["model"],
        "content": text.into_iter().chain(calls).collect::<Value>(), "stop_reason": stop_reason,
        "usage": {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"], "service_tier": "batch"},
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
