//! What a reply cost, and whether its provider kept to what was reserved.

use std::fmt;

use crate::agent::InputSize;
use crate::model::Model;
use crate::runtime::shared::Shared;
use crate::transcript::{Message, Reply, Stop};
use crate::usage::{Spend, Usage, Usd};

/// Below this size, the estimate of a prompt is too rough to tell that it was cut.
const CHECKABLE_PROMPT_TOKENS: u64 = 1000;
/// Providers cache nothing shorter.
const SHORTEST_CACHED_TOKENS: u64 = 1024;

/// What a request was sent with.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) input: InputSize,
    pub(super) output_limit: u64,
    /// Whether a budget made that limit lower than the request's own.
    pub(super) is_lowered: bool,
    pub(super) reserved: Spend,
}

pub(super) struct ReplyCost {
    /// `None` for a model without a price.
    pub(super) usd: Option<Usd>,
    pub(super) cache_saving_usd: f64,
    pub(super) tier_saving_usd: Usd,
}

impl ReplyCost {
    /// A reply without usage costs all that was `reserved`.
    pub(super) fn of(reply: &Reply, model: &Model, reserved: Usd) -> Self {
        match model.cost_of(reply) {
            Some(cost) if reply.usage.is_some() => Self {
                usd: Some(cost.usd),
                cache_saving_usd: cost.without_cache.dollars() - cost.usd.dollars(),
                tier_saving_usd: cost.tier_saving,
            },
            _ => Self { usd: model.price.map(|_| reserved), cache_saving_usd: 0.0, tier_saving_usd: Usd::ZERO },
        }
    }
}

/// Calls `warn` with a key and a sentence for each way in which a server does not seem to do as it says.
pub(super) fn check_reply(
    reply: &Reply,
    cost: &ReplyCost,
    model: &Model,
    terms: Terms,
    mut warn: impl FnMut(&'static str, fmt::Arguments<'_>),
) {
    let name = &model.name;
    if let Some(answered) = reply.model.as_deref().filter(|answered| !is_same_model(model.id(), answered)) {
        warn(
            "other model",
            format_args!("{name} was answered by `{answered}`; costs use the price of the model that was asked for"),
        );
    }
    let Some(usage) = reply.usage else {
        return warn("no usage", format_args!("{name} reports no usage, so each request is counted at its worst case"));
    };
    let Terms { input, output_limit: limit, reserved, .. } = terms;
    model.note_overrun(usage, input.at_most, limit);
    let is_overpriced = model.price.is_some() && cost.usd > Some(reserved.usd);
    if is_overpriced || usage.output_tokens > limit.saturating_add(model.capabilities().tokens_beyond_limit) {
        warn(
            "overbilled",
            format_args!(
                "{name} billed more than was reserved ({} tokens in and {} out, against {} and {limit}), so a budget may be \
                 passed; later requests reserve as much",
                usage.input_tokens, usage.output_tokens, input.at_most
            ),
        );
    }
    let is_low = input.likely >= CHECKABLE_PROMPT_TOKENS && usage.input_tokens < input.likely * 2 / 5;
    if is_low && !input.has_media && reply.stop != Stop::PromptCut {
        warn(
            "cut prompt",
            format_args!(
                "{name} counted {} tokens of a prompt of about {}; it may have silently truncated it to fit its context",
                usage.input_tokens, input.likely
            ),
        );
    }
}

/// Warns once a conversation's replies in batches have cost more than they would have on the standard tier, with the cache.
pub(super) fn check_batches_pay(messages: &[Message], model: &Model, shared: &Shared) {
    let Some(price) = model.price else { return };
    let mut billed = Usd::ZERO;
    let mut standard = Usd::ZERO;
    let mut cached = 0;
    for message in messages {
        let Message::Assistant { reply, .. } = message else { continue };
        let (Some(usage), Some(cost)) = (reply.usage, model.cost_of(reply)) else { return };
        let cache_read_tokens = cached.min(usage.input_tokens);
        billed += cost.usd;
        standard +=
            price.of(&Usage { cache_read_tokens, cache_write_tokens: usage.input_tokens - cache_read_tokens, ..usage });
        cached = if usage.input_tokens >= SHORTEST_CACHED_TOKENS { usage.input_tokens } else { 0 };
    }
    if standard < billed {
        shared.warn_once("standard is cheaper", &model.name, || {
            format!(
                "a task has cost {billed} in batches of {}, and with a warm cache would have cost {standard} on the standard tier",
                model.name
            )
        });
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
