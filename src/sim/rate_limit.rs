//! The simulated rate limit and the headers that tell of it.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::StateInformationMiddleware;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, HeaderValue};

use crate::limit::Rate;

/// A bucket that holds one second's worth of requests.
pub(super) struct RateLimit {
    bucket: DefaultDirectRateLimiter<StateInformationMiddleware>,
    interval: Duration,
    capacity: u32,
    sends_headers: bool,
}

impl RateLimit {
    pub(super) fn new(rate: Rate, sends_headers: bool) -> Self {
        let interval = rate.interval();
        let capacity = NonZeroU32::new(interval.as_secs_f64().recip().round() as u32).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(interval).expect("an interval is never zero").allow_burst(capacity);
        Self { bucket: RateLimiter::direct(quota).with_middleware(), interval, capacity: capacity.get(), sends_headers }
    }

    /// Whether a request may pass. Either way, `headers` get what its response should say.
    pub(super) fn admit(&self, headers: &mut HeaderMap) -> bool {
        let decision = self.bucket.check();
        if self.sends_headers {
            let per_minute = (60.0 / self.interval.as_secs_f64()).round().max(1.0) as u64;
            let remaining = decision.as_ref().map_or(0, |state| state.remaining_burst_capacity());
            let until_full = self.interval * self.capacity.saturating_sub(remaining);
            headers.insert("x-ratelimit-limit-requests", per_minute.into());
            headers.insert("x-ratelimit-remaining-requests", remaining.into());
            if let Ok(reset) = HeaderValue::try_from(format!("{}ms", millis(until_full))) {
                headers.insert("x-ratelimit-reset-requests", reset);
            }
        }
        if let Err(not_until) = &decision {
            let wait = millis(not_until.wait_time_from(self.bucket.clock().now()));
            headers.insert("retry-after", wait.div_ceil(1000).into());
            headers.insert("retry-after-ms", wait.into());
        }
        decision.is_ok()
    }
}

/// Rounded up, so that a client who waits this long has waited enough.
fn millis(wait: Duration) -> u64 {
    wait.as_nanos().div_ceil(1_000_000).max(1) as u64
}
