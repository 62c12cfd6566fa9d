//! OpenAI Responses.

use serde_json::{Value, json};

use super::{Checked, Draft, ensure, halves, list, offer, string, text};
use crate::support::{Item, Request, Stop};

/// In an item's id, stands before the id of the reasoning item that it cannot be replayed without.
const NEEDS: &str = "_needs_";

pub fn read(body: &Value, request: &mut Request) -> Checked {
    ensure!(body["store"] == false, "without `store: false` the provider keeps the conversation");
    request.max_output = body["max_output_tokens"].as_u64().unwrap_or(0);
    request.system = text(&body["instructions"], "input_text")?;
    for tool in list(&body["tools"]) {
        ensure!(
            tool["type"] == "function" && tool["strict"].is_boolean(),
            "{tool} must be a function and set `strict`"
        );
        offer(request, tool, "parameters")?;
    }
    let input = list(&body["input"]);
    for (position, item) in input.iter().enumerate() {
        if let Some((_, needed)) = item["id"].as_str().and_then(|id| id.split_once(NEEDS)) {
            ensure!(input[..position].iter().any(|earlier| earlier["id"] == needed), "{item} lacks its reasoning item");
        }
        let read = match (item["type"].as_str().unwrap_or("message"), item["role"].as_str()) {
            ("message", Some("system" | "developer")) if position == 0 => {
                request.system += &text(&item["content"], "input_text")?;
                continue;
            }
            ("message", Some("user")) => Item::User(text(&item["content"], "input_text")?),
            ("message", Some("assistant")) => Item::Assistant(text(&item["content"], "output_text")?),
            ("reasoning", _) if item["summary"].is_array() => Item::Reasoning(string(item, "encrypted_content")?),
            ("function_call", _) => {
                let (name, arguments) = (string(item, "name")?, string(item, "arguments")?);
                Item::Call { id: string(item, "call_id")?, name, arguments }
            }
            ("function_call_output", _) => {
                Item::Result { id: string(item, "call_id")?, envelope: text(&item["output"], "input_text")? }
            }
            _ => return Err(format!("{item} is no input item")),
        };
        ensure!(matches!(read, Item::Call { .. }) || !read.text().is_empty(), "{item} is empty");
        request.items.push(read);
    }
    Ok(())
}

pub fn whole(draft: &Draft) -> Value {
    let Draft { serial, usage, .. } = draft;
    let (mut output, mut suffix) = (Vec::new(), String::new());
    if let Some(seal) = &draft.seal {
        output
            .push(json!({"type": "reasoning", "id": format!("rs_{serial}"), "summary": [], "encrypted_content": seal}));
        suffix = format!("{NEEDS}rs_{serial}");
    }
    if !draft.text.is_empty() {
        output.push(json!({
            "type": "message", "id": format!("msg_{serial}{suffix}"), "role": "assistant", "status": "completed",
            "content": [{"type": "output_text", "text": draft.text, "annotations": []}],
        }));
    }
    output.extend(draft.calls.iter().map(|call| {
        json!({
            "type": "function_call", "id": format!("fc_{}{suffix}", call.id), "status": "completed",
            "call_id": call.id, "name": call.name, "arguments": call.arguments,
        })
    }));
    let reason = match draft.stop {
        Stop::End | Stop::Calls => None,
        Stop::Length => Some("max_output_tokens"),
        Stop::Refusal => Some("content_filter"),
        Stop::Other(reason) => Some(reason),
    };
    json!({
        "id": format!("resp_{serial}"), "created_at": 0, "model": draft.model, "output": output, "error": null,
        "status": reason.map_or("completed", |_| "incomplete"),
        "incomplete_details": reason.map(|reason| json!({"reason": reason})),
        "usage": {
            "input_tokens": usage.input, "output_tokens": usage.output, "total_tokens": usage.input + usage.output,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        },
    })
}

pub fn events(draft: &Draft) -> Vec<Value> {
    let response = whole(draft);
    let begun =
        json!({"id": response["id"], "model": draft.model, "status": "in_progress", "output": [], "usage": null});
    let mut events = vec![json!({"type": "response.created", "response": begun})];
    for (index, item) in list(&response["output"]).iter().enumerate() {
        let mut start = item.clone();
        let (kind, content) = if item["type"] == "message" {
            start["content"] = json!([]);
            ("response.output_text.delta", draft.text.as_str())
        } else if item["type"] == "function_call" {
            start["arguments"] = json!("");
            ("response.function_call_arguments.delta", item["arguments"].as_str().unwrap())
        } else {
            start["encrypted_content"] = json!("unfinished");
            ("", "")
        };
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": start}));
        let delta = |half| json!({"type": kind, "output_index": index, "item_id": item["id"], "delta": half});
        events.extend(halves(content).map(delta));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    events.push(json!({"type": format!("response.{}", response["status"].as_str().unwrap()), "response": response}));
    events
}
