//! The limits that nobody declared, learned from a model's refusals.
//!
//! Two things adapt. A *window* bounds the requests in flight: it starts small, so that a bad key
//! or a low limit shows after a handful of requests, and it shrinks on overload. A *pace* appears
//! once 429s are more than stray ones.
//!
//! A provider's bucket is empty at each burst of 429s, so the requests that it accepted between
//! two bursts, over the time between them, are its rate. Until that has been measured the pace
//! doubles about every second. After that it stays near the measured rate for a while, and then
//! climbs ever faster, in case the limit has lifted.

use std::time::Duration;

use tokio::time::Instant;

use super::declared_limits::Pacer;
use super::obstacle::{Obstacle, Wait};
use crate::retry::backoff;

const FIRST_WINDOW: f64 = 8.0;
/// While nothing has failed the window doubles this often, so slow replies do not slow the start.
const DOUBLING: Duration = Duration::from_millis(250);
/// With no refusal so far, a window grows much faster once it has reached this size, or while this many requests
/// wait: whoever runs so many agents has limits to match. Tens of thousands then start within a second.
const PROVEN_WINDOW: f64 = 128.0;
const LONG_QUEUE: usize = 4096;
const FAST_GROWTH: f64 = 16.0;
/// After an overload, it doubles once there has been none for this long.
const RECOVERY: Duration = Duration::from_secs(5);
/// Fewer accepted requests than this between two bursts say little about the rate.
const ENOUGH_TO_MEASURE: f64 = 8.0;
/// After this many bursts that a slower pace did not prevent, 429s are taken not to be about the pace.
const EARLY_BURSTS_TO_SPEED_UP: u32 = 3;
/// After this many, the pace is measured afresh.
const EARLY_BURSTS_TO_FORGET: u32 = 40;
/// A stray 429 delays only its own request. Up to this share of the requests may get one, and a few in a row.
const STRAYS_PER_REQUEST: f64 = 0.05;
const FIRST_STRAYS: f64 = 2.0;
const MOST_STRAYS: f64 = 5.0;

#[derive(Debug)]
pub(super) struct LearnedLimits {
    window: f64,
    /// What a server that queues can serve well within the timeout. Infinite until one has timed out.
    ceiling: f64,
    strays: f64,
    /// When the window next doubles. `None` before the first request.
    doubles_at: Option<Instant>,
    shrunk_at: Option<Instant>,
    paused_until: Option<Instant>,
    pace: Option<Pace>,
    /// The requests that were accepted since the last burst of 429s, or since the first request.
    stretch: Option<Stretch>,
    refusals_in_a_row: u32,
    /// Bursts that came at less than a rate which the provider had just accepted.
    early_bursts: u32,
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
    /// When a 429 ended it. Its count is complete only once the pause is over.
    until: Option<Instant>,
}

impl LearnedLimits {
    pub(super) fn new(slow_start: bool) -> Self {
        Self {
            window: if slow_start { FIRST_WINDOW } else { f64::INFINITY },
            ceiling: f64::INFINITY,
            strays: FIRST_STRAYS,
            doubles_at: None,
            shrunk_at: None,
            paused_until: None,
            pace: None,
            stretch: None,
            refusals_in_a_row: 0,
            early_bursts: 0,
        }
    }

    pub(super) fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| until > now)
    }

    pub(super) fn obstacle(&mut self, in_flight: usize, queued: usize, now: Instant) -> Option<Obstacle> {
        if self.is_paused(now) {
            return Obstacle::until(Wait::RetryAfter, self.paused_until, now);
        }
        self.measure(now);
        if in_flight as f64 >= self.ceiling {
            return Some(Obstacle::new(Wait::InFlight));
        }
        if in_flight as f64 >= self.window && self.doubles_at.is_some_and(|at| at <= now) {
            let grows_fast = self.shrunk_at.is_none() && (self.window >= PROVEN_WINDOW || queued >= LONG_QUEUE);
            self.window *= if grows_fast { FAST_GROWTH } else { 2.0 };
            self.doubles_at = Some(now + if self.shrunk_at.is_some() { RECOVERY } else { DOUBLING });
        }
        if in_flight as f64 >= self.window {
            return Some(Obstacle { wait: Wait::InFlight, until: self.doubles_at });
        }
        Obstacle::until(Wait::RequestRate, self.pace.as_ref().map(|pace| pace.pacer.ready_at()), now)
    }

    pub(super) fn handle_send(&mut self, now: Instant) {
        self.strays = (self.strays + STRAYS_PER_REQUEST).min(MOST_STRAYS);
        if self.stretch.is_none() {
            self.doubles_at = Some(now + DOUBLING);
        }
        self.stretch.get_or_insert(Stretch { from: now, accepted: 0.0, until: None }).accepted += 1.0;
        if let Some(pace) = &mut self.pace {
            pace.pacer.take(1.0, now);
        }
    }

    /// `was_prompt` says that the reply took less than half of the timeout.
    pub(super) fn handle_success(&mut self, was_prompt: bool) {
        if was_prompt {
            self.ceiling += 0.5;
        }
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

    /// A request has timed out in the server's queue, while this many older ones were served.
    pub(super) fn handle_queue_timeout(&mut self, served: u64) {
        self.ceiling = self.ceiling.min((served as f64 / 2.0).max(1.0));
    }

    /// Whether a 429 is rare enough to say nothing about the pace. Some providers send a few at any pace.
    pub(super) fn take_as_stray(&mut self, sent_at: Instant) -> bool {
        if self.strays < 1.0 {
            return false;
        }
        self.strays -= 1.0;
        self.handle_unserved(sent_at);
        true
    }

    /// A request was turned away for another reason than the pace.
    pub(super) fn handle_unserved(&mut self, sent_at: Instant) {
        if let Some(stretch) = self.stretch.as_mut().filter(|stretch| sent_at >= stretch.from) {
            stretch.accepted -= 1.0;
        }
    }

    pub(super) fn handle_rate_limit(&mut self, sent_at: Instant, retry_after: Option<Duration>, now: Instant) {
        // From the first burst of 429s on, the pace limits the requests and the window does not.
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
        self.pause(retry_after.unwrap_or_else(|| backoff(self.refusals_in_a_row)), now);
    }

    pub(super) fn pause(&mut self, wait: Duration, now: Instant) {
        self.paused_until = self.paused_until.max(Some(now + wait));
    }

    /// Sets the pace from a stretch that has ended.
    fn measure(&mut self, now: Instant) {
        let Some(Stretch { from, accepted, until: Some(until) }) = self.stretch else { return };
        let over = |end: Instant| accepted / (end - from).as_secs_f64().max(0.1);
        let mean = over(until);
        let is_early = self.pace.as_ref().is_some_and(|pace| pace.pacer.per_second < pace.last_mean);
        self.early_bursts = match self.early_bursts {
            EARLY_BURSTS_TO_SPEED_UP..EARLY_BURSTS_TO_FORGET => self.early_bursts + 1,
            EARLY_BURSTS_TO_FORGET.. => 0,
            _ if accepted > 100.0 => 0,
            early_bursts if is_early => early_bursts + 1,
            early_bursts => early_bursts,
        };
        let (rate, measured) = match &self.pace {
            // The bucket may have been full at the start, so this is a guess.
            None => (over(now).max(5.0), None),
            // Slowing down has not helped, so these refusals are not about our pace.
            Some(pace) if self.early_bursts >= EARLY_BURSTS_TO_SPEED_UP => {
                (pace.pacer.per_second.min(4.0 * mean).max(1.0) * 1.25, None)
            }
            Some(pace) if accepted < ENOUGH_TO_MEASURE => ((pace.pacer.per_second / 2.0).max(mean).max(1.0), None),
            Some(pace) => {
                // A small bucket overflows during a pause, which makes the mean too low.
                let rate =
                    pace.measured.map_or(pace.pacer.per_second * 0.75, |before| before * 0.9).clamp(mean, 2.0 * mean);
                (rate * 0.95, Some(rate))
            }
        };
        self.pace = Some(Pace { pacer: Pacer::new(rate, now), measured, last_mean: mean, successes: 0.0 });
        self.stretch = Some(Stretch { from: until, accepted: 0.0, until: None });
    }
}
