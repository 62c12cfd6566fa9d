//! The three wire formats, each as its provider reads and writes it.

mod chat;
mod messages;
mod responses;

use std::time::Instant;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::reply::{ApiError, Call};
use super::request::Offer;
use super::{KEY, Request, Stop, Usage};

/// The error says why a request is malformed.
pub(super) type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        match $holds {
            true => {}
            false => return Err(format!($($why)+)),
        }
    };
}
pub(super) use ensure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Messages,
    Chat,
    Responses,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire {
    pub dialect: Dialect,
    pub stream: bool,
}

impl Wire {
    pub fn all() -> impl Iterator<Item = Self> {
        Dialect::ALL.into_iter().flat_map(Dialect::both_ways)
    }
}

impl From<Dialect> for Wire {
    fn from(dialect: Dialect) -> Self {
        Self { dialect, stream: true }
    }
}

/// A reply with everything settled but its format.
pub(super) struct Draft {
    pub serial: usize,
    pub model: String,
    pub text: String,
    pub calls: Vec<Call>,
    pub seal: Option<String>,
    pub stop: Stop,
    pub usage: Usage,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Messages, Self::Chat, Self::Responses];

    pub fn plain(self) -> Wire {
        Wire { dialect: self, stream: false }
    }

    pub fn both_ways(self) -> [Wire; 2] {
        [self.into(), self.plain()]
    }

    /// A different dialect. Going through all of them, each is once the first and once the other.
    pub fn other(self) -> Self {
        Self::ALL[(self as usize + 1) % 3]
    }

    pub(super) fn at(path: &str) -> Option<Self> {
        match path {
            "/v1/messages" => Some(Self::Messages),
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/responses" => Some(Self::Responses),
            _ => None,
        }
    }

    pub(super) fn read(self, headers: &HeaderMap, body: &[u8]) -> Checked<Request> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let has_key = header("authorization").strip_prefix("Bearer ") == Some(KEY);
        ensure!(has_key || (self == Self::Messages && header("x-api-key") == KEY), "the key is missing or wrong");
        let body: Value = serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
        ensure!(body["tools"] != json!([]), "`tools` is an empty list");
        ensure!(body["tool_choice"].is_null() || body["tools"].is_array(), "`tool_choice` comes without tools");
        let mut request = Request {
            dialect: self,
            body: Value::Null,
            model: string(&body, "model")?,
            stream: body["stream"] == true,
            max_output: 0,
            system: String::new(),
            tools: Vec::new(),
            items: Vec::new(),
            files: Vec::new(),
            at: Instant::now(),
            attempt: 0,
            in_flight: 0,
            cost: 0.0,
        };
        let mut text_only = body.clone();
        self.take_files(&mut text_only, &mut request.files)?;
        match self {
            Self::Messages => messages::read(&text_only, header("anthropic-version"), &mut request)?,
            Self::Chat => chat::read(&text_only, &mut request)?,
            Self::Responses => responses::read(&text_only, &mut request)?,
        }
        ensure!(request.max_output > 0, "there is no output limit");
        Ok(Request { body, ..request })
    }

    /// Removes the image and PDF parts beneath `value`, and gives each as a data URL.
    fn take_files(self, value: &mut Value, files: &mut Vec<String>) -> Checked {
        if let Value::Object(fields) = value {
            let conversation = ["messages", "input", "content", "output"];
            let mut lists = fields.iter_mut().filter(|(key, _)| conversation.contains(&key.as_str()));
            return lists.try_for_each(|(_, list)| self.take_files(list, files));
        }
        let Value::Array(parts) = value else { return Ok(()) };
        for mut part in std::mem::take(parts) {
            match (self, part["type"].as_str().unwrap_or_default()) {
                (Self::Messages, "image" | "document") => {
                    let source = &part["source"];
                    files.push(format!("data:{};base64,{}", string(source, "media_type")?, string(source, "data")?));
                }
                (Self::Chat, "image_url") => files.push(string(&part["image_url"], "url")?),
                (Self::Chat, "file") => files.push(string(&part["file"], "file_data")?),
                (Self::Responses, "input_image") => files.push(string(&part, "image_url")?),
                (Self::Responses, "input_file") => files.push(string(&part, "file_data")?),
                _ => {
                    self.take_files(&mut part, files)?;
                    parts.push(part);
                }
            }
        }
        Ok(())
    }

    pub(super) fn write(self, draft: &Draft, streamed: bool) -> Vec<Value> {
        match (self, streamed) {
            (Self::Messages, false) => vec![messages::whole(draft)],
            (Self::Messages, true) => messages::events(draft),
            (Self::Chat, false) => vec![chat::whole(draft)],
            (Self::Chat, true) => chat::events(draft),
            (Self::Responses, false) => vec![responses::whole(draft)],
            (Self::Responses, true) => responses::events(draft),
        }
    }

    pub(super) fn error(self, ApiError { code, message, .. }: &ApiError) -> Value {
        match self {
            Self::Messages => json!({"type": "error", "error": {"type": code, "message": message}}),
            _ => json!({"error": {"message": message, "type": code, "param": null, "code": code}}),
        }
    }
}

fn string(object: &Value, key: &str) -> Checked<String> {
    object[key].as_str().map(str::to_owned).ok_or_else(|| format!("`{key}` must be a string in {object}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content that is a string, or a list of parts of this type.
fn text(content: &Value, part_type: &str) -> Checked<String> {
    let part = |part: &Value| {
        ensure!(part["type"] == part_type, "{part} must have the type `{part_type}`");
        string(part, "text")
    };
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => parts.iter().map(part).collect(),
        other => Err(format!("{other} is no content")),
    }
}

fn offer(request: &mut Request, tool: &Value, schema_key: &str) -> Checked {
    let name = string(tool, "name")?;
    let is_legal =
        (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    ensure!(is_legal && !request.tool_names().contains(&name.as_str()), "the tool name `{name}` is illegal or taken");
    ensure!(tool[schema_key]["type"] == "object", "the tool `{name}` must take an object");
    let description = string(tool, "description").unwrap_or_default();
    request.tools.push(Offer { name, description, schema: tool[schema_key].to_string() });
    Ok(())
}

/// The two deltas in which a stream brings this text.
fn halves(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty())
}
