//! The limits that nobody declared, learnt from a model's refusals.
//!
//! Two things adapt. A *window* bounds the requests in flight: it starts small, so that a bad key
//! or a low limit shows after a handful of requests, and it shrinks on overload. A *pace* appears
//! with the first 429.
//!
//! A provider's bucket is empty at each burst of 429s, so the requests that it accepted between
//! two bursts, over the time between them, are its rate. Until that has been measured the pace
//! doubles about every second. After that it stays near the measured rate for a while, and then
//! climbs ever faster, in case the limit has lifted.

use std::time::Duration;

use tokio::time::Instant;

use super::Wait;
use super::gate::Pacer;
use crate::retry::backoff;

const FIRST_WINDOW: f64 = 8.0;
/// While nothing has failed the window doubles this often, so slow replies do not slow the start.
const DOUBLING: Duration = Duration::from_millis(250);
/// After an overload, it doubles once there has been none for this long.
const RECOVERY: Duration = Duration::from_secs(5);
/// Fewer accepted requests than this between two bursts say little about the rate.
const ENOUGH_TO_MEASURE: f64 = 8.0;
const SURPRISES_TO_DOUBT: u32 = 3;
const DOUBTED_BURSTS: u32 = 40;

#[derive(Debug)]
pub(super) struct Throttle {
    window: f64,
    /// When the window next doubles. `None` before the first request.
    doubles_at: Option<Instant>,
    shrunk_at: Option<Instant>,
    hold_until: Option<Instant>,
    pace: Option<Pace>,
    /// The stretch from the last burst of 429s, or from the first request.
    stretch: Option<Stretch>,
    refusals_in_a_row: u32,
    /// Bursts that came at less than a rate which the provider had just accepted.
    surprises: u32,
}

#[derive(Debug)]
struct Pace {
    pacer: Pacer,
    measured: Option<f64>,
    /// What was accepted each second in the stretch before.
    last_mean: f64,
    successes: f64,
}

#[derive(Debug)]
struct Stretch {
    from: Instant,
    accepted: f64,
    /// When a 429 ended it. Its count is complete only once the hold is over.
    until: Option<Instant>,
}

impl Throttle {
    pub(super) fn new(slow_start: bool) -> Self {
        Self {
            window: if slow_start { FIRST_WINDOW } else { f64::INFINITY },
            doubles_at: None,
            shrunk_at: None,
            hold_until: None,
            pace: None,
            stretch: None,
            refusals_in_a_row: 0,
            surprises: 0,
        }
    }

    pub(super) fn is_held(&self, now: Instant) -> bool {
        self.hold_until.is_some_and(|until| until > now)
    }

    pub(super) fn obstacle(&mut self, in_flight: usize, now: Instant) -> Option<(Wait, Option<Instant>)> {
        if self.is_held(now) {
            return Some((Wait::RetryAfter, self.hold_until));
        }
        self.measure(now);
        if in_flight as f64 >= self.window && self.doubles_at.is_some_and(|at| at <= now) {
            self.window *= 2.0;
            self.doubles_at = Some(now + if self.shrunk_at.is_some() { RECOVERY } else { DOUBLING });
        }
        if in_flight as f64 >= self.window {
            return Some((Wait::InFlight, self.doubles_at));
        }
        let ready_at = self.pace.as_ref()?.pacer.ready_at();
        (ready_at > now).then_some((Wait::RequestRate, Some(ready_at)))
    }

    pub(super) fn take(&mut self, now: Instant) {
        if self.stretch.is_none() {
            self.doubles_at = Some(now + DOUBLING);
        }
        self.stretch.get_or_insert(Stretch { from: now, accepted: 0.0, until: None }).accepted += 1.0;
        if let Some(pace) = &mut self.pace {
            pace.pacer.take(1.0, now);
        }
    }

    pub(super) fn handle_success(&mut self) {
        self.refusals_in_a_row = 0;
        self.window += if self.shrunk_at.is_some() { 0.25 } else { 1.0 };
        let Some(pace) = &mut self.pace else { return };
        pace.successes += 1.0;
        let rate = &mut pace.pacer.per_second;
        match pace.measured {
            // ln 2 more for each success doubles the rate every second.
            None => *rate += (*rate * 0.25).min(std::f64::consts::LN_2),
            Some(measured) => {
                let seconds = pace.successes / measured;
                *rate = measured * (0.95 + (seconds / 10.0).powi(4));
            }
        }
        if pace.measured.is_some_and(|measured| *rate > 16.0 * measured) {
            self.pace = None;
        }
    }

    /// Shrinks the window, once for all the requests that were in flight together.
    pub(super) fn handle_overload(&mut self, sent_at: Instant, in_flight: usize, now: Instant) {
        self.doubles_at = Some(now + RECOVERY);
        if self.shrunk_at.is_none_or(|shrunk_at| sent_at >= shrunk_at) {
            self.window = (self.window.min(in_flight as f64) * 0.85).max(2.0);
            self.shrunk_at = Some(now);
        }
    }

    pub(super) fn handle_rate_limit(&mut self, sent_at: Instant, retry_after: Option<Duration>, now: Instant) {
        // The pace takes over from here.
        if self.shrunk_at.is_none() {
            self.window = f64::INFINITY;
        }
        if let Some(stretch) = self.stretch.as_mut().filter(|stretch| sent_at >= stretch.from) {
            stretch.accepted -= 1.0;
            if stretch.until.is_none() {
                stretch.until = Some(now);
                self.refusals_in_a_row += 1;
            }
        }
        self.hold(retry_after.unwrap_or_else(|| backoff(self.refusals_in_a_row)), now);
    }

    pub(super) fn hold(&mut self, wait: Duration, now: Instant) {
        self.hold_until = self.hold_until.max(Some(now + wait));
    }

    /// Sets the pace from a stretch that has ended.
    fn measure(&mut self, now: Instant) {
        let Some(Stretch { from, accepted, until: Some(until) }) = self.stretch else { return };
        let over = |end: Instant| accepted / (end - from).as_secs_f64().max(0.1);
        let mean = over(until);
        let is_surprise = self.pace.as_ref().is_some_and(|pace| pace.pacer.per_second < pace.last_mean);
        // The doubt lapses after a while, and the pace is measured afresh.
        self.surprises = match self.surprises {
            SURPRISES_TO_DOUBT..DOUBTED_BURSTS => self.surprises + 1,
            DOUBTED_BURSTS.. => 0,
            _ if accepted > 100.0 => 0,
            surprises => surprises + u32::from(is_surprise),
        };
        let (rate, measured) = match &self.pace {
            // The bucket may have been full at the start, so this is a guess.
            None => (over(now).max(5.0), None),
            // Slowing down has not helped, so these refusals are not about our pace.
            Some(pace) if self.surprises >= SURPRISES_TO_DOUBT => {
                (pace.pacer.per_second.min(4.0 * mean).max(1.0) * 1.25, None)
            }
            Some(pace) if accepted < ENOUGH_TO_MEASURE => ((pace.pacer.per_second / 2.0).max(mean).max(1.0), None),
            Some(pace) => {
                // A small bucket overflows during a hold, which makes the mean too low.
                let rate =
                    pace.measured.map_or(pace.pacer.per_second * 0.75, |before| before * 0.9).clamp(mean, 2.0 * mean);
                (rate * 0.95, Some(rate))
            }
        };
        self.pace = Some(Pace { pacer: Pacer::new(rate, now), measured, last_mean: mean, successes: 0.0 });
        self.stretch = Some(Stretch { from: until, accepted: 0.0, until: None });
    }
}
