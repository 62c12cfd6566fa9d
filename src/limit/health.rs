//! Tells a model that is down from a request that is bad, and paces the attempts at either.
//!
//! A failing request is bad if others get through. The best evidence is a success that was sent
//! after it; a weaker one is any other task's success since its own task began. Each failing
//! request adds *doubt* by the evidence that it lacks, and a success clears it. With enough doubt
//! the model counts as down, and failures use up no retries. If they go on, a breaker opens, and
//! only a probe now and then is let through.

use std::time::Duration;

use tokio::time::Instant;

use crate::retry::backoff;

const DOUBT_WHEN_DOWN: u32 = 3;
const FAILURES_TO_OPEN: u32 = 5;
/// Enough attempts that a fresh task gets its turn, even at a concurrency of one.
const FORBIDDEN_WHEN_DEAD: u32 = 4;
const FIRST_PROBE: Duration = Duration::from_millis(250);
const LONGEST_PROBE: Duration = Duration::from_secs(10);
/// A refused key seldom heals, but a fallback should not be used for ever if it does.
const DEAD_PROBE: Duration = Duration::from_secs(60);
/// How long a model that has never answered may refuse connections.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// A model that serves nothing for this long, or says that it will not, makes way for a fallback.
const PATIENCE: Duration = Duration::from_secs(60);
/// Failures this long ago, with no attempt since, say nothing about now.
const STALE: Duration = Duration::from_secs(120);
/// Each success earns a fifth of a prompt retry, as in tower's retry budget.
const RETRIES_PER_SUCCESS: f64 = 0.2;
const SAVED_RETRIES: f64 = 100.0;
/// Retries beyond the budget are spread over this time.
const RETRY_SPREAD: Duration = Duration::from_secs(10);

/// A failed attempt, by what it says about the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureClass {
    RateLimited,
    Overloaded,
    Unreachable,
    Failed,
    /// The key, the model or the account is refused.
    DeadEnd,
    /// Either that, or this request alone is forbidden.
    Forbidden,
    /// The model is well, and refuses this request.
    Rejected,
}

/// A failed attempt, as its client reports it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure<'a> {
    pub(crate) class: FailureClass,
    pub(crate) message: &'a str,
    pub(crate) retry_after: Option<Duration>,
}

/// Whose attempt failed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sender {
    pub(super) task: u64,
    pub(super) task_began: Instant,
    /// Whether no other request is in flight, which could yet show that the model is well.
    pub(super) is_alone: bool,
}

/// What to do after a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// Whether the failure uses up one of the request's retries.
    pub(crate) counts: bool,
    pub(crate) delay: Duration,
}

/// What one request has seen of one model, over all its attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Witness {
    pub(super) first_ticket: Option<u64>,
    /// The model's count of successes when this request last added its doubt.
    doubted_at: Option<u64>,
    pub(crate) failures: u32,
    /// Whether the model failed the same task in an earlier attempt, which is evidence enough.
    pub(crate) has_record: bool,
}

impl Witness {
    pub(crate) fn has_tried(&self) -> bool {
        self.first_ticket.is_some()
    }
}

#[derive(Debug)]
pub(super) struct Health {
    successes: u64,
    newest_success: Option<u64>,
    /// The last success, and the last one of a different task.
    recent: [Option<(u64, Instant)>; 2],
    answered: bool,
    trouble: Option<Trouble>,
    retries: f64,
    patience: Duration,
}

#[derive(Debug)]
struct Trouble {
    since: Instant,
    latest: Instant,
    message: String,
    doubt: u32,
    failures: u32,
    dead: bool,
    breaker: Option<Breaker>,
}

#[derive(Debug)]
struct Breaker {
    probe_at: Instant,
    interval: Duration,
}

impl Health {
    pub(super) fn new(outage_timeout: Duration) -> Self {
        let (newest_success, trouble) = (None, None);
        Self {
            successes: 0,
            newest_success,
            recent: [None; 2],
            answered: false,
            trouble,
            retries: SAVED_RETRIES,
            patience: PATIENCE.min(outage_timeout / 3),
        }
    }

    /// When the next probe may go, if the breaker is open.
    pub(super) fn probe_at(&self) -> Option<Instant> {
        Some(self.trouble.as_ref()?.breaker.as_ref()?.probe_at)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.dead)
    }

    /// Since when no request has succeeded, if the model is down or `held` back by a rate limit.
    pub(super) fn down_since(&self, held: bool) -> Option<Instant> {
        let is_down = |trouble: &&Trouble| held || trouble.doubt >= DOUBT_WHEN_DOWN || trouble.breaker.is_some();
        self.trouble.as_ref().filter(is_down).map(|trouble| trouble.since)
    }

    pub(super) fn last_failure(&self) -> String {
        self.trouble.as_ref().map(|trouble| trouble.message.clone()).unwrap_or_default()
    }

    /// Called when a request finds the model idle.
    pub(super) fn forget_stale_trouble(&mut self, now: Instant) {
        self.trouble.take_if(|trouble| now - trouble.latest > STALE);
    }

    pub(super) fn take(&mut self, now: Instant) {
        if let Some(Trouble { breaker: Some(breaker), dead, .. }) = &mut self.trouble {
            breaker.interval = if *dead { DEAD_PROBE } else { (breaker.interval * 2).min(LONGEST_PROBE) };
            breaker.probe_at = now + breaker.interval;
        }
    }

    pub(super) fn handle_success(&mut self, task: u64, ticket: u64, now: Instant) {
        self.successes += 1;
        self.newest_success = self.newest_success.max(Some(ticket));
        if self.recent[0].is_some_and(|(last, _)| last != task) {
            self.recent[1] = self.recent[0];
        }
        self.recent[0] = Some((task, now));
        self.retries = (self.retries + RETRIES_PER_SUCCESS).min(SAVED_RETRIES);
        self.answered = true;
        self.trouble = None;
    }

    pub(super) fn handle_failure(
        &mut self,
        Failure { class, message, retry_after }: Failure<'_>,
        Sender { task, task_began, is_alone }: Sender,
        witness: &mut Witness,
        now: Instant,
    ) -> Verdict {
        const AT_ONCE: Verdict = Verdict { counts: false, delay: Duration::ZERO };
        self.answered |= class != FailureClass::Unreachable;
        if class == FailureClass::Rejected {
            return AT_ONCE;
        }
        let doubt =
            if self.newest_success > witness.first_ticket || (witness.has_record && class == FailureClass::Failed) {
                0
            } else if self.recent.iter().flatten().any(|&(other, at)| other != task && at >= task_began) {
                DOUBT_WHEN_DOWN - 1
            } else {
                DOUBT_WHEN_DOWN
            };
        let trouble = self.trouble.get_or_insert_with(|| Trouble {
            since: now,
            latest: now,
            message: String::new(),
            doubt: 0,
            failures: 0,
            dead: false,
            breaker: None,
        });
        trouble.latest = now;
        if !trouble.dead {
            message.clone_into(&mut trouble.message);
        }
        let pause = retry_after.unwrap_or_default().max(FIRST_PROBE);
        let is_lasting = now - trouble.since + pause >= self.patience;
        if class == FailureClass::RateLimited {
            if is_lasting {
                trouble.open(pause, now);
            }
            return AT_ONCE;
        }

        witness.failures += 1;
        trouble.failures += 1;
        if witness.doubted_at.replace(self.successes) != Some(self.successes) {
            trouble.doubt += doubt;
        }
        let is_down = trouble.doubt >= DOUBT_WHEN_DOWN;
        let is_dead_end = match class {
            FailureClass::DeadEnd => true,
            FailureClass::Forbidden => is_down && is_alone && trouble.failures >= FORBIDDEN_WHEN_DEAD,
            _ => !self.answered && now - trouble.since >= CONNECT_PATIENCE,
        };
        if is_dead_end {
            trouble.dead = true;
            trouble.open(DEAD_PROBE, now);
        } else if is_down && (trouble.failures >= FAILURES_TO_OPEN || is_lasting || retry_after.is_some()) {
            trouble.open(pause, now);
        }
        if trouble.breaker.is_some() {
            return AT_ONCE;
        }
        let within_budget = self.retries >= 1.0;
        self.retries = (self.retries - 1.0).max(0.0);
        let spread = if within_budget { Duration::ZERO } else { RETRY_SPREAD.mul_f64(fastrand::f64()) };
        Verdict { counts: !is_down, delay: backoff(witness.failures) + spread }
    }
}

impl Trouble {
    fn open(&mut self, interval: Duration, now: Instant) {
        let breaker = self.breaker.get_or_insert(Breaker { probe_at: now, interval });
        breaker.probe_at = breaker.probe_at.max(now + interval);
    }
}
