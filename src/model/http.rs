//! One attempt at a reply over HTTP, in any dialect.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{self, Either};
use futures::stream::{self, BoxStream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use reqwest::{Response, Url};
use secrecy::{ExposeSecret, SecretString};
use sse_stream::SseByteStream;
use tokio::time::{Instant, sleep, timeout};

use super::body::Body;
use super::connections::Connections;
use super::dialect::{Dialect, DialectOptions, Reader};
use super::think_tags::{self, StreamFilter};
use super::{ModelClient, ModelError, ModelErrorKind, Request, classify};
use crate::net::{BodyError, is_out_of_descriptors, read_bounded};
use crate::text::with_causes;
use crate::transcript::Reply;

const MAX_REPLY_BYTES: usize = 16 << 20;
/// A stream spends some two hundred bytes on each token.
const MAX_STREAM_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long to wait for the end of a stream after its last event, so that its connection is reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// A shorter header value is no key, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 8;

pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) secrets: Vec<SecretString>,
    pub(super) options: DialectOptions,
    pub(super) idle_timeout: Duration,
    pub(super) connections: Arc<Connections>,
}

pub(super) struct HttpClient<D> {
    endpoint: Endpoint,
    dialect: PhantomData<D>,
}

#[async_trait]
impl<D: Dialect> ModelClient for HttpClient<D> {
    async fn complete(&self, mut request: Request<'_>) -> Result<Reply, ModelError> {
        self.attempt(&mut request).await.map_err(|error| self.hide_secrets(error))
    }
}

impl<D: Dialect> HttpClient<D> {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { endpoint, dialect: PhantomData }
    }

    async fn attempt(&self, request: &mut Request<'_>) -> Result<Reply, ModelError> {
        let stream = self.endpoint.connections.stream();
        let stream = stream.map_err(|error| {
            let kind = if is_out_of_descriptors(&error) { ModelErrorKind::NotSent } else { ModelErrorKind::Unusable };
            ModelError::new(kind, with_causes(&error))
        })?;
        let response =
            stream.client.execute(self.encode(request)).await.map_err(|error| self.transport_error(error))?;
        request.client_state.header_limits = classify::header_limits(response.headers());
        // Boxed, because a request that waits for its response should not hold the memory to read one.
        let mut reply = Box::pin(self.read(response, request.on_text)).await?;
        if let Some(encoded) = request.prefix.encoded.get() {
            encoded.declared.restore(&mut reply);
        }
        Ok(reply)
    }

    fn encode(&self, request: &mut Request<'_>) -> reqwest::Request {
        let mut encoded = reqwest::Request::new(Method::POST, self.endpoint.url.clone());
        *encoded.headers_mut() = self.endpoint.headers.clone();
        D::add_headers(encoded.headers_mut(), request.prefix);
        *encoded.body_mut() = Some(reqwest::Body::wrap(Body::new::<D>(request, self.endpoint.options)));
        encoded
    }

    async fn read(&self, mut response: Response, on_text: &(dyn Fn(&str) + Sync)) -> Result<Reply, ModelError> {
        let idle_timeout = self.endpoint.idle_timeout;
        if !response.status().is_success() {
            let body = timeout(idle_timeout, read_bounded(&mut response, MAX_ERROR_BYTES)).await;
            let body = body.ok().and_then(Result::ok).unwrap_or_default();
            return Err(classify::from_status(
                response.status().as_u16(),
                response.headers(),
                &String::from_utf8_lossy(&body),
            ));
        }
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Box::pin(read_stream::<D::Reader>(self.bounded_chunks(response), idle_timeout, on_text)).await;
        }
        let body = read_bounded(&mut response, MAX_REPLY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => too_large(MAX_REPLY_BYTES),
            BodyError::Broken(error) => self.transport_error(error),
        })?;
        // Some servers send a stream under another content type.
        if [b"data:".as_slice(), b"event:"].iter().any(|field| body.trim_ascii_start().starts_with(field)) {
            return Box::pin(read_stream::<D::Reader>(stream::iter([Ok(body)]).boxed(), idle_timeout, on_text)).await;
        }
        let mut reply = match std::str::from_utf8(&body) {
            Ok(text) => D::Reader::whole(text)?,
            Err(error) => return Err(ModelError::broken(format!("the reply is not UTF-8: {error}"))),
        };
        think_tags::remove(&mut reply);
        on_text(&reply.text());
        Ok(reply)
    }

    /// The chunks of a streamed body, which turn into errors beyond [`MAX_STREAM_BYTES`].
    fn bounded_chunks(&self, response: Response) -> BoxStream<'_, Result<Bytes, ModelError>> {
        let chunks = stream::unfold((response, 0), move |(mut response, mut received)| async move {
            let mut chunk = response.chunk().await.transpose()?.map_err(|error| self.transport_error(error));
            received += chunk.as_ref().map_or(0, Bytes::len);
            if received > MAX_STREAM_BYTES {
                chunk = Err(too_large(MAX_STREAM_BYTES));
            }
            Some((chunk, (response, received)))
        });
        chunks.boxed()
    }

    /// Some providers quote the key that they refuse.
    fn hide_secrets(&self, mut error: ModelError) -> ModelError {
        for secret in self.endpoint.secrets.iter().map(ExposeSecret::expose_secret) {
            if secret.len() >= SHORTEST_SECRET {
                error.message = error.message.replace(secret, "[hidden]");
            }
        }
        error
    }

    fn transport_error(&self, error: reqwest::Error) -> ModelError {
        // The URL may hold credentials. Its origin does not.
        let origin = self.endpoint.url.origin().ascii_serialization();
        let never_sent = error.is_connect();
        let is_local = is_out_of_descriptors(&error);
        let cause = with_causes(&error.without_url());
        if !never_sent {
            return ModelError::broken(format!("the connection to {origin} broke: {cause}"));
        }
        let kind = if is_local { ModelErrorKind::NotSent } else { ModelErrorKind::Unreachable };
        ModelError::new(kind, format!("cannot connect to {origin}: {cause}"))
    }
}

fn too_large(limit: usize) -> ModelError {
    ModelError::new(ModelErrorKind::Rejected, format!("the reply is larger than {} MiB", limit >> 20)).maybe_billed()
}

/// Reads a reply from server-sent events. A stream that fails may have been billed, unless it only holds a refusal.
pub(super) async fn read_stream<R: Reader>(
    chunks: BoxStream<'_, Result<Bytes, ModelError>>,
    idle_timeout: Duration,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, ModelError> {
    let has_new_bytes = AtomicBool::new(false);
    let chunks = chunks.inspect(|_| has_new_bytes.store(true, Ordering::Relaxed));
    // A last event whose blank line is missing would otherwise be lost.
    let chunks = chunks.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    let mut events = SseByteStream::new(chunks);
    let mut reader = R::default();
    let mut filter = StreamFilter::default();
    let mut has_started = false;
    // One timer for the whole stream, since resetting it is far cheaper than making a new one.
    let mut idle_timer = pin!(sleep(idle_timeout));
    loop {
        let Either::Left((event, _)) = future::select(events.next(), idle_timer.as_mut()).await else {
            // Comments show that a slow start is alive. Later they would only hide a model that has stalled.
            if !has_started && has_new_bytes.swap(false, Ordering::Relaxed) {
                idle_timer.set(sleep(idle_timeout));
                continue;
            }
            let silent_for = humantime::format_duration(idle_timeout);
            return Err(ModelError::timed_out(format!("the stream was silent for {silent_for}")));
        };
        if let Some(deadline) = Instant::now().checked_add(idle_timeout) {
            idle_timer.as_mut().reset(deadline);
        }
        let data = match event {
            Some(Ok(event)) => event.data.unwrap_or_default(),
            Some(Err(sse_stream::Error::Body(error))) => {
                return Err(match error.downcast::<ModelError>() {
                    Ok(error) => *error,
                    Err(other) => ModelError::broken(other.to_string()),
                });
            }
            Some(Err(error)) => return Err(ModelError::broken(format!("the stream is malformed: {error}"))),
            None if reader.is_complete() => break,
            None => return Err(ModelError::broken("the stream ended before the reply did")),
        };
        // Some servers keep a stream alive with a bare word.
        if !data.trim_start().starts_with(['{', '[']) {
            continue;
        }
        has_started = true;
        if read_event(&mut reader, &mut filter, &data, on_text)?.is_break() {
            let _ = timeout(DRAIN_TIMEOUT, events.count()).await;
            break;
        }
    }
    filter.finish(on_text);
    let mut reply = reader.finish()?;
    think_tags::remove(&mut reply);
    Ok(reply)
}

fn read_event(
    reader: &mut impl Reader,
    filter: &mut StreamFilter,
    data: &str,
    on_text: &dyn Fn(&str),
) -> Result<ControlFlow<()>, ModelError> {
    let filter = RefCell::new(filter);
    let flow = reader.event(data, &|text| filter.borrow_mut().pass(text, on_text));
    flow.map_err(|error| error.after_output(reader.has_output()))
}
