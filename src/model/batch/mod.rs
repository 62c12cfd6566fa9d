//! The providers' batches over HTTP: one call each to create, find, look at, cancel and download one.

mod anthropic;
mod lines;
mod openai;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use reqwest::{Request as HttpRequest, Url};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) use self::lines::ResultLines;
use super::body::{Body, EncodedPrefix, encode_prefix};
use super::dialect::{Anthropic, Dialect, DialectOptions, Reader};
pub(crate) use super::endpoint::HttpFailure;
use super::{Api, Endpoint, Model, ModelError, ModelErrorKind, Request, RequestPrefix, Tier, classify, think_tags};
use crate::net::{below, read_bounded};
use crate::transcript::Reply;
use crate::usage::Usd;

/// For one call, which may carry a whole batch.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 16 << 20;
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
        #[serde(default)]
        maybe_billed: bool,
    },
    /// It was never sent, or its batch expired, was cancelled or found no room.
    Unserved,
}

impl From<ModelError> for Outcome {
    fn from(error: ModelError) -> Self {
        let ModelError { kind, is_ambiguous, maybe_billed, .. } = error;
        Self::Failed { kind, message: error.short_message(), is_ambiguous, maybe_billed }
    }
}

impl Outcome {
    /// For a line that reports an error in place of a reply. Providers bill only the requests that succeed.
    fn errored(error: &serde_json::Value) -> Self {
        ModelError { maybe_billed: false, ..classify::from_body(error) }.into()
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

/// What a provider's list says of a batch whose creation was not acknowledged.
pub(crate) enum Found {
    Certainly(String),
    /// Only their results can tell whether one of these is it. The likeliest comes first.
    Perhaps {
        ids: Vec<String>,
        is_whole_list: bool,
    },
}

pub(crate) enum BatchState {
    Open,
    Ended(BatchResults),
    /// It was accepted, and then found no room in the provider's queue.
    QueueFull,
    Refused(BatchRejection),
}

pub(crate) struct BatchResults {
    /// The ids of what there is to download.
    pub(crate) sources: Vec<String>,
    /// How many requests were served and billed, if the provider's counts add up.
    pub(crate) served: Option<usize>,
    /// Whether it expired or was cancelled.
    pub(crate) ended_early: bool,
}

/// Why a provider has served nothing of a batch.
pub(crate) struct BatchRejection {
    pub(crate) error: ModelError,
    /// What it says of single members, by their index.
    pub(crate) by_member: BTreeMap<usize, ModelError>,
    /// Whether it is about the uploaded file itself, which OpenAI sometimes cannot find yet.
    pub(crate) is_about_file: bool,
}

impl BatchRejection {
    /// Anthropic names a member by a path in the message, as in `requests.12.params`.
    pub(crate) fn at_creation(error: ModelError) -> Self {
        let path = error.message.split_once("requests.").and_then(|(_, path)| path.split(['.', ':']).next());
        let by_member = path.and_then(|index| Some((index.parse().ok()?, error.clone()))).into_iter().collect();
        Self { error, by_member, is_about_file: false }
    }
}

pub(crate) struct BatchClient {
    /// At the provider's base URL.
    endpoint: Endpoint,
    path: &'static str,
    encode_body: fn(&mut Request<'_>, &DialectOptions) -> Body,
    encode_prefix: fn(&RequestPrefix, &DialectOptions) -> EncodedPrefix,
    read_reply: fn(&str) -> Result<Reply, ModelError>,
}

impl BatchClient {
    pub(super) fn new<D: Dialect>(mut endpoint: Endpoint) -> Self {
        Arc::make_mut(&mut endpoint.options).stream = false;
        Self {
            endpoint,
            path: D::PATH,
            encode_body: Body::new::<D>,
            encode_prefix: encode_prefix::<D>,
            read_reply: D::Reader::whole,
        }
    }

    fn is_anthropic(&self) -> bool {
        self.endpoint.options.api == Api::Anthropic
    }

    /// `request` must have a prefix that is used for batches alone.
    pub(crate) fn encode(&self, id: String, mut request: Request<'_>) -> Member {
        let options = &self.endpoint.options;
        let body = (self.encode_body)(&mut request, options).to_vec();
        Member { id, body, version: if self.is_anthropic() { Anthropic::version(request.prefix, options) } else { "" } }
    }

    /// A reply that cannot be read has been billed all the same.
    pub(crate) fn decode(&self, prefix: &RequestPrefix, outcome: Outcome) -> Result<Reply, ModelError> {
        let mut reply = match outcome {
            Outcome::Reply(body) => {
                self.read(&body).map_err(|error| self.endpoint.hide_secrets(error.maybe_billed()))?
            }
            Outcome::Failed { kind, message, is_ambiguous, maybe_billed } => {
                return Err(ModelError { is_ambiguous, maybe_billed, ..ModelError::new(kind, message) });
            }
            Outcome::Unserved => return Err(ModelError::new(ModelErrorKind::NotSent, "no batch has served it")),
        };
        think_tags::remove(&mut reply, &prefix.model_id);
        match prefix.encoded.get() {
            Some(encoded) => encoded.declared.restore(&mut reply),
            // It is not kept, since this prefix may be one for streams.
            None => (self.encode_prefix)(prefix, &self.endpoint.options).declared.restore(&mut reply),
        }
        Ok(reply)
    }

    fn read(&self, body: &str) -> Result<Reply, ModelError> {
        let mut reply = (self.read_reply)(body)?;
        reply.billing.get_or_insert_default().tier = Some(Tier::Batch.to_string());
        Ok(reply)
    }

    /// A random label, signed with the key so that a later run can tell whether it has the same account.
    pub(crate) fn new_label(&self) -> String {
        self.signed_label(fastrand::u64(..))
    }

    /// Whether the batch was sent with this client's key. A key from a command changes, so it proves nothing.
    pub(crate) fn has_signed(&self, intent: &Intent) -> bool {
        let nonce = intent.label.get(..16).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        self.endpoint.credentials.is_none() && nonce.is_some_and(|nonce| self.signed_label(nonce) == intent.label)
    }

    fn signed_label(&self, nonce: u64) -> String {
        let mut hash = Sha256::new_with_prefix(nonce.to_be_bytes());
        for secret in &self.endpoint.secrets {
            hash.update(secret.expose_secret());
        }
        let signature = hash.finalize()[..8].iter().fold(0_u64, |number, &byte| number << 8 | u64::from(byte));
        format!("{nonce:016x}{signature:016x}")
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

    pub(crate) async fn state(&self, id: &str, intent: &Intent) -> Result<BatchState, HttpFailure> {
        if self.is_anthropic() {
            anthropic::state(self, id, intent).await
        } else {
            openai::state(self, id, intent).await
        }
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
            let version = HeaderValue::from_static(Anthropic::newest_version(&self.endpoint.options));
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
        serde_json::from_slice(&body).map_err(|error| {
            let error = ModelError::broken(format!("an answer about a batch cannot be read: {error}"));
            HttpFailure { status: Some(response.status()), ..self.endpoint.hide_secrets(error).into() }
        })
    }

    /// Visits the provider's batches, newest first, while `visit` returns the id of the one that it was given.
    /// Returns whether it came to the end of the list.
    async fn list<T: DeserializeOwned>(
        &self,
        cursor_name: &str,
        mut visit: impl FnMut(T) -> Option<String>,
    ) -> Result<bool, HttpFailure> {
        let mut cursor: Option<String> = None;
        for _ in 0..MAX_LISTED_PAGES {
            let mut url = self.batch_url(&[]);
            url.query_pairs_mut().append_pair("limit", "100").extend_pairs(cursor.iter().map(|id| (cursor_name, id)));
            let page: Page<T> = self.call(self.request(Method::GET, url)).await?;
            for batch in page.data {
                cursor = visit(batch);
                if cursor.is_none() {
                    return Ok(false);
                }
            }
            if !page.has_more {
                return Ok(true);
            }
        }
        Ok(false)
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

impl Model {
    /// What an outcome of one of this model's batches is billed at, if that is known.
    pub(crate) fn cost_in_batch(&self, outcome: &Outcome) -> Option<Usd> {
        match outcome {
            Outcome::Reply(body) => {
                let reply = self.batches.as_ref()?.read(body).ok().filter(|reply| reply.usage.is_some())?;
                Some(self.cost_of(&reply)?.usd)
            }
            Outcome::Failed { maybe_billed: true, .. } => None,
            Outcome::Failed { .. } | Outcome::Unserved => Some(Usd::ZERO),
        }
    }
}

crate::text::debug_only!(BatchClient, path);
