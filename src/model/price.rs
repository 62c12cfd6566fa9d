//! What tokens cost.

use serde::Deserialize;

use crate::usage::{Usage, Usd};

/// A longer lifetime for what is written to the cache.
#[derive(Clone, Copy)]
pub(super) enum LongCache {
    /// Anthropic's, at twice the price of input.
    OneHour,
    /// OpenAI's, at twice the price of an ordinary write.
    TwelveHours,
}

/// A model's prices.
///
/// ```
/// use regie::{Usage, Usd, model::Price};
///
/// let price = Price::per_million(3.0, 15.0).cache(0.3, 3.75);
/// assert_eq!(price.of(&Usage::new(1000, 100)), Usd::new(0.0045));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Price {
    // All per million tokens.
    pub(crate) input: Usd,
    pub(crate) output: Usd,
    pub(crate) cache_read: Option<Usd>,
    pub(crate) cache_write: Option<Usd>,
    long: Option<LongContext>,
}

/// Factors that reprice a whole request whose input is above a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongContext {
    above: u64,
    input: f64,
    output: f64,
}

/// What one token of each kind costs in one request.
struct TokenPrices {
    input: Usd,
    cache_read: Usd,
    cache_write: Usd,
    output: Usd,
}

impl Price {
    /// US dollars per million tokens. Cached input costs the same as any other.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self { input: Usd::new(input), output: Usd::new(output), cache_read: None, cache_write: None, long: None }
    }

    /// Sets the dollars per million tokens that are read from, and written to, the cache.
    pub fn cache(self, read: f64, write: f64) -> Self {
        Self { cache_read: Some(Usd::new(read)), cache_write: Some(Usd::new(write)), ..self }
    }

    /// The cost of one request.
    pub fn of(&self, usage: &Usage) -> Usd {
        let prices = self.per_token(usage.input_tokens);
        let uncached =
            usage.input_tokens.saturating_sub(usage.cache_read_tokens.saturating_add(usage.cache_write_tokens));
        prices.input * uncached
            + prices.cache_read * usage.cache_read_tokens
            + prices.cache_write * usage.cache_write_tokens
            + prices.output * usage.output_tokens
    }

    /// What the same request would have cost without a cache.
    pub(crate) fn without_cache(&self, usage: &Usage) -> Usd {
        self.of(&Usage::new(usage.input_tokens, usage.output_tokens))
    }

    /// The most that this much input can cost, and what each token of output costs beside it.
    pub(crate) fn worst_case(&self, input_tokens: u64) -> (Usd, Usd) {
        let prices = self.per_token(input_tokens);
        let highest = prices.input.max(prices.cache_read).max(prices.cache_write);
        (highest * input_tokens, prices.output)
    }

    /// The price at a tier or in a region that costs `factor` times as much.
    pub(crate) fn times(self, factor: f64) -> Self {
        let scaled = |price: Usd| Usd::from_picos((price.picos() as f64 * factor).round() as u64);
        Self {
            input: scaled(self.input),
            output: scaled(self.output),
            cache_read: self.cache_read.map(scaled),
            cache_write: self.cache_write.map(scaled),
            long: self.long,
        }
    }

    /// The price if what is written to the cache has this lifetime.
    pub(super) fn with_long_cache(self, lifetime: LongCache) -> Self {
        let doubled = match lifetime {
            LongCache::OneHour => self.input,
            LongCache::TwelveHours => self.cache_write.unwrap_or(self.input),
        };
        Self { cache_write: self.cache_write.max(Some(doubled * 2)), ..self }
    }

    /// What it adds to the cost of a request that `tokens` of its writes to the cache have this lifetime.
    pub(super) fn long_cache_surcharge(&self, usage: &Usage, tokens: u64, lifetime: LongCache) -> Usd {
        let per_token = |price: &Self| price.per_token(usage.input_tokens).cache_write;
        (per_token(&self.with_long_cache(lifetime)) - per_token(self)) * tokens.min(usage.cache_write_tokens)
    }

    /// Whether it has a rate for inputs beyond this size.
    pub(super) fn has_rate_above(&self, input_tokens: u64) -> bool {
        self.long.is_some_and(|long| long.above >= input_tokens)
    }

    pub(crate) fn rewards_caching(&self) -> bool {
        self.cache_read.is_some_and(|read| read < self.input)
    }

    fn per_token(&self, input_tokens: u64) -> TokenPrices {
        let (input_factor, output_factor) = match self.long {
            Some(long) if input_tokens > long.above => (long.input.max(1.0), long.output.max(1.0)),
            _ => (1.0, 1.0),
        };
        TokenPrices {
            input: one_token(self.input, input_factor),
            cache_read: one_token(self.cache_read.unwrap_or(self.input), input_factor),
            cache_write: one_token(self.cache_write.unwrap_or(self.input), input_factor),
            output: one_token(self.output, output_factor),
        }
    }
}

/// The price of one token, rounded up to whole picodollars.
fn one_token(per_million: Usd, factor: f64) -> Usd {
    Usd::from_picos((per_million.picos() as f64 * factor / 1e6).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_case_writes_everything_to_the_cache() {
        let price = Price::per_million(10.0, 50.0).cache(1.0, 12.5);
        let all_written = Usage { cache_write_tokens: 1000, ..Usage::new(1000, 0) };
        assert_eq!(price.worst_case(1000), (price.of(&all_written), Usd::new(50e-6)));
    }
}
