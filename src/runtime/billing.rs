//! What a request may cost before it leaves, and what it did cost when it is back.

use std::sync::Arc;

use super::Shared;
use crate::agent::{Event, FailureKind, InputSize, TaskError};
use crate::model::Model;
use crate::transcript::Reply;
use crate::usage::{Spend, Usd};

/// No answer fits in less, and OpenAI accepts no lower limit.
const LEAST_OUTPUT_TOKENS: u64 = 16;
/// Below this size, the estimate of a prompt is too rough to tell that it was cut.
const CHECKABLE_PROMPT_TOKENS: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Quote {
    pub(super) size: InputSize,
    pub(super) max_output: u64,
    pub(super) worst_case: Spend,
}

/// The worst case of a request, with its output limit lowered to what `unspent` can pay for.
pub(super) fn quote(model: &Model, size: InputSize, max_output: u64, unspent: Spend) -> Result<Quote, TaskError> {
    let short = |message: String| Err(TaskError::new(FailureKind::Budget, message));
    let (for_input, per_output) = match model.price {
        Some(price) => price.worst_case(size.at_most),
        None if unspent.usd < Usd::MAX => {
            return short(format!("the task has a budget, and {} has no price", model.name));
        }
        None => (Usd::ZERO, Usd::ZERO),
    };
    let least = LEAST_OUTPUT_TOKENS.min(max_output);
    let needed = for_input + per_output * least;
    if needed > unspent.usd {
        return short(format!(
            "{} is left of the budget that the task spends from, and its next request needs up to {needed}",
            unspent.usd
        ));
    }
    let by_tokens = unspent.tokens.saturating_sub(size.at_most);
    if by_tokens < least {
        return short(format!(
            "{} of `max_total_tokens` are left, and the next request's input needs up to {}",
            unspent.tokens, size.at_most
        ));
    }
    let by_money = (unspent.usd - for_input).picos().checked_div(per_output.picos()).unwrap_or(u64::MAX);
    let max_output = max_output.min(by_tokens).min(by_money);
    let worst_case = Spend { usd: for_input + per_output * max_output, tokens: size.at_most + max_output };
    Ok(Quote { size, max_output, worst_case })
}

/// The bill of a reply.
pub(super) struct Bill {
    pub(super) spend: Spend,
    reserved: Spend,
    cache_saving_usd: f64,
}

impl Quote {
    /// Prices a reply, and warns of a server that does not seem to do as it says.
    pub(super) fn settle(&self, model: &Model, reply: &Reply, shared: &Shared) -> Bill {
        let name = &model.name;
        if let Some(answered) = reply.model.as_deref().filter(|answered| !is_same_model(model.id(), answered)) {
            shared.warn_once("other model", name, || {
                format!("{name} was answered by `{answered}`; costs use the price of the model that was asked for")
            });
        }
        let reserved = self.worst_case;
        let Some(usage) = reply.usage else {
            shared.warn_once("no usage", name, || {
                format!("{name} reports no usage, so each request is counted at its worst case")
            });
            return Bill { spend: reserved, reserved, cache_saving_usd: 0.0 };
        };
        let (usd, uncached) =
            model.price.map(|price| (price.of(&usage), price.without_cache(&usage))).unwrap_or_default();
        if usd > reserved.usd || usage.output_tokens > self.max_output {
            shared.warn_once("overbilled", name, || {
                let (input, output) = (usage.input_tokens, usage.output_tokens);
                format!(
                    "{name} billed more than was reserved ({input} tokens in and {output} out, against {} and {}), so a budget may be passed",
                    self.size.at_most, self.max_output
                )
            });
        }
        if self.size.likely >= CHECKABLE_PROMPT_TOKENS && usage.input_tokens < self.size.likely * 2 / 5 {
            shared.warn_once("cut prompt", name, || {
                let (counted, likely) = (usage.input_tokens, self.size.likely);
                format!("{name} counted {counted} tokens of a prompt of about {likely}; it may have silently truncated it to fit its context")
            });
        }
        Bill {
            spend: Spend { usd, tokens: usage.total() },
            reserved,
            cache_saving_usd: uncached.dollars() - usd.dollars(),
        }
    }
}

impl Bill {
    pub(super) fn into_event(self, model: &Model, reply: Reply, duration_ms: u64) -> Event {
        let Self { spend, reserved, cache_saving_usd } = self;
        let (cost_usd, model) = (model.price.map(|_| spend.usd), Arc::clone(&model.name));
        Event::Replied {
            model,
            reply: reply.into(),
            reserved,
            cost_usd,
            cache_saving_usd,
            cut_off_at: None,
            duration_ms,
        }
    }
}

/// Servers answer with a dated snapshot, a tag or a path for the name that they were given.
fn is_same_model(asked: &str, answered: &str) -> bool {
    fn stem(name: &str) -> &str {
        name.rsplit('/').next().unwrap_or(name).trim_end_matches("-latest").trim_end_matches(":latest")
    }
    let is_version =
        |rest: &str| rest.trim_start_matches(['-', '@', ':', '.']).starts_with(|c: char| c.is_ascii_digit());
    asked == answered
        || stem(answered).strip_prefix(stem(asked)).is_some_and(|rest| rest.is_empty() || is_version(rest))
}
