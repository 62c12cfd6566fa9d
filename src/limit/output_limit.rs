//! Chooses a request's output limit, and with it the worst case that is reserved.
//!
//! A request whose bill is lost counts at its worst case, and the default limit makes that a hundred times
//! a usual bill. So under a cap the limit is lowered towards what replies have needed.

use super::budget::{Balance, WhenSpent};
use crate::usage::{Spend, Usd};

/// No answer fits in less, and OpenAI accepts no lower limit.
const LEAST_LIMIT: u64 = 16;
/// Below this, lowering saves too little to be worth a reply that is cut off.
const LEAST_LOWERED: u64 = 64;
/// A task holds back half of its money only if the other half pays for a reply of this length.
const SHORT_REPLY: u64 = 256;
/// Together, the live tasks aim to reserve a sixteenth of a shared budget, since an outage puts that in doubt.
const AIM_DIVISOR: u64 = 16;

/// The most that a request can cost, for any output limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quote {
    pub(crate) input_tokens: u64,
    pub(crate) input_usd: Usd,
    pub(crate) usd_per_output_token: Usd,
    /// The agent's own limit.
    pub(crate) max_output: u64,
}

impl Quote {
    pub(crate) fn worst_case(&self, limit: u64) -> Spend {
        let usd = self.input_usd + self.usd_per_output_token * limit;
        Spend { usd, tokens: self.input_tokens.saturating_add(limit) }
    }

    /// The highest limit, up to the agent's own, whose worst case is within `money`.
    fn affordable(&self, money: Spend) -> u64 {
        if money.usd < self.input_usd {
            return 0;
        }
        let for_output = money.usd - self.input_usd;
        let by_usd = for_output.picos().checked_div(self.usd_per_output_token.picos()).unwrap_or(u64::MAX);
        let by_tokens = money.tokens.saturating_sub(self.input_tokens);
        self.max_output.min(by_usd).min(by_tokens)
    }
}

/// What is known of one request besides its quote.
#[derive(Clone, Copy, Debug)]
pub(super) struct LimitRules {
    pub(super) quote: Quote,
    /// The output of the model's recent replies, if there have been any.
    pub(super) longest_reply: Option<u64>,
    pub(super) mean_reply: Option<u64>,
    /// A limit that has proved too low for this request. It then gets all that it can.
    pub(super) too_low: Option<u64>,
    /// Whether requests are failing, so that this one should reserve as little as it can.
    pub(super) is_likely_to_fail: bool,
    pub(super) live_tasks: u64,
}

impl LimitRules {
    /// The limit that one budget allows, or `None` if it cannot pay for the [least](Self::least).
    pub(super) fn limit_within(&self, balance: &Balance) -> Option<u64> {
        if !balance.is_capped() {
            return Some(self.quote.max_output);
        }
        let money = balance.within_reach();
        let mut limit = self.quote.affordable(money);
        if limit < self.least(balance) {
            return None;
        }
        if balance.when_spent == WhenSpent::FailTask
            && let Some(within_half) = self.within_half_of(money)
        {
            limit = limit.min(within_half);
        }
        if self.too_low.is_none()
            && let Some(floor) = self.floor().or(self.floor_of_a_probe(balance))
            && let Some(aim) = self.aim(balance)
        {
            limit = limit.min(self.quote.affordable(Spend { usd: aim, ..money }).max(floor));
        }
        Some(limit)
    }

    /// The lowest limit with which the request is worth sending. A job can stop and get more money, so it
    /// asks for more than a task, whose alternative is to fail.
    pub(super) fn least(&self, balance: &Balance) -> u64 {
        let least = match balance.when_spent {
            WhenSpent::StopJob => self.floor().unwrap_or(u64::MAX),
            WhenSpent::FailTask => LEAST_LIMIT,
        };
        least.max(self.too_low.map_or(0, |limit| limit + 1)).min(self.quote.max_output)
    }

    fn floor(&self) -> Option<u64> {
        self.longest_reply.map(|longest| longest.saturating_mul(2).max(LEAST_LOWERED))
    }

    /// Before any reply, each probe into an outage would put the whole default limit in doubt.
    fn floor_of_a_probe(&self, balance: &Balance) -> Option<u64> {
        (self.is_likely_to_fail && balance.is_shared()).then_some(SHORT_REPLY)
    }

    /// Reserving half leaves a task enough to continue if the bill is lost. If half is too little for a usual
    /// reply, one try with all of it is the task's best chance.
    fn within_half_of(&self, money: Spend) -> Option<u64> {
        let half = Spend { usd: money.usd.per(2), tokens: money.tokens / 2 };
        let usual = self.mean_reply.max(self.too_low).unwrap_or(0).saturating_mul(2);
        Some(self.quote.affordable(half)).filter(|&limit| limit >= usual.max(SHORT_REPLY))
    }

    /// How much of this budget the request should reserve, if that is less than it can afford.
    fn aim(&self, balance: &Balance) -> Option<Usd> {
        if self.is_likely_to_fail {
            Some(Usd::ZERO)
        } else if balance.is_shared() {
            Some(balance.within_reach().usd.per(AIM_DIVISOR * self.live_tasks.max(1)))
        } else {
            None
        }
    }
}
