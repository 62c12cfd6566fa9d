//! A server of models.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::aws::AwsKeys;
use super::capabilities::{Subject, vendor_of};
use super::connections::{self, Connections};
use super::credentials::{Credential, Credentials, KeyCommand, KeyHeader, KeyObserver};
use super::definition::ProviderSettings;
use super::dialect::{Anthropic, Chat, Dialect, DialectOptions, Responses};
use super::http::HttpClient;
use super::price_table::{self, ModelFacts};
use super::{BatchClient, BuiltIn, Capabilities, Cloud, Endpoint, Model, Price};
use crate::env::setting;
use crate::net::below;
use crate::text::list;

/// A wire format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI Chat Completions, which most other servers speak too.
    #[default]
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    /// OpenAI Responses, which current OpenAI models need for tools.
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    /// Anthropic Messages.
    #[serde(rename = "anthropic")]
    Anthropic,
}

/// A provider that cannot be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProviderError {
    /// A model's name has no provider.
    #[error("`{0}` is not a model's name; write it as provider/model, such as anthropic/claude-sonnet-4-6")]
    ModelName(String),
    /// No built-in provider has this name.
    #[error("unknown provider `{0}`; the built-in ones are {known}", known = list(BuiltIn::names()))]
    Unknown(String),
    /// The variable that should hold the key is not set.
    #[error("the environment variable {0} is not set; it should hold the provider's key")]
    MissingKey(String),
    /// A variable from which a cloud's address is made is not set, or is not valid.
    #[error("set the environment variable {0}, or give the provider a base URL")]
    MissingSetting(String),
    /// The address is not an HTTP URL.
    #[error("the base URL must start with http:// or https:// and name a host")]
    BaseUrl,
    /// The key, or the named header, holds what HTTP does not allow.
    #[error("{0} holds characters that a header cannot carry")]
    Header(String),
}

/// A server of models. Its models share its connections and its limits.
///
/// A key goes to the provider's address only, never after a redirect, and is never printed or stored.
#[derive(Clone, Debug)]
#[must_use]
pub struct Provider {
    base_url: Url,
    headers: HeaderMap,
    secrets: Vec<SecretString>,
    credentials: Option<Arc<Credentials>>,
    /// Each model gets a copy with its own capabilities.
    options: DialectOptions,
    overrides: Vec<Override>,
    price_factor: Option<f64>,
    idle_timeout: Duration,
    h2c: bool,
    max_streams: usize,
    settings: ProviderSettings,
    connections: Arc<OnceLock<Arc<Connections>>>,
}

impl Provider {
    /// A provider at `base_url`, written as for the official SDKs: with `/v1`, but without it for
    /// [`Api::Anthropic`].
    ///
    /// # Errors
    ///
    /// If `base_url` is not an HTTP URL.
    pub fn new(name: &str, api: Api, base_url: &str) -> Result<Self, ProviderError> {
        Self::at(name, api, base_url, None)
    }

    /// Without a `cloud`, the host tells whether it is one.
    pub(super) fn at(name: &str, api: Api, base_url: &str, cloud: Option<Cloud>) -> Result<Self, ProviderError> {
        let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base_url = url.ok_or(ProviderError::BaseUrl)?;
        let host = base_url.host_str().unwrap_or_default();
        let cloud = cloud.or(Cloud::at(host, api));
        let vendor = cloud.map(Into::into).or_else(|| vendor_of(name, host));
        let mut settings = ProviderSettings::new(name);
        settings.server = Some((host.into(), base_url.port_or_known_default().unwrap_or_default()));
        settings.caches_prompts = true;
        settings.limits.slow_start = true;
        settings.limits.max_in_flight = connections::sockets_allowed();
        Ok(Self {
            options: DialectOptions {
                api,
                vendor,
                cloud,
                stream: true,
                prompt_cache: true,
                supports: Capabilities::default(),
            },
            overrides: Vec::new(),
            price_factor: None,
            base_url,
            headers: HeaderMap::new(),
            secrets: Vec::new(),
            credentials: None,
            idle_timeout: Duration::from_secs(120),
            h2c: false,
            max_streams: 100,
            settings,
            connections: Arc::default(),
        })
    }

    /// One of `anthropic`, `openai`, `gemini`, `openrouter`, `groq`, `mistral`, `deepseek`, `xai`, `ollama`, `azure`,
    /// `bedrock` and `vertex`, with its key and address from the variables that its SDK reads.
    ///
    /// # Errors
    ///
    /// If the name is another, or the key is not set.
    pub fn built_in(name: &str) -> Result<Self, ProviderError> {
        let built_in = BuiltIn::named(name).ok_or_else(|| ProviderError::Unknown(name.to_owned()))?;
        built_in.authorize(built_in.provider(built_in.api)?)
    }

    /// Sends this key in the header that the dialect expects.
    ///
    /// # Errors
    ///
    /// If the key is not a valid header value.
    pub fn api_key(self, key: &str) -> Result<Self, ProviderError> {
        let (name, value) = self.key_header(false).with(key.trim());
        self.header(name, &value).map_err(|_| ProviderError::Header("the key".to_owned()))
    }

    /// What a command prints for Azure is a token, and not a key.
    fn key_header(&self, is_from_command: bool) -> KeyHeader {
        match (self.options.api, self.options.cloud) {
            (Api::Anthropic, None) => KeyHeader::ApiKey,
            (Api::Anthropic, Some(Cloud::Azure)) if !is_from_command => KeyHeader::ApiKey,
            _ => KeyHeader::Bearer,
        }
    }

    /// Takes the key from what a program prints, which is run in `folder`: before the first request, and once for
    /// each key that is refused. For Bedrock it may print AWS credentials as JSON.
    pub fn api_key_command(
        self,
        command: impl IntoIterator<Item = impl Into<String>>,
        folder: impl Into<PathBuf>,
    ) -> Self {
        self.observed_key_command(command.into_iter().map(Into::into).collect(), folder.into(), None)
    }

    pub(crate) fn observed_key_command(
        mut self,
        words: Vec<String>,
        folder: PathBuf,
        observer: Option<KeyObserver>,
    ) -> Self {
        let command = KeyCommand { words, folder, observer };
        self.credentials = Some(Arc::new(Credentials::from_command(command)));
        self
    }

    /// Runs the key's command now, if there is one.
    pub(crate) async fn fetch_key(&self) -> Result<(), String> {
        match &self.credentials {
            Some(credentials) => credentials.current().await.map(drop),
            None => Ok(()),
        }
    }

    /// A copy that signs its requests, if this is Bedrock and AWS's variables hold credentials.
    pub(crate) fn with_aws_variables(&self) -> Option<Self> {
        if self.options.cloud != Some(Cloud::Bedrock) {
            return None;
        }
        let credentials = Credentials::fixed(Credential::Aws(AwsKeys::from_variables()?));
        Some(Self { credentials: Some(Arc::new(credentials)), ..self.clone() })
    }

    /// Reads the key from an environment variable.
    ///
    /// # Errors
    ///
    /// If the variable is not set, or is not a valid header value.
    pub fn api_key_env(self, name: &str) -> Result<Self, ProviderError> {
        let key = SecretString::from(setting(name).ok_or_else(|| ProviderError::MissingKey(name.to_owned()))?);
        self.api_key(key.expose_secret())
    }

    /// Sends a header with every request. Its value is kept as secret as a key.
    ///
    /// # Errors
    ///
    /// If the name or the value is not valid in HTTP.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, ProviderError> {
        let invalid = || ProviderError::Header(format!("`{name}`"));
        let mut sent = HeaderValue::from_str(value).map_err(|_| invalid())?;
        sent.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, sent);
        self.secrets.push(value.trim_start_matches("Bearer ").into());
        Ok(self)
    }

    /// Paces the requests of all its models evenly.
    pub fn requests_per_minute(mut self, requests: u64) -> Self {
        self.settings.limits.requests_per_minute = Some(requests);
        self
    }

    /// Paces the tokens of all its models. A request larger than this runs alone.
    pub fn tokens_per_minute(mut self, tokens: u64) -> Self {
        self.settings.limits.tokens_per_minute = Some(tokens);
        self
    }

    /// Bounds the requests in flight, to one at least. Over HTTP/1.1 each needs a socket, so the
    /// default is three quarters of the process's limit on open files.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.settings.limits.max_in_flight = Some(requests.max(1));
        self
    }

    /// Asks for streamed replies. A plain one is accepted either way. Default: true.
    pub fn stream(mut self, stream: bool) -> Self {
        self.options.stream = stream;
        self
    }

    /// Bounds one attempt. Default: 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Bounds the time between two events of a stream. Keep-alive comments count only before the first.
    /// Default: 2 minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Bounds the retries of one request. Rate limits and outages use none up. Default: 6.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.settings.max_retries = retries;
        self
    }

    /// Marks requests for the provider's prompt cache, where that has to be asked for, and lets one
    /// request write a long shared prompt to it before the others follow. Default: true.
    pub fn prompt_cache(mut self, enabled: bool) -> Self {
        self.options.prompt_cache = enabled;
        self.settings.caches_prompts = enabled;
        self
    }

    /// Changes what the built-in table says that each of its models supports. For one model alone, call it on a
    /// clone, which shares the connections and the limits.
    pub fn supports(mut self, change: impl Fn(&mut Capabilities) + Send + Sync + 'static) -> Self {
        self.overrides.push(Override(Arc::new(change)));
        self
    }

    /// Multiplies the built-in prices of its models. Default: 1, or what its cloud may add.
    pub fn price_factor(mut self, factor: f64) -> Self {
        self.price_factor = Some(factor);
        self
    }

    /// Has the provider enforce an output schema where it can. The schema is always in the prompt
    /// and the answer is always validated. Default: [`Capabilities::structured_output`].
    pub fn native_output(self, enabled: bool) -> Self {
        self.supports(move |supports| supports.structured_output = enabled)
    }

    /// Names the output limit `max_completion_tokens` in Chat Completions, as OpenAI's reasoning
    /// models demand. Other servers may ignore that name, so the default is true for OpenAI and
    /// Azure only.
    pub fn use_max_completion_tokens(self, enabled: bool) -> Self {
        self.supports(move |supports| supports.max_completion_tokens = enabled)
    }

    /// Speaks HTTP/2 without TLS, so that many requests share a socket. The server must support it.
    /// This lifts the default of [`max_in_flight`](Self::max_in_flight), so set that afterwards.
    pub fn h2c(mut self, enabled: bool) -> Self {
        self.h2c = enabled;
        if enabled {
            self.settings.limits.max_in_flight = None;
        }
        self.connections = Arc::default();
        self
    }

    /// The streams that the server allows on one HTTP/2 connection. Beyond them another connection
    /// is opened. Default: 100.
    pub fn max_streams(mut self, streams: usize) -> Self {
        self.max_streams = streams.max(1);
        self.connections = Arc::default();
        self
    }

    /// How often an open batch is looked at. Default: 30 seconds.
    pub fn batch_poll(mut self, interval: Duration) -> Self {
        self.settings.batches.poll = interval;
        self
    }

    /// A batch goes when it is full, or when no request has joined it for this long. Default: 10 seconds.
    pub fn batch_gather(mut self, silence: Duration) -> Self {
        self.settings.batches.gather = silence;
        self
    }

    /// Bounds the requests in a batch, within the provider's own limit. Default: 10,000.
    pub fn batch_size(mut self, requests: usize) -> Self {
        let most = if self.options.api == Api::Anthropic { 100_000 } else { 50_000 };
        self.settings.batches.size = requests.clamp(1, most);
        self
    }

    /// One of this provider's models, with its built-in price if it has one.
    pub fn model(&self, id: &str) -> Model {
        let cloud = self.options.cloud;
        let facts = cloud.and_then(|cloud| cloud.facts(id));
        let facts = facts.or_else(|| price_table::find(&format!("{}/{id}", self.settings.name))).unwrap_or_default();
        let mut supports = Capabilities::of(&Subject {
            vendor: self.options.vendor,
            host: self.base_url.host_str().unwrap_or_default(),
            api: self.options.api,
            id,
            facts: &facts,
        });
        for Override(change) in &self.overrides {
            change(&mut supports);
        }
        let options = Arc::new(DialectOptions { supports, ..self.options });
        let mut model = match options.api {
            Api::OpenAiChat => self.model_in::<Chat>(id, facts, options),
            Api::OpenAiResponses => self.model_in::<Responses>(id, facts, options),
            Api::Anthropic => self.model_in::<Anthropic>(id, facts, options),
        };
        let factor = self.price_factor.or_else(|| Some(cloud?.price_factor(id, &self.base_url)));
        if self.assumes_data_zone() {
            // The factor covers the region that a reply may name.
            Arc::make_mut(&mut model.facts).regional = Some(1.0);
        }
        model.price = model.price.map(|price| price.times(factor.unwrap_or(1.0)));
        if &*self.settings.name == "ollama" { model.price(Price::per_million(0.0, 0.0)) } else { model }
    }

    /// Whether its prices are those of the most expensive kind of deployment, since it may be any.
    pub(crate) fn assumes_data_zone(&self) -> bool {
        self.price_factor.is_none() && self.options.cloud == Some(Cloud::Azure)
    }

    fn model_in<D: Dialect>(&self, id: &str, facts: ModelFacts, options: Arc<DialectOptions>) -> Model {
        let connections = || Arc::new(Connections::new(self.base_url.clone(), self.h2c, self.max_streams));
        let base = Endpoint {
            url: self.base_url.clone(),
            headers: self.headers.clone(),
            secrets: self.secrets.clone(),
            credentials: self.credentials.clone(),
            key_header: self.key_header(true),
            options: Arc::clone(&options),
            idle_timeout: self.idle_timeout,
            connections: Arc::clone(self.connections.get_or_init(connections)),
        };
        let url = if options.cloud == Some(Cloud::Vertex) {
            let method = if options.stream { "streamRawPredict" } else { "rawPredict" };
            below(&self.base_url, ["publishers", "anthropic", "models", &format!("{id}:{method}")])
        } else {
            below(&self.base_url, D::PATH.split('/').skip(1))
        };
        let client = Arc::new(HttpClient::<D>::new(Endpoint { url, ..base.clone() }));
        let mut settings = ProviderSettings { streams: self.options.stream, ..self.settings.clone() };
        settings.limits.counts_output_limit = options.supports.rate_counts_output_limit;
        let batches = Some(Arc::new(BatchClient::new::<D>(base)));
        let capabilities = Arc::new(options.supports.clone());
        Model { capabilities, dialect: Some(options), batches, ..Model::with_provider(settings, id, facts, client) }
    }
}

/// A change to what the built-in table says of a provider's models.
#[derive(Clone)]
struct Override(Arc<dyn Fn(&mut Capabilities) + Send + Sync>);

impl std::fmt::Debug for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Override")
    }
}
