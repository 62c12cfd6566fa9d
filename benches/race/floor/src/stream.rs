//! Reads a streamed reply: parses each event in place, and gathers the text and the calls.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// serde borrows a `Cow` only where it is a field itself, and not inside an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Choices<'a>,
}

/// No choice or one, without the allocation of a `Vec`.
#[derive(Deserialize)]
struct Choices<'a> {
    #[serde(borrow, default)]
    first: Option<Choice<'a>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Delta<'a>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow, default)]
    tool_calls: Vec<CallDelta<'a>>,
}

#[derive(Deserialize)]
struct CallDelta<'a> {
    index: usize,
    id: Option<&'a str>,
    #[serde(borrow)]
    function: FunctionDelta<'a>,
}

#[derive(Deserialize)]
struct FunctionDelta<'a> {
    name: Option<&'a str>,
    #[serde(borrow)]
    arguments: Text<'a>,
}

#[derive(Default, Serialize)]
#[serde(tag = "role", rename = "assistant")]
pub struct Message {
    pub content: String,
    pub tool_calls: Vec<Call>,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "function")]
pub struct Call {
    pub id: String,
    pub function: Function,
}

#[derive(Default, Serialize)]
pub struct Function {
    name: String,
    pub arguments: String,
}

impl Message {
    pub async fn read(mut response: reqwest::Response) -> Self {
        let mut message = Self::default();
        // Only a line that is split between chunks is copied.
        let mut partial = Vec::new();
        while let Some(chunk) = response.chunk().await.unwrap() {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &chunk) {
                if partial.is_empty() {
                    message.add(&chunk[start..end]);
                } else {
                    partial.extend_from_slice(&chunk[start..end]);
                    message.add(&partial);
                    partial.clear();
                }
                start = end + 1;
            }
            partial.extend_from_slice(&chunk[start..]);
        }
        message
    }

    fn add(&mut self, line: &[u8]) {
        let Some(data) = line.strip_prefix(b"data: ").filter(|&data| data != b"[DONE]") else { return };
        let event: Event = serde_json::from_str(str::from_utf8(data).unwrap()).unwrap();
        let Some(Choice { delta }) = event.choices.first else { return };
        if let Some(Text(text)) = delta.content {
            self.content.push_str(&text);
        }
        for piece in delta.tool_calls {
            if piece.index == self.tool_calls.len() {
                self.tool_calls.push(Call::default());
            }
            let call = &mut self.tool_calls[piece.index];
            call.id.push_str(piece.id.unwrap_or_default());
            call.function.name.push_str(piece.function.name.unwrap_or_default());
            call.function.arguments.push_str(&piece.function.arguments.0);
        }
    }
}
