//! The keys of `[providers]` and `[models]`.

use std::num::{NonZeroU64, NonZeroUsize};

use indexmap::IndexMap;
use serde::Deserialize;

use super::Time;
use crate::model::{Api, CapabilityChanges, Price, Tier};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderTable {
    pub(crate) api: Option<Api>,
    pub(crate) base_url: Option<String>,
    pub(crate) api_key_env: Option<String>,
    pub(crate) api_key_command: Option<Vec<String>>,
    pub(crate) headers: IndexMap<String, String>,
    pub(crate) requests_per_minute: Option<NonZeroU64>,
    pub(crate) tokens_per_minute: Option<NonZeroU64>,
    pub(crate) max_in_flight: Option<NonZeroUsize>,
    pub(crate) stream: Option<bool>,
    pub(crate) timeout: Option<Time>,
    pub(crate) idle_timeout: Option<Time>,
    pub(crate) max_retries: Option<u32>,
    pub(crate) prompt_cache: Option<bool>,
    pub(crate) native_output: Option<bool>,
    pub(crate) use_max_completion_tokens: Option<bool>,
    pub(crate) h2c: Option<bool>,
    pub(crate) max_streams: Option<NonZeroUsize>,
    pub(crate) batch_poll: Option<Time>,
    pub(crate) batch_gather: Option<Time>,
    pub(crate) batch_size: Option<NonZeroUsize>,
    pub(crate) price_factor: Option<f64>,
    pub(crate) supports: Option<CapabilityChanges>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelTable {
    pub(crate) price: Option<Price>,
    pub(crate) tiers: IndexMap<Tier, f64>,
    pub(crate) context_window: Option<NonZeroU64>,
    pub(crate) max_image_tokens: Option<NonZeroU64>,
    pub(crate) max_page_tokens: Option<NonZeroU64>,
    pub(crate) supports: Option<CapabilityChanges>,
    pub(crate) requests_per_minute: Option<NonZeroU64>,
    pub(crate) tokens_per_minute: Option<NonZeroU64>,
    pub(crate) max_in_flight: Option<NonZeroUsize>,
}
