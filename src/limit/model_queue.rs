//! One model's waiting requests, and all that is known of that model: its limits, health and replies.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::health::{Health, OutageThreshold};
use super::learned_limits::LearnedLimits;
use super::{Answer, Demand, Held, Lane, Limits, Load, Obstacle, Wait};
use crate::retry::backoff;
use crate::usage::{Usage, Usd};

const RECENT_REPLIES: u64 = 250;
/// Each success earns a fifth of a prompt retry, as in tower's retry budget.
const RETRIES_PER_SUCCESS: f64 = 0.2;
const SAVED_RETRIES: f64 = 100.0;
/// Retries beyond that allowance are spread over this time.
const RETRY_SPREAD: Duration = Duration::from_secs(10);
/// The output that a rate is charged for until a reply has been seen.
const ASSUMED_OUTPUT: f64 = 1024.0;

/// A request's position in its queue. Older tasks go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    pub(super) task: u64,
    pub(super) arrival: u64,
    /// A request for a pool stands in each member's queue, and the first that has room takes it.
    pub(super) preference: usize,
}

impl QueueKey {
    /// The range of keys that this request can have in the queues of a pool's members.
    pub(super) fn in_any_queue(self) -> RangeInclusive<Self> {
        Self { preference: 0, ..self }..=Self { preference: usize::MAX, ..self }
    }
}

#[derive(Debug)]
pub(super) struct QueuedRequest {
    pub(super) demand: Demand,
    pub(super) answer: oneshot::Sender<Answer>,
    /// Set if it has waited for a budget below the job's.
    pub(super) waited_for: Option<Wait>,
}

#[derive(Debug)]
pub(super) struct ModelQueue {
    pub(super) model: Arc<str>,
    pub(super) lane: Lane,
    /// Indexes into the scheduler's limits of providers, and of models.
    pub(super) provider: usize,
    pub(super) declared: usize,
    pub(super) in_flight: usize,
    /// What the last request reserved.
    pub(super) last_reserved: Usd,
    pub(super) requests: BTreeMap<QueueKey, QueuedRequest>,
    /// What the first request waits for, if it has had to.
    pub(super) blocked_by: Option<Wait>,
    /// Requests that wait out an outage, by their failures.
    pub(super) held: Held<u32>,
    /// A held request that is released gets this long to take its slot and become the probe.
    pub(super) next_release_at: Instant,
    pub(super) learned: LearnedLimits,
    pub(super) health: Health,
    pub(super) dispatches: u64,
    pub(super) successes: u64,
    /// The longest output in the current and in the previous group of [`RECENT_REPLIES`] replies.
    longest_replies: [Option<u64>; 2],
    /// Running means, from which the next request's tokens are estimated.
    pub(super) mean_reply: Option<f64>,
    input_per_estimate: f64,
    /// The share of input that is not read from the cache. Only that counts against Anthropic's input limit.
    cached_share: f64,
    prompt_retries: f64,
}

impl ModelQueue {
    pub(super) fn new(
        (model, lane): (&Arc<str>, Lane),
        declared: usize,
        (provider, provider_limits): (usize, Limits),
        outage_timeout: Duration,
        now: Instant,
    ) -> Self {
        Self {
            model: Arc::clone(model),
            lane,
            provider,
            declared,
            in_flight: 0,
            last_reserved: Usd::ZERO,
            requests: BTreeMap::new(),
            blocked_by: None,
            held: Held::new(),
            next_release_at: now,
            learned: LearnedLimits::new(provider_limits.slow_start),
            health: Health::new(OutageThreshold::MODEL, outage_timeout),
            dispatches: 0,
            successes: 0,
            longest_replies: [None; 2],
            mean_reply: None,
            input_per_estimate: 1.0,
            cached_share: 0.0,
            prompt_retries: SAVED_RETRIES,
        }
    }

    /// As messages name it.
    pub(super) fn name(&self) -> String {
        if self.lane == Lane::Batch { format!("{} in batches", self.model) } else { self.model.to_string() }
    }

    pub(super) fn obstacle(&mut self, now: Instant) -> Option<Obstacle> {
        Obstacle::until(Wait::Outage, self.health.probe_at(), now)
            .or_else(|| self.learned.obstacle(self.in_flight, self.requests.len(), now))
    }

    /// The request to send next. The oldest may be a bad one, which would fail every probe of a model that
    /// is well again, so the probe is the one that has failed least.
    pub(super) fn next_request(&self) -> Option<QueueKey> {
        let mut requests = self.requests.iter();
        let next = if self.health.is_down() {
            requests.min_by_key(|(_, request)| request.demand.failures)
        } else {
            requests.next()
        };
        next.map(|(&key, _)| key)
    }

    /// The tokens that a request is likely to count against the rates.
    pub(super) fn estimate(&self, demand: &Demand, output_limit: u64, provider: &Limits) -> Load {
        let input = demand.likely_input as f64 * self.input_per_estimate;
        let output = self.mean_reply.unwrap_or(ASSUMED_OUTPUT).min(output_limit as f64);
        Load::new(input, input * self.cached_share, output, output_limit, provider)
    }

    pub(super) fn learn_from_reply(&mut self, demand: &Demand, usage: Option<Usage>) {
        self.successes += 1;
        self.prompt_retries = (self.prompt_retries + RETRIES_PER_SUCCESS).min(SAVED_RETRIES);
        let Some(usage) = usage else { return };
        let blend = |mean: f64, sample: f64| mean + (sample - mean) * 0.2;
        let ratio = usage.input_tokens as f64 / demand.likely_input.max(1) as f64;
        self.input_per_estimate = blend(self.input_per_estimate, ratio.min(8.0));
        let cached = usage.cache_read_tokens as f64 / usage.input_tokens.max(1) as f64;
        self.cached_share = blend(self.cached_share, cached.min(1.0));
        let output = usage.output_tokens as f64;
        self.mean_reply = Some(self.mean_reply.map_or(output, |mean| blend(mean, output)));
        // A limit that this request found too low counts like a reply of that length, so no later one gets it.
        if self.successes.is_multiple_of(RECENT_REPLIES) {
            self.longest_replies = [None, self.longest_replies[0]];
        }
        self.longest_replies[0] = self.longest_replies[0].max(Some(usage.output_tokens)).max(demand.too_low);
    }

    /// Adds a reply of an earlier run, which counts until this run has had a full group of its own.
    pub(super) fn add_earlier_reply(&mut self, output_tokens: u64) {
        self.longest_replies[1] = self.longest_replies[1].max(Some(output_tokens));
    }

    /// The longest of the recent replies. Older ones are forgotten, so that one long reply does not raise every later
    /// reservation.
    pub(super) fn longest_reply(&self) -> Option<u64> {
        self.longest_replies[0].max(self.longest_replies[1])
    }

    /// The pause before the retry of a request that has failed this often.
    pub(super) fn retry_delay(&mut self, failures: u32) -> Duration {
        if self.prompt_retries < 1.0 {
            return backoff(failures) + RETRY_SPREAD.mul_f64(fastrand::f64());
        }
        self.prompt_retries -= 1.0;
        backoff(failures)
    }
}
