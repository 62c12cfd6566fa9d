//! What a provider says of a reply's bill, besides its tokens.

use serde::{Deserialize, Serialize};

use crate::usage::Usd;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Billing {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reported_usd: Option<Usd>,
    /// The service tier, in the provider's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tier: Option<String>,
    /// The region to which processing was confined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) region: Option<String>,
    /// Those of the tokens written to the cache that are kept for long, which costs more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) long_cache_write_tokens: Option<u64>,
    /// Whether it is a refusal of a kind that Anthropic does not bill, although it counts the tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_free_refusal: bool,
}

impl Billing {
    /// Without what holds for most replies, so that those carry nothing.
    pub(crate) fn if_unusual(mut self) -> Option<Box<Self>> {
        self.tier.take_if(|tier| matches!(tier.as_str(), "" | "default" | "standard" | "auto" | "on_demand"));
        self.region.take_if(|region| !Self::is_region(region));
        if self == Self::default() { None } else { Some(Box::new(self)) }
    }

    pub(crate) fn is_region(name: &str) -> bool {
        !matches!(name, "" | "global" | "not_available")
    }
}
