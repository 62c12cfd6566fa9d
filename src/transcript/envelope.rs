//! The envelope in which a model sees every tool result.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::media::Attachment;
use crate::text::prefix;

/// The outcome of one call, as the model sees it: `{"success": ..., "data": ..., "error": ...}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ToolResult {
    text: Arc<str>,
    /// The journal has them beside the envelope.
    #[serde(skip)]
    attachments: Option<Arc<Vec<Attachment>>>,
}

const SUCCESS: &str = r#"{"success":true,"data":"#;
const NO_ERROR: &str = r#","error":null}"#;

impl ToolResult {
    fn new(text: String) -> Self {
        Self { text: text.into(), attachments: None }
    }

    /// A success that carries `data`.
    pub fn success(data: &Value) -> Self {
        Self::within(data, usize::MAX).unwrap_or_else(|_| unreachable!("no text is that long"))
    }

    /// A failure, with a message that the model can act on.
    pub fn failure(error: &str) -> Self {
        Self::new(json!({"success": false, "data": null, "error": error}).to_string())
    }

    /// A success if `data` serialises to at most `max_chars` characters, else that serialised data.
    pub(crate) fn within(data: &Value, max_chars: usize) -> Result<Self, String> {
        let mut bytes = Vec::with_capacity(128 + size_hint(data));
        bytes.extend_from_slice(SUCCESS.as_bytes());
        serde_json::to_writer(&mut bytes, data).expect("a value serialises");
        let mut text = String::from_utf8(bytes).expect("JSON is UTF-8");
        let serialised = &text[SUCCESS.len()..];
        if serialised.len() > max_chars && serialised.chars().count() > max_chars {
            return Err(text.split_off(SUCCESS.len()));
        }
        text.push_str(NO_ERROR);
        Ok(Self::new(text))
    }

    /// The start of `serialised` data that was too long.
    pub(crate) fn truncated(serialised: &str, max_chars: usize) -> Self {
        let content = prefix(serialised, max_chars);
        let omitted = serialised[content.len()..].chars().count();
        let data = json!({"truncated": true, "chars_omitted": omitted, "content": content});
        Self::success_with_note(
            &data,
            &format!("result truncated: {omitted} characters are left out; ask for less if you need them"),
        )
    }

    /// A model's summary of data that was too long.
    pub(crate) fn summarized(summary: &str, max_chars: usize) -> Self {
        let data = json!({"summarized": true, "content": prefix(summary, max_chars)});
        Self::success_with_note(&data, "result summarized: it was too long to show whole")
    }

    fn success_with_note(data: &Value, note: &str) -> Self {
        Self::new(json!({"success": true, "data": data, "error": note}).to_string())
    }

    /// Adds a note to a success, unless it has one.
    pub(crate) fn with_note(self, note: &str) -> Self {
        match self.text.strip_suffix(NO_ERROR) {
            Some(start) => Self::new(format!(r#"{start},"error":{}}}"#, json!(note))),
            None => self,
        }
    }

    pub(crate) fn with_attachments(&self, attachments: &[Attachment]) -> Self {
        let attachments = (!attachments.is_empty()).then(|| Arc::new(attachments.to_vec()));
        Self { text: Arc::clone(&self.text), attachments }
    }

    /// The images and PDFs that the model is to see with it.
    pub fn attachments(&self) -> &[Attachment] {
        self.attachments.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The envelope as JSON text.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the call succeeded.
    pub fn is_success(&self) -> bool {
        self.text.starts_with(SUCCESS)
    }

    /// The data of a success.
    ///
    /// # Errors
    ///
    /// The message of a failure.
    pub fn outcome(&self) -> Result<Value, String> {
        let mut envelope: serde_json::Map<_, _> = serde_json::from_str(&self.text).unwrap_or_default();
        if self.is_success() {
            return Ok(envelope.remove("data").unwrap_or_default());
        }
        Err(envelope.get("error").and_then(Value::as_str).unwrap_or_default().to_owned())
    }
}

/// The length of the top-level strings of `data`, which are most of a large result.
/// A buffer of that size seldom has to grow.
fn size_hint(data: &Value) -> usize {
    match data {
        Value::Object(fields) => fields.values().filter_map(Value::as_str).map(str::len).sum(),
        other => other.as_str().map_or(0, str::len),
    }
}
