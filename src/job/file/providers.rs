//! The keys of `[providers]` and `[models]`.

use std::num::{NonZeroU64, NonZeroUsize};

use indexmap::IndexMap;
use serde::Deserialize;

use super::Time;
use crate::model::{Api, Price, Tier};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct ProviderTable {
    pub(in crate::job) api: Option<Api>,
    pub(in crate::job) base_url: Option<String>,
    pub(in crate::job) api_key_env: Option<String>,
    pub(in crate::job) api_key_command: Option<Vec<String>>,
    pub(in crate::job) headers: IndexMap<String, String>,
    pub(in crate::job) requests_per_minute: Option<NonZeroU64>,
    pub(in crate::job) tokens_per_minute: Option<NonZeroU64>,
    pub(in crate::job) max_in_flight: Option<NonZeroUsize>,
    pub(in crate::job) stream: Option<bool>,
    pub(in crate::job) timeout: Option<Time>,
    pub(in crate::job) idle_timeout: Option<Time>,
    pub(in crate::job) max_retries: Option<u32>,
    pub(in crate::job) prompt_cache: Option<bool>,
    pub(in crate::job) native_output: Option<bool>,
    pub(in crate::job) use_max_completion_tokens: Option<bool>,
    pub(in crate::job) h2c: Option<bool>,
    pub(in crate::job) max_streams: Option<NonZeroUsize>,
    pub(in crate::job) batch_poll: Option<Time>,
    pub(in crate::job) batch_gather: Option<Time>,
    pub(in crate::job) batch_size: Option<NonZeroUsize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct ModelTable {
    pub(in crate::job) price: Option<Price>,
    pub(in crate::job) tiers: IndexMap<Tier, f64>,
    pub(in crate::job) context_window: Option<NonZeroU64>,
    pub(in crate::job) max_image_tokens: Option<NonZeroU64>,
    pub(in crate::job) max_page_tokens: Option<NonZeroU64>,
    pub(in crate::job) requests_per_minute: Option<NonZeroU64>,
    pub(in crate::job) tokens_per_minute: Option<NonZeroU64>,
    pub(in crate::job) max_in_flight: Option<NonZeroUsize>,
}
