//! The envelope in which a model sees every tool result.

use std::cell::Cell;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::media::Attachment;
use crate::text::prefix;

/// The outcome of one call, as the model sees it: `{"success": ..., "data": ..., "error": ...}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    #[serde(rename = "result")]
    text: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attachments: Option<Arc<Vec<Attachment>>>,
}

const SUCCESS: &str = r#"{"success":true,"data":"#;
const NO_ERROR: &str = r#","error":null}"#;
/// How the notes on shortened data start. Stores hold them, so they must not change.
const TRUNCATED: &str = "result truncated";
const SUMMARIZED: &str = "result summarized";

thread_local! {
    /// A result is written here and then copied, so that it costs one allocation of its own size.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}
const MAX_KEPT_BYTES: usize = 64 << 10;

impl ToolResult {
    fn new(text: String) -> Self {
        Self { text: text.into(), attachments: None }
    }

    /// A success that carries `data`.
    pub fn success(data: &Value) -> Self {
        Self::of(data).expect("a value serialises")
    }

    /// A failure, with a message that the model can act on.
    pub fn failure(error: &str) -> Self {
        Self::new(json!({"success": false, "data": null, "error": error}).to_string())
    }

    /// A success that carries any `data`.
    pub(crate) fn of(data: &impl Serialize) -> Result<Self, serde_json::Error> {
        let mut bytes = BUFFER.take();
        bytes.clear();
        bytes.extend_from_slice(SUCCESS.as_bytes());
        serde_json::to_writer(&mut bytes, data)?;
        bytes.extend_from_slice(NO_ERROR.as_bytes());
        let text = str::from_utf8(&bytes).expect("JSON is UTF-8").into();
        if bytes.capacity() <= MAX_KEPT_BYTES {
            BUFFER.set(bytes);
        }
        Ok(Self { text, attachments: None })
    }

    /// The serialised data of a success without a note.
    pub(crate) fn data(&self) -> Option<&str> {
        self.text.strip_prefix(SUCCESS)?.strip_suffix(NO_ERROR)
    }

    /// The same result if its data has at most `max_chars` characters, else that serialised data.
    pub(crate) fn within(self, max_chars: usize) -> Result<Self, String> {
        match self.data() {
            Some(data) if data.len() > max_chars && data.chars().count() > max_chars => Err(data.to_owned()),
            _ => Ok(self),
        }
    }

    /// The start of `serialised` data that was too long.
    pub(crate) fn truncated(serialised: &str, max_chars: usize) -> Self {
        let content = prefix(serialised, max_chars);
        let omitted = serialised[content.len()..].chars().count();
        let data = json!({"truncated": true, "chars_omitted": omitted, "content": content});
        Self::success_with_note(
            &data,
            &format!("{TRUNCATED}: {omitted} characters are left out; ask for less if you need them"),
        )
    }

    /// A model's summary of data that was too long.
    pub(crate) fn summarized(summary: &str, max_chars: usize) -> Self {
        let data = json!({"summarized": true, "content": prefix(summary, max_chars)});
        Self::success_with_note(&data, &format!("{SUMMARIZED}: it was too long to show whole"))
    }

    /// Whether it holds only the start or a summary of its tool's data.
    pub(crate) fn is_shortened(&self) -> bool {
        if !self.is_success() || self.data().is_some() {
            return false;
        }
        let envelope = crate::json::parse_data(self.as_str()).unwrap_or_default();
        envelope["error"].as_str().is_some_and(|note| note.starts_with(TRUNCATED) || note.starts_with(SUMMARIZED))
    }

    fn success_with_note(data: &Value, note: &str) -> Self {
        Self::new(json!({"success": true, "data": data, "error": note}).to_string())
    }

    /// Adds a note to a success, after any that it has.
    pub(crate) fn with_note(self, note: &str) -> Self {
        let quoted = json!(note).to_string();
        match (self.text.strip_suffix(NO_ERROR), self.text.strip_suffix("\"}")) {
            (Some(start), _) => Self::new(format!(r#"{start},"error":{quoted}}}"#)),
            (None, Some(open_note)) => Self::new(format!("{open_note}; {}}}", &quoted[1..])),
            (None, None) => self,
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
        let mut envelope = crate::json::parse_data(self.as_str()).unwrap_or_default();
        if self.is_success() {
            return Ok(envelope.get_mut("data").map(Value::take).unwrap_or_default());
        }
        Err(envelope["error"].as_str().unwrap_or_default().to_owned())
    }
}
