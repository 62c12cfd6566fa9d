//! The tokens and the cost that a reply reports.

use serde::Deserialize;
use serde_json::Value;

use super::json::Field;
use crate::usage::{Usage, Usd};

/// Usage that can be believed: it has both counts, some input, and no more than any model takes.
pub(super) fn plausible_usage(
    input: Option<u64>,
    output: Option<u64>,
    read: Option<u64>,
    written: Option<u64>,
) -> Option<Usage> {
    const MAX_TOKENS: u64 = 100_000_000;
    let input_tokens = input.filter(|tokens| (1..MAX_TOKENS).contains(tokens))?;
    let output_tokens = output.filter(|&tokens| tokens < MAX_TOKENS)?;
    let cache_read_tokens = read.unwrap_or(0).min(input_tokens);
    let cache_write_tokens = written.unwrap_or(0).min(input_tokens - cache_read_tokens);
    Some(Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens })
}

/// A reply's `usage` object.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct ReportedUsage<'a> {
    prompt_tokens: Field<'a>,
    input_tokens: Field<'a>,
    completion_tokens: Field<'a>,
    output_tokens: Field<'a>,
    total_tokens: Field<'a>,
    prompt_tokens_details: Field<'a>,
    input_tokens_details: Field<'a>,
    prompt_cache_hit_tokens: Field<'a>,
    num_cached_tokens: Field<'a>,
    cost: Field<'a>,
    is_byok: Field<'a>,
    cost_details: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct InputDetails<'a> {
    cached_tokens: Field<'a>,
    cache_write_tokens: Field<'a>,
    cache_write_tokens_details: Field<'a>,
}

impl<'a> ReportedUsage<'a> {
    pub(super) fn of(field: Field<'a>) -> Self {
        field.parse().unwrap_or_default()
    }

    /// The tokens as both OpenAI dialects count them, with the cached ones included in the input.
    pub(super) fn openai_tokens(&self) -> Option<Usage> {
        let details = self.input_details();
        let input = self.prompt_tokens.count().or(self.input_tokens.count());
        // Gemini leaves thinking out of the completion, but not out of the total or the bill.
        let rest_of_total = self.total_tokens.count().zip(input).and_then(|(total, input)| total.checked_sub(input));
        let output =
            self.completion_tokens.count().or(self.output_tokens.count()).max(rest_of_total.filter(|&rest| rest > 0));
        let read =
            details.cached_tokens.count().or(self.prompt_cache_hit_tokens.count()).or(self.num_cached_tokens.count());
        plausible_usage(input, output, read, details.cache_write_tokens.count())
    }

    /// Those of the tokens written to OpenAI's cache that are kept for twelve hours.
    pub(super) fn long_cache_write_tokens(&self) -> Option<u64> {
        let by_lifetime: Value = self.input_details().cache_write_tokens_details.parse()?;
        by_lifetime["ttl_12h_tokens"].as_u64().filter(|&tokens| tokens > 0)
    }

    fn input_details(&self) -> InputDetails<'a> {
        self.prompt_tokens_details.parse().or_else(|| self.input_tokens_details.parse()).unwrap_or_default()
    }

    /// The cost that OpenRouter adds. With the user's own key that is only its fee, and the provider's bill comes on top.
    pub(super) fn cost(&self) -> Option<Usd> {
        let cost: Usd = self.cost.parse()?;
        if self.is_byok.parse() != Some(true) {
            return Some(cost);
        }
        let details: Value = self.cost_details.parse()?;
        Some(cost + Usd::new(details["upstream_inference_cost"].as_f64()?))
    }

    /// Whether it counts any token, in any dialect. Beside an error some of the counts may be missing.
    pub(super) fn counts_tokens(&self) -> bool {
        let counts = [self.prompt_tokens, self.input_tokens, self.completion_tokens, self.output_tokens];
        counts.iter().any(|tokens| tokens.count() > Some(0))
    }
}
