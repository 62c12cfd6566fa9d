//! What a reply costs, by its usage and by what its provider says of the bill.

use std::sync::atomic::{AtomicU32, Ordering};

use super::vendor::{Vendor, is_regional_openai};
use super::{Model, ModelOptions, Price, Tier};
use crate::transcript::{Billing, Reply};
use crate::usage::Usd;

/// What Anthropic and OpenAI add for processing within one region.
const USUAL_REGIONAL_FACTOR: f64 = 1.1;
/// What a faster tier costs for most models.
const USUAL_PRIORITY_FACTOR: f64 = 2.0;

/// The cost of one reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cost {
    pub(crate) usd: Usd,
    /// What the same request would have cost without a cache.
    pub(crate) without_cache: Usd,
    /// What the standard tier would have cost on top.
    pub(crate) tier_saving: Usd,
}

/// The highest factor on its price at which a model has answered, in thousandths.
#[derive(Debug, Default)]
pub(super) struct HighestFactor(AtomicU32);

impl HighestFactor {
    fn raise_to(&self, factor: f64) {
        self.0.fetch_max((factor * 1000.0).round() as u32, Ordering::Relaxed);
    }

    fn get(&self) -> f64 {
        f64::from(self.0.load(Ordering::Relaxed)) / 1000.0
    }
}

impl Model {
    /// What the provider reports, or else the reply's usage at the price of the tier and the region that served it.
    /// `None` if neither is known. A tier or region that costs more raises later reservations.
    pub(crate) fn cost_of(&self, reply: &Reply) -> Option<Cost> {
        let standard = Billing::default();
        let billing = reply.billing.as_deref().unwrap_or(&standard);
        let factor = self.factor(billing.tier.as_deref(), billing.region.as_deref());
        self.highest_factor.raise_to(factor);
        let by_price = self.price.zip(reply.usage).map(|(price, usage)| {
            let long_writes = billing.long_cache_write_tokens.unwrap_or(0);
            let cost_at = |price: Price| price.of(&usage) + price.long_cache_surcharge(&usage, long_writes);
            let at_standard = cost_at(price.times(self.factor(None, billing.region.as_deref())));
            let price = price.times(factor);
            let usd = cost_at(price);
            Cost { usd, without_cache: price.without_cache(&usage), tier_saving: at_standard - usd }
        });

        // Only OpenRouter's figure is known to be the whole bill, in dollars.
        let is_trusted = self.dialect.is_some_and(|dialect| dialect.vendor == Vendor::OpenRouter);
        match (billing.reported_usd, by_price) {
            (Some(usd), Some(cost)) if is_trusted => {
                Some(Cost { usd, without_cache: usd + (cost.without_cache - cost.usd), ..cost })
            }
            (Some(usd), None) if is_trusted || self.price.is_none() => {
                Some(Cost { usd, without_cache: usd, tier_saving: Usd::ZERO })
            }
            _ => by_price,
        }
    }

    /// The price at which to reserve a request: that of the tier and region which it asks for, or the highest that
    /// the model has answered at, since either can be an account's default. Only a batch is sure to cost less.
    pub(crate) fn price_to_reserve(&self, options: &ModelOptions) -> Option<Price> {
        let field = |key: &str| options.extra_body.get(key)?.as_str();
        let asked = self.factor(field("speed").or(field("service_tier")), field("inference_geo"));
        // A request for a cheaper tier may be served at the standard one.
        let factor = asked.max(self.factor(None, field("inference_geo"))).max(self.highest_factor.get());
        let share = if options.tier == Tier::Batch { self.facts.tiers.get(Tier::Batch.as_ref()) } else { None };
        let price = self.price?.times(factor * share.unwrap_or(&1.0));
        Some(if options.asks_for_long_cache() { price.with_long_cache() } else { price })
    }

    fn factor(&self, tier: Option<&str>, region: Option<&str>) -> f64 {
        let tier_factor = match tier {
            Some(tier) if self.facts.tiers.contains_key(tier) => self.facts.tiers[tier],
            Some("priority" | "fast") => USUAL_PRIORITY_FACTOR,
            _ => 1.0,
        };
        let region_factor = if region.is_some_and(Billing::is_region) {
            self.facts.regional.unwrap_or(USUAL_REGIONAL_FACTOR)
        } else if self.provider.server.as_ref().is_some_and(|(host, _)| is_regional_openai(host)) {
            self.facts.regional.unwrap_or(1.0)
        } else {
            1.0
        };
        tier_factor * region_factor
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, Provider};
    use crate::usage::Usage;

    fn model(provider: &str, base_url: &str, id: &str) -> Model {
        Provider::new(provider, Api::OpenAiChat, base_url).unwrap().model(id)
    }

    fn at_one_dollar(provider: &str, id: &str) -> Model {
        model(provider, "http://127.0.0.1", id).price(Price::per_million(1.0, 0.0))
    }

    /// The cost of a million tokens of input.
    fn cost(model: &Model, billing: Billing) -> Option<Usd> {
        let reply = Reply { billing: billing.if_unusual(), ..Reply::default().with_usage(Usage::new(1_000_000, 0)) };
        model.cost_of(&reply).map(|cost| cost.usd)
    }

    fn served(tier: &str, region: &str) -> Billing {
        Billing { tier: Some(tier.into()), region: Some(region.into()), ..Billing::default() }
    }

    #[test]
    fn a_reply_is_priced_at_the_tier_and_region_that_it_names() {
        let known = at_one_dollar("openai", "gpt-5.5");
        let unknown = at_one_dollar("local", "tiny");
        for (model, tier, region, dollars) in [
            (&known, "default", "global", 1.0),
            (&known, "priority", "global", 2.5),
            (&known, "flex", "global", 0.5),
            (&unknown, "flex", "not_available", 1.0),
            (&unknown, "priority", "global", 2.0),
            (&unknown, "standard", "us", 1.1),
        ] {
            assert_eq!(cost(model, served(tier, region)), Some(Usd::new(dollars)), "{tier} {region}");
        }
        let european = model("openai", "https://eu.api.openai.com/v1", "gpt-5.5").price(Price::per_million(1.0, 0.0));
        assert_eq!(cost(&european, Billing::default()), Some(Usd::new(1.1)));
    }

    #[test]
    fn a_more_expensive_tier_is_reserved_once_it_is_asked_for_or_seen() {
        let model = at_one_dollar("openai", "gpt-5.5");
        let reserved = |tier: &str| {
            let extra_body = [("service_tier".to_owned(), tier.into())].into_iter().collect();
            let price = model.price_to_reserve(&ModelOptions { extra_body, ..ModelOptions::default() });
            price.unwrap().worst_case(1_000_000).0.dollars()
        };
        assert_eq!([reserved("auto"), reserved("flex"), reserved("priority")], [1.0, 1.0, 2.5]);
        cost(&model.clone(), served("priority", "global"));
        assert_eq!(reserved("auto"), 2.5);
    }

    #[test]
    fn a_write_for_an_hour_is_reserved_and_billed_at_twice_the_input() {
        let model = at_one_dollar("local", "tiny").price(Price::per_million(1.0, 0.0).cache(0.1, 1.25));
        let usage = Usage { cache_write_tokens: 1_000_000, ..Usage::new(1_000_000, 0) };
        let billing = Billing { long_cache_write_tokens: Some(400_000), ..Billing::default() }.if_unusual();
        let reply = Reply { billing, ..Reply::default().with_usage(usage) };
        assert_eq!(model.cost_of(&reply).unwrap().usd, Usd::new(0.4 * 2.0 + 0.6 * 1.25));
        let price = model.price_to_reserve(&ModelOptions { caches_long: true, ..ModelOptions::default() });
        assert_eq!(price.unwrap().worst_case(1_000_000).0, Usd::new(2.0));
    }

    #[test]
    fn a_reported_cost_is_used_from_openrouter_or_for_want_of_a_price() {
        let reported = || Billing { reported_usd: Some(Usd::new(0.25)), ..Billing::default() };
        assert_eq!(cost(&at_one_dollar("openrouter", "a/b"), reported()), Some(Usd::new(0.25)));
        assert_eq!(cost(&model("gateway", "http://127.0.0.1", "b"), reported()), Some(Usd::new(0.25)));
        assert_eq!(cost(&at_one_dollar("gateway", "b"), reported()), Some(Usd::new(1.0)));
    }
}
