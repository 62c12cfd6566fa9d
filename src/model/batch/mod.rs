//! The providers' batches over HTTP: one call each to create, find, look at, cancel and download one.

mod anthropic;
mod lines;
mod openai;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use reqwest::{Request as HttpRequest, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::lines::ResultLines;
use super::body::{Body, EncodedPrefix, encode_prefix};
use super::cloud::Cloud;
use super::dialect::{Anthropic, Dialect, DialectOptions, Reader};
use super::endpoint::Endpoint;
pub(crate) use super::endpoint::HttpFailure;
use super::vendor::Vendor;
use super::{Api, ModelError, ModelErrorKind, Request, RequestPrefix, Tier, think_tags};
use crate::net::{below, read_bounded};
use crate::transcript::Reply;

/// For one call, which may carry a whole batch.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// How far the provider's clock may be from this machine's.
const CLOCK_SKEW: Duration = Duration::from_secs(15 * 60);
/// Of a hundred batches each.
const MAX_LISTED_PAGES: usize = 500;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchSettings {
    pub(crate) poll: Duration,
    pub(crate) gather: Duration,
    pub(crate) size: usize,
}

impl Default for BatchSettings {
    fn default() -> Self {
        Self { poll: Duration::from_secs(30), gather: Duration::from_secs(10), size: 10_000 }
    }
}

/// One request of a batch.
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) body: Vec<u8>,
    /// Of Anthropic's API. All members of a batch must have the same.
    pub(crate) version: &'static str,
}

/// What became of a member. Its JSON is part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// The body of its reply.
    Reply(String),
    Failed {
        kind: ModelErrorKind,
        message: String,
        is_ambiguous: bool,
    },
    /// It was never sent, or its batch expired, was cancelled or found no room.
    Unserved,
}

impl From<ModelError> for Outcome {
    fn from(error: ModelError) -> Self {
        Self::Failed { kind: error.kind, message: error.short_message(), is_ambiguous: error.is_ambiguous }
    }
}

/// What is known of a batch before the provider has it.
#[derive(Clone, Debug)]
pub(crate) struct Intent {
    pub(crate) label: String,
    pub(crate) requests: usize,
    /// Milliseconds since the Unix epoch.
    pub(crate) sent_at: u64,
    /// The uploaded requests, where the provider takes them as a file.
    pub(crate) file: Option<String>,
}

impl Intent {
    /// In seconds since the Unix epoch, by the provider's clock.
    fn earliest_creation(&self) -> u64 {
        (self.sent_at / 1000).saturating_sub(CLOCK_SKEW.as_secs())
    }

    fn latest_creation(&self) -> u64 {
        self.sent_at / 1000 + (CALL_TIMEOUT + CLOCK_SKEW).as_secs()
    }
}

/// What a provider's list says of a batch whose creation was not acknowledged.
pub(crate) enum Found {
    Certainly(String),
    /// Only their results can tell whether one of them is it. With none, it was never made.
    Perhaps(Vec<String>),
}

pub(crate) enum BatchState {
    Open,
    /// With the ids of what there is to download.
    Ended(Vec<String>),
    /// It was accepted, and then found no room in the provider's queue.
    QueueFull,
    Refused(ModelError),
}

pub(crate) struct BatchClient {
    /// At the provider's base URL.
    endpoint: Endpoint,
    path: &'static str,
    encode_body: fn(&mut Request<'_>, DialectOptions) -> Body,
    encode_prefix: fn(&RequestPrefix, DialectOptions) -> EncodedPrefix,
    read_reply: fn(&str) -> Result<Reply, ModelError>,
}

impl BatchClient {
    pub(super) fn new<D: Dialect>(mut endpoint: Endpoint) -> Self {
        endpoint.options.stream = false;
        Self {
            endpoint,
            path: D::PATH,
            encode_body: Body::new::<D>,
            encode_prefix: encode_prefix::<D>,
            read_reply: D::Reader::whole,
        }
    }

    /// These vendors' and clouds' batches have other routes.
    pub(super) fn is_offered(&self) -> bool {
        !matches!(self.endpoint.options.vendor, Vendor::Gemini | Vendor::OpenRouter | Vendor::Mistral)
            && !matches!(self.endpoint.options.cloud, Some(Cloud::Bedrock | Cloud::Vertex))
    }

    fn is_anthropic(&self) -> bool {
        self.endpoint.options.api == Api::Anthropic
    }

    /// `request` must have a prefix that is used for batches alone.
    pub(crate) fn encode(&self, id: String, mut request: Request<'_>) -> Member {
        let options = self.endpoint.options;
        let body = (self.encode_body)(&mut request, options).to_vec();
        Member { id, body, version: if self.is_anthropic() { Anthropic::version(request.prefix, options) } else { "" } }
    }

    /// A failure in a batch is never billed, but a reply that cannot be read is.
    pub(crate) fn decode(&self, prefix: &RequestPrefix, outcome: Outcome) -> Result<Reply, ModelError> {
        let mut reply = match outcome {
            Outcome::Reply(body) => (self.read_reply)(&body).map_err(ModelError::maybe_billed)?,
            Outcome::Failed { kind, message, is_ambiguous } => {
                return Err(ModelError { is_ambiguous, ..ModelError::new(kind, message) });
            }
            Outcome::Unserved => return Err(ModelError::new(ModelErrorKind::NotSent, "no batch has served it")),
        };
        think_tags::remove(&mut reply);
        match prefix.encoded.get() {
            Some(encoded) => encoded.declared.restore(&mut reply),
            // It is not kept, since this prefix may be one for streams.
            None => (self.encode_prefix)(prefix, self.endpoint.options).declared.restore(&mut reply),
        }
        reply.billing.get_or_insert_default().tier = Some(Tier::Batch.to_string());
        Ok(reply)
    }

    /// Returns the file's id, where the provider needs one. Nothing is run or billed yet.
    pub(crate) async fn upload(&self, members: &[Member]) -> Result<Option<String>, HttpFailure> {
        if self.is_anthropic() { Ok(None) } else { openai::upload(self, members).await.map(Some) }
    }

    /// Returns the batch's id. It must not be repeated while its outcome is unknown.
    pub(crate) async fn create(&self, intent: &Intent, members: &[Member]) -> Result<String, HttpFailure> {
        if self.is_anthropic() { anthropic::create(self, members).await } else { openai::create(self, intent).await }
    }

    pub(crate) async fn find(&self, intent: &Intent) -> Result<Found, HttpFailure> {
        if self.is_anthropic() { anthropic::find(self, intent).await } else { openai::find(self, intent).await }
    }

    pub(crate) async fn state(&self, id: &str) -> Result<BatchState, HttpFailure> {
        if self.is_anthropic() { anthropic::state(self, id).await } else { openai::state(self, id).await }
    }

    pub(crate) async fn cancel(&self, id: &str) -> Result<(), HttpFailure> {
        self.call::<serde::de::IgnoredAny>(self.request(Method::POST, self.batch_url(&[id, "cancel"]))).await.map(drop)
    }

    /// `source` is one of the ids of an [ended](BatchState::Ended) batch.
    pub(crate) async fn download(&self, source: &str) -> Result<ResultLines<'_>, HttpFailure> {
        // Anthropic names an address for them, which is not followed, since the key would go along.
        if self.is_anthropic() {
            ResultLines::open(self, self.batch_url(&[source, "results"]), anthropic::read_line).await
        } else {
            ResultLines::open(self, below(&self.endpoint.url, ["files", source, "content"]), openai::read_line).await
        }
    }

    /// Removes a file of requests or results. One that stays expires within a month.
    pub(crate) async fn delete_file(&self, id: &str) {
        if !self.is_anthropic() {
            let request = self.request(Method::DELETE, below(&self.endpoint.url, ["files", id]));
            let _ = self.call::<serde::de::IgnoredAny>(request).await;
        }
    }

    fn batch_url(&self, rest: &[&str]) -> Url {
        let root: &[&str] = if self.is_anthropic() { &["v1", "messages", "batches"] } else { &["batches"] };
        below(&self.endpoint.url, root.iter().chain(rest).copied())
    }

    fn request(&self, method: Method, url: Url) -> HttpRequest {
        let mut request = HttpRequest::new(method, url);
        request.headers_mut().clone_from(&self.endpoint.headers);
        request
    }

    fn post_json(&self, url: Url, body: impl Into<Bytes>) -> HttpRequest {
        let mut request = self.request(Method::POST, url);
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(body.into().into());
        request
    }

    async fn send(&self, client: &reqwest::Client, mut request: HttpRequest) -> Result<reqwest::Response, HttpFailure> {
        if self.is_anthropic() {
            let version = HeaderValue::from_static(Anthropic::CURRENT_VERSION);
            request.headers_mut().entry("anthropic-version").or_insert(version);
        }
        let sent = tokio::time::timeout(CALL_TIMEOUT, self.endpoint.send(client, request, &Body::default())).await;
        sent.map_err(|_| ModelError::timed_out("the provider did not answer about a batch"))?
    }

    async fn call<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, HttpFailure> {
        let stream = self.endpoint.stream()?;
        let mut response = self.send(&stream.client, request).await?;
        let body =
            tokio::time::timeout(self.endpoint.idle_timeout, read_bounded(&mut response, MAX_ANSWER_BYTES)).await;
        let Ok(Ok(body)) = body else { return Err(ModelError::broken("an answer about a batch broke off").into()) };
        let unreadable = |error| ModelError::broken(format!("an answer about a batch cannot be read: {error}"));
        Ok(serde_json::from_slice(&body).map_err(unreadable)?)
    }

    /// Visits the provider's batches, newest first, while `visit` returns the id of the one that it was given.
    async fn list<T: DeserializeOwned>(
        &self,
        cursor_name: &str,
        mut visit: impl FnMut(T) -> Option<String>,
    ) -> Result<(), HttpFailure> {
        let mut cursor: Option<String> = None;
        for _ in 0..MAX_LISTED_PAGES {
            let mut url = self.batch_url(&[]);
            url.query_pairs_mut().append_pair("limit", "100").extend_pairs(cursor.iter().map(|id| (cursor_name, id)));
            let page: Page<T> = self.call(self.request(Method::GET, url)).await?;
            for batch in page.data {
                cursor = visit(batch);
                if cursor.is_none() {
                    return Ok(());
                }
            }
            if !page.has_more {
                return Ok(());
            }
        }
        Err(ModelError::broken("the provider's list of batches is too long to search").into())
    }
}

#[derive(Deserialize)]
struct Page<T> {
    data: Vec<T>,
    #[serde(default)]
    has_more: bool,
}

#[derive(Deserialize)]
struct Created {
    id: String,
}

impl fmt::Debug for BatchClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchClient").field("path", &self.path).finish_non_exhaustive()
    }
}
