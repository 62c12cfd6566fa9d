//! One attempt at a reply over HTTP, in any dialect.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method};
use reqwest::Response;

use super::stream::{Chunks, read_stream};
use super::{
    Body, Dialect, Endpoint, ModelClient, ModelError, ModelErrorKind, Reader, Request, TextListener, classify,
    think_tags,
};
use crate::net::{BodyError, read_bounded};
use crate::transcript::{Billing, Reply};

const MAX_REPLY_BYTES: usize = 16 << 20;
/// A stream spends some two hundred bytes on each token.
const MAX_STREAM_BYTES: usize = 64 << 20;
/// The header in which Gemini names the tier that served a request.
const GEMINI_TIER: HeaderName = HeaderName::from_static("x-gemini-service-tier");

pub(super) struct HttpClient<D> {
    endpoint: Arc<Endpoint>,
    dialect: PhantomData<D>,
}

#[async_trait]
impl<D: Dialect> ModelClient for HttpClient<D> {
    async fn complete(&self, mut request: Request<'_>) -> Result<Reply, ModelError> {
        self.attempt(&mut request).await.map_err(|error| self.endpoint.hide_secrets(error))
    }

    fn takes_attachments(&self) -> bool {
        true
    }
}

impl<D: Dialect> HttpClient<D> {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { endpoint: Arc::new(endpoint), dialect: PhantomData }
    }

    async fn attempt(&self, request: &mut Request<'_>) -> Result<Reply, ModelError> {
        let stream = self.endpoint.stream()?;
        let body = Body::new::<D>(request, &self.endpoint.options);
        let response = match self.endpoint.send(&stream.client, self.encode(request, &body), &body).await {
            Ok(response) => response,
            Err(failure) => {
                if failure.status.is_none() {
                    stream.handle_broken_connection();
                }
                request.client_state.header_limits = classify::header_limits(&failure.headers);
                return Err(failure.error);
            }
        };
        drop(body);
        stream.handle_response(response.version());
        request.client_state.header_limits = classify::header_limits(response.headers());
        let idle_timeout = request.prefix.options.tier.at_least_its_wait(self.endpoint.idle_timeout);
        let tier = response.headers().get(GEMINI_TIER).and_then(|tier| tier.to_str().ok()).map(Box::<str>::from);
        // Boxed, because a request that waits for its response should not hold the memory to read one.
        let mut reply = Box::pin(self.read(response, idle_timeout, request.listener, &request.prefix.model_id)).await?;
        if let Some(name) = reply.model.as_mut().filter(|name| **name != request.prefix.model_id) {
            self.endpoint.hide_key(name).await;
        }
        if let Some(tier) = tier {
            let billing = reply.billing.take().unwrap_or_default();
            reply.billing = Billing { tier: Some(tier.to_lowercase()), ..*billing }.if_unusual();
        }
        if let Some(encoded) = request.prefix.encoded.get() {
            encoded.declared.restore(&mut reply);
        }
        Ok(reply)
    }

    fn encode(&self, request: &Request<'_>, body: &Body) -> reqwest::Request {
        let mut encoded = reqwest::Request::new(Method::POST, self.endpoint.url.clone());
        *encoded.headers_mut() = self.endpoint.headers.clone();
        D::add_headers(encoded.headers_mut(), request.prefix, &self.endpoint.options.without(request.left_out));
        *encoded.body_mut() = Some(reqwest::Body::wrap(body.clone()));
        encoded
    }

    async fn read(
        &self,
        mut response: Response,
        idle_timeout: Duration,
        listener: Option<&Arc<dyn TextListener>>,
        model_id: &str,
    ) -> Result<Reply, ModelError> {
        let without_reasoning = |mut reply| {
            think_tags::remove(&mut reply, model_id);
            reply
        };
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            let chunks = bounded_chunks(response, Arc::clone(&self.endpoint));
            return Box::pin(read_stream::<D::Reader>(chunks, idle_timeout, listener.cloned()))
                .await
                .map(without_reasoning);
        }
        let body = read_bounded(&mut response, MAX_REPLY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => too_large(MAX_REPLY_BYTES),
            BodyError::Broken(error) => self.endpoint.transport_error(error),
        })?;
        // Some servers send a stream under another content type.
        if [b"data:".as_slice(), b"event:"].iter().any(|field| body.trim_ascii_start().starts_with(field)) {
            let chunks = stream::iter([Ok(body)]);
            return Box::pin(read_stream::<D::Reader>(chunks, idle_timeout, listener.cloned()))
                .await
                .map(without_reasoning);
        }
        let reply = match std::str::from_utf8(&body) {
            Ok(text) => without_reasoning(D::Reader::whole(text)?),
            Err(error) => return Err(ModelError::broken(format!("the reply is not UTF-8: {error}"))),
        };
        if let Some(listener) = listener {
            listener.hear(&reply.text());
        }
        Ok(reply)
    }
}

/// The chunks of a streamed body, which turn into errors beyond [`MAX_STREAM_BYTES`].
fn bounded_chunks(mut response: Response, endpoint: Arc<Endpoint>) -> impl Chunks {
    let mut received = 0;
    stream::poll_fn(move |context| {
        let chunk = match ready!(pin!(response.chunk()).poll(context)) {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Poll::Ready(None),
            Err(error) => return Poll::Ready(Some(Err(endpoint.transport_error(error)))),
        };
        received += chunk.len();
        Poll::Ready(Some(if received > MAX_STREAM_BYTES { Err(too_large(MAX_STREAM_BYTES)) } else { Ok(chunk) }))
    })
}

fn too_large(limit: usize) -> ModelError {
    ModelError::new(ModelErrorKind::Rejected, format!("the reply is larger than {} MiB", limit >> 20)).maybe_billed()
}
