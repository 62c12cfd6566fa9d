//! A model that says what a test tells it to.

use std::time::Duration;

use async_trait::async_trait;

use super::{Model, ModelClient, ModelError, ModelErrorKind, Request};
use crate::transcript::{Message, Reply};
use crate::usage::Usage;

type Script = dyn Fn(&Request<'_>) -> Result<Reply, ModelError> + Send + Sync;

/// A model for tests. It needs no network, and works under tokio's paused clock.
///
/// A reply without usage is counted as 100 tokens in and 10 out.
///
/// ```
/// use regie::{Reply, model::Scripted};
/// use serde_json::json;
///
/// let model = Scripted::new([Reply::call("get_weather", json!({"city": "Bonn"})), Reply::answer("Sunny.")]).into_model();
/// assert_eq!(model.name(), "scripted/model");
/// ```
#[must_use]
pub struct Scripted {
    script: Box<Script>,
    latency: Duration,
}

impl Scripted {
    /// Gives every conversation these replies, one for each turn.
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        Self::from_fn(move |request| {
            let turn = request.messages().iter().filter(|message| matches!(message, Message::Assistant { .. })).count();
            let ran_out = || ModelError::new(ModelErrorKind::Rejected, format!("the script has no reply {}", turn + 1));
            replies.get(turn).cloned().ok_or_else(ran_out)
        })
    }

    /// Answers each request with what `script` makes of it.
    pub fn from_fn(script: impl Fn(&Request<'_>) -> Result<Reply, ModelError> + Send + Sync + 'static) -> Self {
        Self { script: Box::new(script), latency: Duration::ZERO }
    }

    /// Takes this long over each reply.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.latency = latency;
        self
    }

    /// The model `scripted/model`. For another name, pass the script to [`Model::new`].
    pub fn into_model(self) -> Model {
        Model::new("scripted", "model", self)
    }
}

#[async_trait]
impl ModelClient for Scripted {
    fn takes_attachments(&self) -> bool {
        true
    }

    async fn complete(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        let reply = (self.script)(&request);
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        let mut reply = reply?;
        reply.usage.get_or_insert(Usage::new(100, 10));
        request.stream_text(&reply.text());
        Ok(reply)
    }
}

crate::text::debug_only!(Scripted, latency);
