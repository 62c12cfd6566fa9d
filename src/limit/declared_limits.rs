//! The rates and the requests in flight that the job, or a response's headers, allow one provider or model.

use std::time::Duration;

use tokio::time::Instant;

use super::{Obstacle, TIMER_SLACK, Wait};
use crate::usage::Usage;

/// What a provider, or one of its models, allows. All agents share it.
///
/// A limit that is not set is learned from the provider's headers and refusals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) max_in_flight: Option<usize>,
    /// OpenAI charges a request's output limit against its token rate, whatever is then written.
    pub(crate) counts_output_limit: bool,
    /// Whether to start with few requests, as suits a server that is reached over a network.
    pub(crate) slow_start: bool,
    pub(crate) lane: Lane,
}

/// A model's requests on one tier. Each lane has its own queue, health and learned limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Lane {
    #[default]
    Standard,
    /// Shares the model's declared limits. Its 429s are about spare capacity, and must not slow the standard tier.
    Flex,
    Batch,
}

/// An even pace that can be changed, and that takes debts and refunds. governor does neither, and
/// a token count is only an estimate until the reply comes.
#[derive(Debug)]
pub(super) struct Pacer {
    pub(super) per_second: f64,
    /// The time at which the rate has earned all that has been taken so far.
    free_at: Instant,
}

impl Pacer {
    /// Bounds the debt that a wild count or a tiny rate could cause.
    const LONGEST_DEBT: f64 = 3600.0;

    pub(super) fn new(per_second: f64, now: Instant) -> Self {
        Self { per_second, free_at: now }
    }

    pub(super) fn ready_at(&self) -> Instant {
        self.free_at
    }

    /// Takes any amount. Those who come after pay for it by waiting, so a request that is larger
    /// than the limit runs alone.
    pub(super) fn take(&mut self, amount: f64, now: Instant) {
        self.free_at = self.free_at.max(now.checked_sub(TIMER_SLACK).unwrap_or(now));
        self.correct(amount);
    }

    /// A provider's token bucket holds one minute's worth, so a single request causes at most a minute of debt.
    fn clamped(&self, amount: f64) -> f64 {
        amount.min(self.per_second * 60.0)
    }

    fn correct(&mut self, amount: f64) {
        let time = Duration::from_secs_f64((amount.abs() / self.per_second).min(Self::LONGEST_DEBT));
        let moved = if amount < 0.0 { self.free_at.checked_sub(time) } else { self.free_at.checked_add(time) };
        self.free_at = moved.unwrap_or(self.free_at);
    }
}

/// Something that providers count per minute.
#[derive(Clone, Copy, PartialEq)]
enum Meter {
    Requests,
    Tokens,
    FreshInput,
    Output,
}

const METERS: [Meter; 4] = [Meter::Requests, Meter::Tokens, Meter::FreshInput, Meter::Output];

/// The tokens of one request, estimated or counted.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) tokens: f64,
    /// Input that was not read from the cache.
    pub(super) fresh_input: f64,
    pub(super) output: f64,
}

impl Load {
    pub(super) fn new(input: f64, cached: f64, output: f64, output_limit: u64, provider: &Limits) -> Self {
        let tokens = if provider.counts_output_limit { input.max(output_limit as f64) } else { input + output };
        Self { tokens, fresh_input: input - cached, output }
    }

    pub(super) fn counted(usage: Usage, output_limit: u64, provider: &Limits) -> Self {
        let Usage { input_tokens, cache_read_tokens, output_tokens, .. } = usage;
        Self::new(input_tokens as f64, cache_read_tokens as f64, output_tokens as f64, output_limit, provider)
    }

    fn on(&self, meter: Meter) -> f64 {
        match meter {
            Meter::Requests => 1.0,
            Meter::Tokens => self.tokens,
            Meter::FreshInput => self.fresh_input,
            Meter::Output => self.output,
        }
    }
}

/// The limits per minute that a response's headers state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HeaderLimits {
    pub(crate) requests: Option<u64>,
    pub(crate) tokens: Option<u64>,
    pub(crate) input_tokens: Option<u64>,
    pub(crate) output_tokens: Option<u64>,
}

#[derive(Debug)]
pub(super) struct DeclaredLimits {
    pub(super) limits: Limits,
    in_flight: usize,
    pacers: [Option<Pacer>; METERS.len()],
}

impl DeclaredLimits {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        let mut all = Self { limits, in_flight: 0, pacers: Default::default() };
        all.set(Meter::Requests, limits.requests_per_minute, now);
        all.set(Meter::Tokens, limits.tokens_per_minute, now);
        all
    }

    fn set(&mut self, meter: Meter, per_minute: Option<u64>, now: Instant) {
        if let Some(per_second) = per_minute.filter(|&limit| limit > 0).map(|limit| limit as f64 / 60.0) {
            self.pacers[meter as usize].get_or_insert(Pacer::new(per_second, now)).per_second = per_second;
        }
    }

    /// Adopts the headers' limits, except where this model or its `provider` declares its own.
    pub(super) fn adopt(&mut self, header_limits: HeaderLimits, provider: &Limits, now: Instant) {
        if self.limits.requests_per_minute.or(provider.requests_per_minute).is_none() {
            self.set(Meter::Requests, header_limits.requests, now);
        }
        if self.limits.tokens_per_minute.or(provider.tokens_per_minute).is_none() {
            self.set(Meter::Tokens, header_limits.tokens, now);
            self.set(Meter::FreshInput, header_limits.input_tokens, now);
            self.set(Meter::Output, header_limits.output_tokens, now);
        }
    }

    /// What holds the next request back.
    pub(super) fn obstacle(&self, now: Instant) -> Option<Obstacle> {
        if self.limits.max_in_flight.is_some_and(|most| self.in_flight >= most) {
            return Some(Obstacle::new(Wait::InFlight));
        }
        let paced =
            METERS.iter().zip(&self.pacers).filter_map(|(meter, pacer)| Some((meter, pacer.as_ref()?.ready_at())));
        let (&meter, at) = paced.max_by_key(|&(_, at)| at)?;
        let wait = if meter == Meter::Requests { Wait::RequestRate } else { Wait::TokenRate };
        Obstacle::until(wait, Some(at), now)
    }

    /// Takes a place in flight and `load`, of which this process may use only `share` of each rate.
    pub(super) fn take(&mut self, load: Load, share: f64, now: Instant) {
        self.in_flight += 1;
        for (&meter, pacer) in METERS.iter().zip(&mut self.pacers) {
            if let Some(pacer) = pacer {
                pacer.take(pacer.clamped(load.on(meter)) / share, now);
            }
        }
    }

    /// Frees the place in flight, and replaces the estimate with the count.
    pub(super) fn release(&mut self, estimated: Load, counted: Load, share: f64) {
        self.in_flight -= 1;
        for (&meter, pacer) in METERS.iter().zip(&mut self.pacers) {
            if let Some(pacer) = pacer {
                pacer.correct((pacer.clamped(counted.on(meter)) - pacer.clamped(estimated.on(meter))) / share);
            }
        }
    }
}
