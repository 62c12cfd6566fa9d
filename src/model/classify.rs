//! Reads what a provider says besides its reply: errors, in any dialect, and its limits.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;

use super::{ModelError, ModelErrorKind as Kind};
use crate::limit::HeaderLimits;
use crate::retry::retry_after;

// The status alone is not enough: a 429 can mean that the money has run out, and a 400 that the key
// is wrong. Codes are looked for in the code and type only, since a message may quote the request.
const UNUSABLE_CODES: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit",
    "billing_",
    "invalid_api_key",
    "authentication_error",
    "model_not_found",
    "organization_on_hold",
    "cmek_",
    "inference_geo_required",
    "key_creator_not_member",
    "data_residency_mismatch",
];
const UNUSABLE_PHRASES: &[&str] = &[
    "credit balance is too low",
    "you have reached your specified",
    "api key not valid",
    "not a valid model",
    "model not exist",
];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "prompt is too long",
    "maximum context length",
    "exceed_context_size",
    "exceeds the context window",
    "exceed context limit",
    "input token count",
];
const STALE_REASONING: &[&str] = &["bound to a different conversation", "invalid_encrypted_content"];
const MODERATED: &[&str] =
    &["moderation", "flagged", "content_policy", "content_filter", "bio_policy", "policy_violation"];

/// The error behind a status other than success.
pub(super) fn from_status(status: u16, headers: &HeaderMap, body: &str) -> ModelError {
    let mut error = classify(Some(status), &serde_json::from_str(body).unwrap_or_else(|_| body.into()));
    error.message = format!("HTTP {status}: {}", error.message);
    if status == 404 {
        error.message.push_str(" (check the model's name, and whether `base_url` lacks or repeats a part such as /v1)");
    }
    error.retry_after = retry_after(headers);
    if status == 429 && error.retry_after.is_none() {
        error.retry_after = time_until_reset(headers);
    }
    error.is_ambiguous = status == 403;
    // A gateway that gave up does not know what the model behind it did.
    error.maybe_billed = matches!(status, 502 | 504 | 520 | 524);
    error.kind = match (headers.get("x-should-retry").map(|value| value.as_bytes()), error.kind) {
        (Some(b"false"), Kind::Failed | Kind::Overloaded) => Kind::Rejected,
        (Some(b"true"), Kind::Rejected) => Kind::Failed,
        (_, kind) => kind,
    };
    error
}

/// The time until every limit that is used up has reset, and a minute at most.
fn time_until_reset(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: String| headers.get(name)?.to_str().ok();
    let is_used_up =
        |meter: &&str| text(format!("x-ratelimit-remaining-{meter}")).is_none_or(|left| left.trim() == "0");
    let waits = ["requests", "tokens"]
        .into_iter()
        .filter(is_used_up)
        .filter_map(|meter| text(format!("x-ratelimit-reset-{meter}")));
    waits.filter_map(|wait| humantime::parse_duration(wait).ok()).max().map(|wait| wait.min(Duration::from_secs(60)))
}

/// The error in a body or an event that came with status 200.
pub(super) fn from_body(body: &Value) -> ModelError {
    let error = classify(None, body);
    if matches!(error.kind, Kind::Failed | Kind::Overloaded) { error.maybe_billed() } else { error }
}

fn classify(status: Option<u16>, body: &Value) -> ModelError {
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
    let message = match error.as_str().or(error["message"].as_str()) {
        Some(message) => message.to_owned(),
        None => error.to_string(),
    };
    let codes = format!("{} {} {}", error["code"], error["type"], error["details"]["error_code"]).to_lowercase();
    let words = format!("{codes} {}", message.to_lowercase());
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
    let status = status.map(u64::from).or(code.filter(|code| (400..600).contains(code)));

    let kind = match status {
        Some(401 | 402) => Kind::Unusable,
        _ if UNUSABLE_CODES.iter().any(|code| codes.contains(code)) || says(UNUSABLE_PHRASES) => Kind::Unusable,
        // This request alone is larger than the limit, so no wait would help.
        Some(429) if says(&["request too large"]) => Kind::Rejected,
        Some(429) => Kind::RateLimited,
        _ if says(TOO_LONG) => Kind::ContextOverflow,
        _ if says(STALE_REASONING) => Kind::StaleReasoning,
        Some(403) if says(MODERATED) => Kind::Rejected,
        Some(300..=399 | 403..=405 | 407) => Kind::Unusable,
        Some(413) => Kind::ContextOverflow,
        Some(503 | 529) => Kind::Overloaded,
        Some(408 | 409 | 500..) => Kind::Failed,
        Some(_) => Kind::Rejected,
        None if says(&["rate_limit", "rate limit", "slow_down"]) => Kind::RateLimited,
        None if says(&["overloaded"]) => Kind::Overloaded,
        None if says(&["invalid_request", "invalid_prompt"]) || says(MODERATED) => Kind::Rejected,
        None => Kind::Failed,
    };
    ModelError::new(kind, if message.trim().is_empty() { "no reason given" } else { &message })
}

/// The limits that a response's headers state.
pub(super) fn header_limits(headers: &HeaderMap) -> HeaderLimits {
    let mut limits = HeaderLimits::default();
    for (name, value) in headers {
        let limit = match name.as_str() {
            "x-ratelimit-limit-requests" | "anthropic-ratelimit-requests-limit" => &mut limits.requests,
            "x-ratelimit-limit-tokens" => &mut limits.tokens,
            "anthropic-ratelimit-input-tokens-limit" => &mut limits.input_tokens,
            "anthropic-ratelimit-output-tokens-limit" => &mut limits.output_tokens,
            _ => continue,
        };
        *limit = value.to_str().ok().and_then(|text| text.trim().parse().ok());
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_classified_by_what_to_do_next() {
        let cases = [
            (429, r#"{"error":{"type":"rate_limit_error","message":"slow down"}}"#, Kind::RateLimited),
            (429, r#"{"error":{"code":"insufficient_quota","message":"pay"}}"#, Kind::Unusable),
            (
                429,
                r#"{"error":{"message":"no","details":{"error_code":"enforced_spend_limit_reached"}}}"#,
                Kind::Unusable,
            ),
            (429, r#"{"error":{"message":"Request too large for gpt on tokens per min"}}"#, Kind::Rejected),
            (400, r#"[{"error":{"code":400,"message":"API key not valid."}}]"#, Kind::Unusable),
            (400, r#"{"error":{"type":"exceed_context_size_error","message":"no"}}"#, Kind::ContextOverflow),
            (400, r#"{"error":{"message":"block is bound to a different conversation"}}"#, Kind::StaleReasoning),
            (400, r#"{"error":"bad"}"#, Kind::Rejected),
            (403, r#"{"error":{"message":"input was flagged"}}"#, Kind::Rejected),
            (403, "", Kind::Unusable),
            (307, "", Kind::Unusable),
            (529, "", Kind::Overloaded),
            (502, "<html>Bad Gateway</html>", Kind::Failed),
        ];
        for (status, body, kind) in cases {
            let error = from_status(status, &HeaderMap::new(), body);
            assert_eq!((error.kind, error.maybe_billed), (kind, status == 502), "{status} {body}");
        }
    }
}
