//! The rates and the requests in flight that one provider or model allows.

use std::time::Duration;

use tokio::time::Instant;

use super::{Limits, TIMER_SLACK, Wait};

/// An even pace that can be changed, and that takes debts and refunds. governor does neither, and
/// a token count is only an estimate until the reply comes.
#[derive(Debug)]
pub(super) struct Pacer {
    pub(super) per_second: f64,
    /// When everything taken so far is paid off.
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

    /// A provider's bucket holds a minute, so no request can leave it emptier than that.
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
pub(super) struct Gate {
    pub(super) declared: Limits,
    pub(super) in_flight: usize,
    pacers: [Option<Pacer>; METERS.len()],
}

impl Gate {
    pub(super) fn new(declared: Limits, now: Instant) -> Self {
        let mut gate = Self { declared, in_flight: 0, pacers: Default::default() };
        gate.set(Meter::Requests, declared.requests_per_minute, now);
        gate.set(Meter::Tokens, declared.tokens_per_minute, now);
        gate
    }

    fn set(&mut self, meter: Meter, per_minute: Option<u64>, now: Instant) {
        if let Some(per_second) = per_minute.filter(|&limit| limit > 0).map(|limit| limit as f64 / 60.0) {
            self.pacers[meter as usize].get_or_insert(Pacer::new(per_second, now)).per_second = per_second;
        }
    }

    /// Adopts the announced limits, except where this gate or `provider` declares its own.
    pub(super) fn learn(&mut self, header_limits: HeaderLimits, provider: &Limits, now: Instant) {
        if self.declared.requests_per_minute.or(provider.requests_per_minute).is_none() {
            self.set(Meter::Requests, header_limits.requests, now);
        }
        if self.declared.tokens_per_minute.or(provider.tokens_per_minute).is_none() {
            self.set(Meter::Tokens, header_limits.tokens, now);
            self.set(Meter::FreshInput, header_limits.input_tokens, now);
            self.set(Meter::Output, header_limits.output_tokens, now);
        }
    }

    /// What holds the next request back, and until when if time alone will mend it.
    pub(super) fn obstacle(&self, now: Instant) -> Option<(Wait, Option<Instant>)> {
        if self.declared.max_in_flight.is_some_and(|most| self.in_flight >= most) {
            return Some((Wait::InFlight, None));
        }
        let paced =
            METERS.iter().zip(&self.pacers).filter_map(|(meter, pacer)| Some((meter, pacer.as_ref()?.ready_at())));
        let (&meter, at) = paced.filter(|&(_, at)| at > now).max_by_key(|&(_, at)| at)?;
        Some((if meter == Meter::Requests { Wait::RequestRate } else { Wait::TokenRate }, Some(at)))
    }

    /// Takes a slot and `load`, of which this process may use only `share` of each rate.
    pub(super) fn take(&mut self, load: Load, share: f64, now: Instant) {
        self.in_flight += 1;
        for (&meter, pacer) in METERS.iter().zip(&mut self.pacers) {
            if let Some(pacer) = pacer {
                pacer.take(pacer.clamped(load.on(meter)) / share, now);
            }
        }
    }

    /// Frees the slot and replaces the estimate with the count.
    pub(super) fn release(&mut self, estimated: Load, counted: Load, share: f64) {
        self.in_flight -= 1;
        for (&meter, pacer) in METERS.iter().zip(&mut self.pacers) {
            if let Some(pacer) = pacer {
                pacer.correct((pacer.clamped(counted.on(meter)) - pacer.clamped(estimated.on(meter))) / share);
            }
        }
    }
}
