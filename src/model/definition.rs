//! A model, with its price and its limits.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::batch::{BatchClient, BatchSettings};
use super::cost::HighestSeen;
use super::price_table::{self, ModelFacts};
use super::{Capabilities, DialectOptions, ModelClient, Price, Provider, ProviderError, Tier};
use crate::limit::Limits;

/// A model that agents can use. Models of the same name share their limits within a runtime.
///
/// ```no_run
/// use regie::model::{Api, Model, Price, Provider};
///
/// let hosted = Model::named("anthropic/claude-sonnet-4-6")?.requests_per_minute(4000);
/// let local = Provider::new("local", Api::OpenAiChat, "http://127.0.0.1:8080/v1")?
///     .model("qwen")
///     .price(Price::per_million(0.0, 0.0));
/// # Ok::<(), regie::model::ProviderError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Model {
    pub(crate) name: Arc<str>,
    pub(crate) client: Arc<dyn ModelClient>,
    pub(crate) price: Option<Price>,
    pub(crate) context_window: Option<u64>,
    pub(crate) limits: Limits,
    pub(crate) provider: ProviderSettings,
    /// What the built-in table says. `price` and `context_window` above override it.
    pub(crate) facts: Arc<ModelFacts>,
    pub(super) capabilities: Arc<Capabilities>,
    /// `None` for a custom client.
    pub(super) dialect: Option<Arc<DialectOptions>>,
    pub(crate) batches: Option<Arc<BatchClient>>,
    pub(super) highest_seen: Arc<HighestSeen>,
}

/// What the models of one provider have in common.
#[derive(Clone, Debug)]
pub(crate) struct ProviderSettings {
    pub(crate) name: Arc<str>,
    pub(crate) limits: Limits,
    pub(crate) timeout: Duration,
    pub(crate) max_retries: u32,
    pub(crate) caches_prompts: bool,
    pub(crate) streams: bool,
    pub(crate) batches: BatchSettings,
    /// Host and port, for spans.
    pub(crate) server: Option<(Arc<str>, u16)>,
}

impl ProviderSettings {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            limits: Limits::default(),
            // Ten minutes is what the providers' SDKs allow an attempt.
            timeout: Duration::from_secs(600),
            max_retries: 6,
            caches_prompts: false,
            streams: false,
            batches: BatchSettings::default(),
            server: None,
        }
    }
}

impl Model {
    /// A model of a [built-in provider](Provider::built_in), named as `provider/id`.
    ///
    /// # Errors
    ///
    /// If the provider is not built in, or its key is not in the environment.
    pub fn named(name: &str) -> Result<Self, ProviderError> {
        let (provider, id) = Self::split(name)?;
        Ok(Provider::built_in(provider)?.model(id))
    }

    pub(crate) fn speaks(&self, api: super::Api) -> bool {
        self.dialect.as_ref().is_some_and(|dialect| dialect.api == api)
    }

    /// By the provider's name, or by Ollama's own port.
    pub(crate) fn is_on_ollama(&self) -> bool {
        &*self.provider.name == "ollama" || self.provider.server.as_ref().is_some_and(|&(_, port)| port == 11434)
    }

    pub(crate) fn split(name: &str) -> Result<(&str, &str), ProviderError> {
        let parts = name.split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty());
        parts.ok_or_else(|| ProviderError::ModelName(name.to_owned()))
    }

    /// A model of your own, which `client` answers for. It is named `provider/id`.
    pub fn new(provider: &str, id: &str, client: impl ModelClient) -> Self {
        let facts = price_table::find(&format!("{provider}/{id}")).unwrap_or_default();
        Self::with_provider(ProviderSettings::new(provider), id, facts, Arc::new(client))
    }

    pub(super) fn with_provider(
        provider: ProviderSettings,
        id: &str,
        facts: ModelFacts,
        client: Arc<dyn ModelClient>,
    ) -> Self {
        Self {
            name: format!("{}/{id}", provider.name).into(),
            client,
            price: facts.price_at(SystemTime::now()),
            context_window: facts.context_window,
            limits: Limits::default(),
            provider,
            capabilities: Capabilities::default().with_facts(&facts).into(),
            facts: facts.into(),
            dialect: None,
            batches: None,
            highest_seen: Arc::default(),
        }
    }

    /// The name, as `provider/id`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it supports at its provider.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(crate) fn id(&self) -> &str {
        &self.name[self.provider.name.len() + 1..]
    }

    /// Sets the price, over any built-in one. Without a price, costs are unknown and budgets are refused.
    pub fn price(mut self, price: Price) -> Self {
        self.price = Some(price);
        self
    }

    /// Says that the model has a cheaper tier, at this share of its price. The built-in table has these.
    pub fn tier_share(mut self, tier: Tier, share: f64) -> Self {
        Arc::make_mut(&mut self.facts).tiers.insert(tier.to_string(), share);
        self
    }

    /// Bounds one attempt. Default: the provider's, or 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.provider.timeout = timeout;
        self
    }

    /// Bounds the retries of one request. Default: the provider's, or 6.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.provider.max_retries = retries;
        self
    }

    /// Puts a client of your own around the model's, to log, cache or alter. The name, price and limits stay.
    /// Batches go past any client, so a wrapped model has none.
    pub fn wrap<C: ModelClient>(mut self, wrapper: impl FnOnce(Arc<dyn ModelClient>) -> C) -> Self {
        self.client = Arc::new(wrapper(self.client));
        self.batches = None;
        self
    }

    /// Sets the context window, near which a conversation is compacted.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.context_window = Some(tokens);
        self
    }

    /// Paces this model's requests evenly.
    pub fn requests_per_minute(mut self, requests: u64) -> Self {
        self.limits.requests_per_minute = Some(requests);
        self
    }

    /// Paces this model's input and output tokens. A request larger than this runs alone.
    pub fn tokens_per_minute(mut self, tokens: u64) -> Self {
        self.limits.tokens_per_minute = Some(tokens);
        self
    }

    /// Bounds this model's requests in flight, to one at least.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.limits.max_in_flight = Some(requests.max(1));
        self
    }
}

crate::text::debug_only!(Model, name, price);
