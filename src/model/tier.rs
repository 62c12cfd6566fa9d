//! The ways to send a request, by price and wait.

use std::time::Duration;

use serde::Deserialize;

use super::Model;

/// What the providers advise allowing a flex request.
const FLEX_WAIT: Duration = Duration::from_secs(15 * 60);

/// How an agent's requests are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, strum::AsRefStr, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tier {
    /// At once, at the list price.
    #[default]
    Standard,
    /// One by one and cheaper, with replies that may take minutes.
    Flex,
    /// In the provider's batches, which may take a day. It needs a [`SqliteStore`](crate::store).
    Batch,
}

impl Tier {
    pub(crate) fn at_least_its_wait(self, timeout: Duration) -> Duration {
        if self == Self::Flex { timeout.max(FLEX_WAIT) } else { timeout }
    }
}

impl Model {
    /// The error is a sentence.
    pub(crate) fn check_tier(&self, tier: Tier) -> Result<(), String> {
        let is_spoken = match tier {
            Tier::Standard => return Ok(()),
            Tier::Flex => self.dialect.is_some() && self.capabilities.flex,
            Tier::Batch => self.batches.is_some() && self.capabilities.batches,
        };
        if !is_spoken {
            return Err(format!("`tier` is {tier}, in which Regie cannot reach {}", self.name));
        }
        if !self.facts.tiers.contains_key(tier.as_ref()) {
            return Err(format!(
                "`tier` is {tier}, which {} is not known to have; if it does, give it `tiers = {{ {tier} = 0.5 }}`",
                self.name
            ));
        }
        Ok(())
    }
}
