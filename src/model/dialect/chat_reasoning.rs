//! Gathers reasoning from Chat Completions, where each server has its own place for it, to be sent back there.

use serde_json::{Map, Value, json};

use super::json::Field;
use crate::transcript::{Echo, Part};

/// How an echo starts that belongs in a message's content, and not among its fields.
pub(super) const THINKING_CHUNK: &str = r#"{"type":"thinking""#;

#[derive(Default)]
pub(super) struct Reasoning {
    /// DeepSeek's `reasoning_content`, and the `reasoning` of Ollama and Groq.
    texts: Map<String, Value>,
    /// OpenRouter's blocks.
    details: Vec<Value>,
    /// The text of Mistral's thinking chunks.
    thinking: String,
    signature: Option<Value>,
}

impl Reasoning {
    pub(super) fn add_text(&mut self, key: &str, field: Field<'_>) {
        let Some(more) = field.text() else { return };
        if let Some(Value::String(text)) = self.texts.get_mut(key) {
            text.push_str(&more);
        } else {
            self.texts.insert(key.to_owned(), more.into());
        }
    }

    pub(super) fn add_details(&mut self, field: Field<'_>, streamed: bool) {
        for detail in field.parse::<Vec<Value>>().unwrap_or_default() {
            match self.details.last_mut() {
                Some(last) if streamed && continues_detail(last, &detail) => join_detail(last, &detail),
                _ => self.details.push(detail),
            }
        }
    }

    pub(super) fn add_chunk(&mut self, chunk: &Value) {
        let pieces = chunk["thinking"].as_array().into_iter().flatten();
        self.thinking.extend(pieces.filter_map(|piece| piece["text"].as_str()));
        if chunk["signature"].is_string() {
            self.signature = Some(chunk["signature"].clone());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.texts.values().all(|text| text == "") && self.details.is_empty() && self.thinking.is_empty()
    }

    pub(super) fn into_parts(self) -> Vec<Part> {
        let mut fields = self.texts;
        if !self.details.is_empty() {
            fields.insert("reasoning_details".to_owned(), self.details.into());
        }
        // Beside either of the others, `reasoning` only repeats it.
        if fields.len() > 1 || fields.get("reasoning").is_some_and(|text| text == "") {
            fields.shift_remove("reasoning");
        }
        let mut parts = Vec::new();
        if !fields.is_empty() {
            parts.push(Part::Opaque(Echo::new(fields)));
        }
        if !self.thinking.is_empty() {
            parts.push(Part::Opaque(Echo::new(super::present_fields([
                ("type", Some("thinking".into())),
                ("thinking", Some(json!([{"type": "text", "text": self.thinking}]))),
                ("signature", self.signature),
            ]))));
        }
        parts
    }
}

fn continues_detail(block: &Value, piece: &Value) -> bool {
    block.is_object()
        && piece.is_object()
        && block["type"] == piece["type"]
        && block["index"] == piece["index"]
        && piece.get("data").is_none()
}

/// OpenRouter streams one reasoning block in pieces, and its signature covers the whole text.
fn join_detail(block: &mut Value, piece: &Value) {
    let (Value::Object(block), Value::Object(piece)) = (block, piece) else { return };
    for (key, value) in piece.iter().filter(|(_, value)| !value.is_null() && *value != "") {
        match (block.get_mut(key), value) {
            (Some(Value::String(text)), Value::String(more)) if key == "text" || key == "summary" => {
                text.push_str(more)
            }
            _ => {
                block.insert(key.clone(), value.clone());
            }
        }
    }
}
