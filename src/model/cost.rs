//! What a reply costs, by its usage and by what its provider says of the bill.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::price::LongCache;
use super::{Api, Model, ModelOptions, Price, Tier};
use crate::transcript::{Billing, Reply};
use crate::usage::{Usage, Usd};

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

/// The most that a model has billed beyond what its requests allowed. Later requests reserve as much.
#[derive(Debug, Default)]
pub(super) struct HighestSeen {
    /// The factor on its price, in thousandths.
    factor: AtomicU64,
    input_beyond_bound: AtomicU64,
    output_beyond_limit: AtomicU64,
}

fn raise(highest: &AtomicU64, to: u64) {
    // Nearly every reply shows nothing new, and a write would be contended.
    if to > highest.load(Relaxed) {
        highest.fetch_max(to, Relaxed);
    }
}

impl Model {
    /// What the provider reports, or else the reply's usage at the price of the tier and the region that served it.
    /// `None` if neither is known. A tier or region that costs more raises later reservations.
    pub(crate) fn cost_of(&self, reply: &Reply) -> Option<Cost> {
        let standard = Billing::default();
        let billing = reply.billing.as_deref().unwrap_or(&standard);
        let factor = self.factor(billing.tier.as_deref(), billing.region.as_deref());
        raise(&self.highest_seen.factor, (factor * 1000.0).round() as u64);
        if billing.is_free_refusal && self.capabilities.free_refusals && self.price.is_some() {
            return Some(Cost { usd: Usd::ZERO, without_cache: Usd::ZERO, tier_saving: Usd::ZERO });
        }
        let by_price = self.price.zip(reply.usage).map(|(price, usage)| {
            let long_writes = billing.long_cache_write_tokens.unwrap_or(0);
            let cost_at =
                |price: Price| price.of(&usage) + price.long_cache_surcharge(&usage, long_writes, self.long_cache());
            let at_standard = cost_at(price.times(self.factor(None, billing.region.as_deref())));
            let price = price.times(factor);
            let usd = cost_at(price);
            Cost { usd, without_cache: price.without_cache(&usage), tier_saving: at_standard - usd }
        });

        let is_trusted = self.capabilities.reports_cost;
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
        let seen = self.highest_seen.factor.load(Relaxed) as f64 / 1000.0;
        // A request for a cheaper tier may be served at the standard one.
        let factor = asked.max(self.factor(None, field("inference_geo"))).max(seen);
        let share = if options.tier == Tier::Batch { self.facts.tiers.get(Tier::Batch.as_ref()) } else { None };
        let price = self.price?.times(factor * share.unwrap_or(&1.0));
        Some(if options.asks_for_long_cache() { price.with_long_cache(self.long_cache()) } else { price })
    }

    /// The most that a request with up to `input_tokens` can cost before its output limit, and for each token of that.
    pub(crate) fn worst_case(&self, options: &ModelOptions, input_tokens: u64) -> Option<(Usd, Usd)> {
        let seen = &self.highest_seen;
        let input_tokens = input_tokens.saturating_add(seen.input_beyond_bound.load(Relaxed));
        let (input_usd, usd_per_token) = self.price_to_reserve(options)?.worst_case(input_tokens);
        let beyond_limit = self.capabilities.tokens_beyond_limit.max(seen.output_beyond_limit.load(Relaxed));
        Some((input_usd + usd_per_token * beyond_limit, usd_per_token))
    }

    /// `tokens`, or the model's window if that is less: a longer input is refused, and costs nothing. A job's own
    /// window may be a choice and not the provider's limit, so it can only raise the table's.
    pub(crate) fn billable_input(&self, tokens: u64) -> u64 {
        let is_limit = |&window: &u64| self.price.is_none_or(|price| !price.has_rate_above(window));
        let window = self
            .facts
            .window_at_most
            .or(self.facts.context_window)
            .filter(is_limit)
            .map(|window| window.max(self.context_window.unwrap_or(0)));
        tokens.min(window.unwrap_or(u64::MAX))
    }

    /// Takes in what a reply has counted beyond the bound on its input and its output limit.
    pub(crate) fn note_overrun(&self, usage: Usage, input_bound: u64, output_limit: u64) {
        raise(
            &self.highest_seen.input_beyond_bound,
            usage.input_tokens.saturating_sub(self.billable_input(input_bound)),
        );
        raise(&self.highest_seen.output_beyond_limit, usage.output_tokens.saturating_sub(output_limit));
    }

    fn long_cache(&self) -> LongCache {
        if self.speaks(Api::OpenAiResponses) { LongCache::TwelveHours } else { LongCache::OneHour }
    }

    fn factor(&self, tier: Option<&str>, region: Option<&str>) -> f64 {
        let tier_factor = match tier {
            Some(tier) if self.facts.tiers.contains_key(tier) => self.facts.tiers[tier],
            Some("priority" | "fast") => USUAL_PRIORITY_FACTOR,
            _ => 1.0,
        };
        let region_factor = if region.is_some_and(Billing::is_region) {
            self.facts.regional.unwrap_or(USUAL_REGIONAL_FACTOR)
        } else if self.provider.server.as_ref().is_some_and(|(host, _)| host.ends_with(".api.openai.com")) {
            self.facts.regional.unwrap_or(1.0)
        } else {
            1.0
        };
        tier_factor * region_factor
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::dialect::{Anthropic, Responses};
    use crate::model::{Dialect, Provider, Reader};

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
    fn openais_write_for_twelve_hours_is_reserved_and_billed_at_twice_an_ordinary_one() {
        let provider = Provider::new("local", Api::OpenAiResponses, "http://127.0.0.1").unwrap();
        let model = provider.model("tiny").price(Price::per_million(1.0, 0.0).cache(0.1, 1.25));
        let details = json!({"cache_write_tokens": 10_000, "cache_write_tokens_details": {"ttl_12h_tokens": 10_000}});
        let usage = json!({"input_tokens": 10_000, "output_tokens": 0, "input_tokens_details": details});
        let reply = <Responses as Dialect>::Reader::whole(&json!({"output": [], "usage": usage}).to_string()).unwrap();
        assert_eq!(model.cost_of(&reply).unwrap().usd, Usd::new(0.025));
        let extra_body = [("prompt_cache_options".to_owned(), json!({"ttl": "12h"}))].into_iter().collect();
        let options = ModelOptions { extra_body, ..ModelOptions::default() };
        assert_eq!(model.worst_case(&options, 10_000).unwrap().0, Usd::new(0.025));
    }

    #[test]
    fn a_refusal_is_free_only_from_claude_before_any_output_and_in_a_free_category() {
        let is_free = |id: &str, category: Value, content: Value| {
            let provider = Provider::new("local", Api::Anthropic, "http://127.0.0.1").unwrap();
            let usage = json!({"input_tokens": 400, "output_tokens": 0});
            let details = json!({"type": "refusal", "category": category});
            let body = json!({"content": content, "stop_reason": "refusal", "stop_details": details, "usage": usage});
            let reply = <Anthropic as Dialect>::Reader::whole(&body.to_string()).unwrap();
            provider.model(id).price(Price::per_million(1.0, 1.0)).cost_of(&reply).unwrap().usd == Usd::ZERO
        };
        assert!(is_free("claude-x", json!("cyber"), json!([])) && is_free("claude-x", Value::Null, json!([])));
        assert!(!is_free("claude-x", json!("bio"), json!([])) && !is_free("other", json!("cyber"), json!([])));
        assert!(!is_free("claude-x", json!("cyber"), json!([{"type": "text", "text": "Well"}])));
    }

    #[test]
    fn no_input_is_reserved_beyond_the_tables_window() {
        let sol = at_one_dollar("openai", "gpt-6.2-sol");
        assert_eq!([sol.billable_input(1000), sol.billable_input(2_500_000)], [1000, 922_000]);
        assert_eq!(sol.clone().context_window(8000).billable_input(2_500_000), 922_000);
        assert_eq!(sol.context_window(2_000_000).billable_input(2_500_000), 2_000_000);
        assert_eq!(at_one_dollar("mistral", "codestral-2508").billable_input(2_500_000), 256_000);
        assert_eq!(at_one_dollar("local", "tiny").context_window(8000).billable_input(50_000), 50_000);
    }

    #[test]
    fn output_beyond_the_limit_is_reserved_at_xai_and_wherever_it_has_been_seen() {
        let priced = |provider, id| at_one_dollar(provider, id).price(Price::per_million(1.0, 10.0));
        let fixed = |model: &Model| model.worst_case(&ModelOptions::default(), 1000).unwrap().0;
        assert_eq!(fixed(&priced("xai", "grok-4.3")), Usd::new(0.001 + 0.32));
        let model = priced("local", "tiny");
        model.note_overrun(Usage::new(900, 100), 1000, 100);
        assert_eq!(fixed(&model), Usd::new(0.001));
        model.note_overrun(Usage::new(3000, 600), 1000, 100);
        assert_eq!(fixed(&model), Usd::new(0.003 + 0.005));
    }

    #[test]
    fn a_reported_cost_is_used_from_openrouter_or_for_want_of_a_price() {
        let reported = || Billing { reported_usd: Some(Usd::new(0.25)), ..Billing::default() };
        assert_eq!(cost(&at_one_dollar("openrouter", "a/b"), reported()), Some(Usd::new(0.25)));
        assert_eq!(cost(&model("gateway", "http://127.0.0.1", "b"), reported()), Some(Usd::new(0.25)));
        assert_eq!(cost(&at_one_dollar("gateway", "b"), reported()), Some(Usd::new(1.0)));
    }
}
