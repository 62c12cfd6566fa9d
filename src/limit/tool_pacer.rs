//! An even pace for tool calls, on governor.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::TIMER_SLACK;

/// How often something may happen. Parses from `10/s`, `600/m` or `5000/h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    interval: Duration,
}

impl Rate {
    /// `count` times a second. The slowest rate is once a day.
    pub fn per_second(count: f64) -> Self {
        let seconds = if count > 0.0 { count.recip().clamp(1e-9, 86_400.0) } else { 86_400.0 };
        Self { interval: Duration::from_secs_f64(seconds) }
    }

    /// `count` times a minute.
    pub fn per_minute(count: f64) -> Self {
        Self::per_second(count / 60.0)
    }

    /// The time from one occurrence to the next.
    pub fn interval(self) -> Duration {
        self.interval
    }
}

/// Text that is not a [`Rate`].
#[derive(Debug, thiserror::Error)]
#[error("expected a rate above zero, such as \"10/s\", \"600/m\" or \"5000/h\"")]
#[non_exhaustive]
pub struct ParseRateError;

impl FromStr for Rate {
    type Err = ParseRateError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (count, unit) = text.split_once('/').ok_or(ParseRateError)?;
        let count: f64 = count.trim().parse().map_err(|_| ParseRateError)?;
        if !count.is_finite() || count <= 0.0 {
            return Err(ParseRateError);
        }
        let seconds = match unit.trim() {
            "s" | "sec" | "second" => 1.0,
            "m" | "min" | "minute" => 60.0,
            "h" | "hour" => 3600.0,
            _ => return Err(ParseRateError),
        };
        Ok(Self::per_second(count / seconds))
    }
}

impl<'de> serde::Deserialize<'de> for Rate {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Lets callers through at a [`Rate`], in order of arrival.
///
/// governor has no queue of its own: its waiters wake together and race. Behind tokio's fair
/// mutex only the first one checks and sleeps.
#[derive(Debug)]
pub(crate) struct ToolPacer {
    rate: Rate,
    /// The limiter, and the share of the rate that it was made for. governor cannot change a quota, so another share
    /// needs a new one.
    limiter: Mutex<(f64, Limiter)>,
}

type Limiter = RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>;

/// How often the first in line looks whether its share has changed.
const SHARE_POLL: Duration = Duration::from_millis(200);

impl ToolPacer {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, limiter: Mutex::new((1.0, limiter(rate.interval))) }
    }

    /// `share` gives the part of the rate that this process may use. Outside a cluster that is 1.
    pub(crate) async fn pass(&self, share: impl Fn() -> f64) {
        let (made_for, current) = &mut *self.limiter.lock().await;
        loop {
            let share = share();
            if share == 0.0 {
                tokio::time::sleep(SHARE_POLL).await;
                continue;
            }
            if *made_for != share {
                *made_for = share;
                *current = limiter(self.rate.interval.div_f64(share));
                // A new limiter starts with one call available, which is used up here so that a change of share adds
                // none.
                let _ = current.check();
            }
            let Err(not_until) = current.check() else { return };
            let wait = not_until.wait_time_from(current.clock().now());
            tokio::time::sleep(wait.min(SHARE_POLL)).await;
        }
    }
}

fn limiter(interval: Duration) -> Limiter {
    let burst = NonZeroU32::MIN.saturating_add(TIMER_SLACK.div_duration_f64(interval) as u32);
    let quota = Quota::with_period(interval).expect("an interval is never zero").allow_burst(burst);
    RateLimiter::direct_with_clock(quota, TokioClock(Instant::now()))
}

/// tokio's clock, which tests can pause.
#[derive(Clone, Debug)]
struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}
