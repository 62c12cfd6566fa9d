//! Reads what a provider's reply or error means for the request.

use crate::limit::{FailureClass, Hint};
use crate::model::{ModelError, ModelErrorKind, Tier};
use crate::transcript::{Reply, Stop};

pub(super) fn classify(error: &ModelError, tier: Tier) -> FailureClass {
    use ModelErrorKind as Kind;
    match error.kind {
        _ if tier == Tier::Flex && error.is_shed_from_flex() => FailureClass::NoCapacity,
        Kind::RateLimited => FailureClass::RateLimited,
        Kind::Overloaded => FailureClass::Overloaded,
        Kind::Unreachable => FailureClass::Unreachable,
        Kind::Failed if error.timed_out => FailureClass::TimedOut,
        Kind::Failed | Kind::Interrupted => FailureClass::Failed,
        Kind::Rejected => FailureClass::Rejected(Hint::Request),
        Kind::Unusable if error.is_ambiguous => FailureClass::Rejected(Hint::Either),
        Kind::Unusable => FailureClass::Rejected(Hint::Account),
        Kind::ContextOverflow | Kind::StaleReasoning | Kind::NotSent => FailureClass::Unrelated,
    }
}

/// Whether the output `limit` ended a reply, and not the model or a lower limit of the provider's.
pub(super) fn is_cut_off(reply: &Reply, limit: u64) -> bool {
    let used = reply.usage.map_or(limit, |usage| usage.output_tokens);
    // Some servers say that a reply has ended although its last call is cut short.
    let has_broken_call = || {
        let last = reply.calls().last();
        last.is_some_and(|call| serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_err())
    };
    match reply.stop {
        Stop::Length => used >= limit / 2,
        _ => used >= limit && has_broken_call(),
    }
}

/// A provider may refuse a low limit, as when it is below a budget for reasoning.
pub(super) fn names_output_limit(message: &str) -> bool {
    ["max_tokens", "max_completion_tokens", "max_output_tokens"].iter().any(|name| message.contains(name))
}
