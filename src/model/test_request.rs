//! A request made without a runtime, for the tests of a client.

use std::sync::OnceLock;

use super::{ClientState, Extras, ExtrasSeen, ModelOptions, Request, RequestPrefix};
use crate::media::Contents;
use crate::transcript::{Message, ToolSpec};

/// Owns what a [`Request`] borrows.
///
/// ```
/// use regie::model::{ModelClient, Scripted, TestRequest};
/// use regie::{Message, Reply};
///
/// # #[tokio::main] async fn main() {
/// let client = Scripted::new([Reply::answer("Hello.")]);
/// let mut asked = TestRequest::new("small", vec![Message::User("Hi".into())]).system("Be brief.");
/// assert_eq!(client.complete(asked.request()).await.unwrap().text(), "Hello.");
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct TestRequest {
    prefix: RequestPrefix,
    messages: Vec<Message>,
    contents: Contents,
    client_state: ClientState,
}

impl TestRequest {
    /// A request to the model with this id, with an output limit of 1,024 tokens.
    pub fn new(model: &str, messages: Vec<Message>) -> Self {
        let prefix = RequestPrefix {
            model: format!("test/{model}").into(),
            model_id: model.to_owned(),
            system: None,
            tools: Vec::new(),
            options: ModelOptions::default(),
            encoded: OnceLock::new(),
            extras: ExtrasSeen::default(),
        };
        Self { prefix, messages, contents: Contents::new(), client_state: ClientState::default() }
    }

    /// Sets the system prompt.
    pub fn system(mut self, prompt: &str) -> Self {
        self.prefix.system = Some(prompt.to_owned());
        self
    }

    /// Offers a tool.
    pub fn tool(mut self, tool: ToolSpec) -> Self {
        self.prefix.tools.push(tool);
        self
    }

    /// The request, for [`ModelClient::complete`](super::ModelClient::complete).
    pub fn request(&mut self) -> Request<'_> {
        Request {
            prefix: &self.prefix,
            messages: &self.messages,
            contents: &self.contents,
            max_output_tokens: 1024,
            is_first_turn: self.messages.len() <= 1,
            left_out: Extras::default(),
            listener: None,
            client_state: &mut self.client_state,
        }
    }
}
