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
    "invalid_model",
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
    "model not found",
    "incorrect api key provided",
    "supported api model names are",
    "does not support tools",
    "tool choice requires --enable-auto-tool-choice",
    "requires --jinja",
];
/// The model wrote a call that the server could not read. Another try may do better.
const MALFORMED_CALL_CODES: &[&str] = &["tool_use_failed", "output_parse_failed"];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "prompt is too long",
    "maximum context length",
    "exceed_context_size",
    "exceeds the context window",
    "exceed context limit",
    "input token count",
    "input is too long",
    "input tokens exceed the configured limit",
    "maximum prompt length",
    "please reduce the length of the messages",
    // Anthropic's limits on the images and pages of a whole conversation.
    "many-image requests",
    "too much media",
    "pdf pages may be provided",
    // Local servers: llama.cpp, Ollama, LM Studio, vLLM, SGLang and TGI.
    "exceeds the available context size",
    "context size has been exceeded",
    "exceeds the context length",
    "exceeded max context length",
    "greater than the context length",
    "when context the overflows",
    "longer than the maximum model length",
    "longer than the model's context length",
    "exceeds the maximum allowed length",
    "`inputs` tokens + `max_new_tokens`",
    "`inputs` must have less than",
];
const STALE_REASONING: &[&str] = &["bound to a different conversation", "invalid_encrypted_content"];
const GATEWAY_GAVE_UP: &[&str] =
    &["timeout", "timed out", "connection termination", "connection reset", "disconnected"];
const MODERATED: &[&str] =
    &["moderation", "flagged", "content_policy", "content_filter", "bio_policy", "cyber_policy", "policy_violation"];
const NO_FLEX_CAPACITY: &[&str] = &["flex_unavailable", "resource_unavailable", "resource unavailable"];
const BATCH_QUEUE_FULL_CODES: &[&str] = &["token_limit_exceeded", "request_limit_exceeded"];
/// Anthropic's errors have no status in a stream or a batch. The types that are not listed here are told by their words.
const STATUS_OF_TYPE: &[(&str, u64)] =
    &[("permission_error", 403), ("not_found_error", 404), ("request_too_large", 413)];

/// A wait that no `Retry-After` states is not believed beyond this.
const LONGEST_INFERRED_WAIT: Duration = Duration::from_secs(60);

/// The error behind a status other than success.
pub(super) fn from_status(status: u16, headers: &HeaderMap, body: &str) -> ModelError {
    let body = serde_json::from_str(body).unwrap_or_else(|_| body.into());
    let report = Report::new(Some(status), &body);
    let maybe_billed = !report.says_it_was_not_served() || shows_work(&body);
    let mut error = ModelError { maybe_billed, ..report.into_error() };
    error.message = format!("HTTP {status}: {}", error.message);
    if status == 404 {
        error.message.push_str(" (check the model's name, and whether `base_url` lacks or repeats a part such as /v1)");
    }
    let asked_wait = retry_after(headers);
    if status == 402 && asked_wait.is_some() {
        // The credit is held by requests in flight, and comes back when they end.
        error.kind = Kind::RateLimited;
    }
    error.retry_after = asked_wait.or(error.retry_after);
    if status == 429 && error.retry_after.is_none() {
        error.retry_after = time_until_reset(headers);
    }
    error.kind = match (headers.get("x-should-retry").map(|value| value.as_bytes()), error.kind) {
        (Some(b"false"), Kind::Failed | Kind::Overloaded) => Kind::Rejected,
        (Some(b"true"), Kind::Rejected) => Kind::Failed,
        (_, kind) => kind,
    };
    error
}

impl ModelError {
    /// Whether the provider turned a flex request away for want of capacity. Gemini says no more than 503 or 429, so
    /// a 429 is about our pace only if it names a limit or a wait.
    pub(crate) fn is_shed_from_flex(&self) -> bool {
        // Google adds "check quota" to a 429 of any cause.
        let words = self.message.to_lowercase().replace("check quota", "");
        match self.kind {
            Kind::Overloaded => !self.maybe_billed,
            Kind::RateLimited => {
                self.lacks_capacity
                    || (self.retry_after.is_none() && !words.contains("limit") && !words.contains("quota"))
            }
            _ => false,
        }
    }
}

/// The time until every limit that is used up has reset.
fn time_until_reset(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: String| headers.get(name)?.to_str().ok();
    let is_used_up =
        |meter: &&str| text(format!("x-ratelimit-remaining-{meter}")).is_none_or(|left| left.trim() == "0");
    let waits = ["requests", "tokens"]
        .into_iter()
        .filter(is_used_up)
        .filter_map(|meter| text(format!("x-ratelimit-reset-{meter}")));
    waits.filter_map(|wait| humantime::parse_duration(wait).ok()).max().map(|wait| wait.min(LONGEST_INFERRED_WAIT))
}

/// The error in a body or an event that came with status 200. A refusal is free, unless its reader has seen output.
/// A server error does not say how far the model got.
pub(super) fn from_body(body: &Value) -> ModelError {
    let report = Report::new(None, body);
    let is_unexplained = report.kind() == Kind::Failed && !report.has_code(MALFORMED_CALL_CODES);
    report.into_error().after_output(is_unexplained || shows_work(body))
}

/// Whether an error comes with tokens that were counted, or with what the model had written.
fn shows_work(body: &Value) -> bool {
    let is_count = |(name, count): (&String, &Value)| name.ends_with("_tokens") && count.as_u64() > Some(0);
    let has_usage = body["usage"].as_object().is_some_and(|usage| usage.iter().any(is_count));
    has_usage || error_in(body)["failed_generation"].as_str().is_some_and(|text| !text.is_empty())
}

/// What a provider says of a failure.
struct Report {
    /// The status of the response, or the one that an error behind a 200 names.
    status: Option<u64>,
    message: String,
    /// The fields that only the provider writes, in lower case.
    codes: String,
    /// The codes and the message, in lower case. The message may quote the request.
    words: String,
}

impl Report {
    fn new(status: Option<u16>, body: &Value) -> Self {
        let error = error_in(body);
        let mut message = message_of(error);
        if let Some(parameter) = error["param"].as_str().filter(|&name| !message.contains(name)) {
            message = format!("{message} (in `{parameter}`)");
        }
        let codes = codes_of(error).to_lowercase();
        // OpenRouter keeps the error of the provider behind it here. Its codes are left out, since they
        // speak of the gateway's account and not the user's.
        let upstream = &error["metadata"]["raw"];
        if !upstream.is_null() {
            let parsed = upstream.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            message = format!("{message}: {}", message_of(error_in(parsed.as_ref().unwrap_or(upstream))));
        }
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let of_type = STATUS_OF_TYPE.iter().find(|&&(name, _)| error["type"] == name).map(|&(_, status)| status);
        Self {
            status: status.map(u64::from).or(code.filter(|code| (400..600).contains(code))).or(of_type),
            words: format!("{codes} {}", message.to_lowercase()),
            message,
            codes,
        }
    }

    fn has_code(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.codes.contains(code))
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    fn kind(&self) -> Kind {
        match self.status {
            _ if self.has_code(&["in_flight_budget"]) => Kind::RateLimited,
            Some(401 | 402) => Kind::Unusable,
            _ if self.has_code(UNUSABLE_CODES) => Kind::Unusable,
            _ if self.has_code(MALFORMED_CALL_CODES) => Kind::Failed,
            _ if self.says(UNUSABLE_PHRASES) => Kind::Unusable,
            // This request alone is larger than the limit, so no wait would help.
            Some(429) if self.says(&["request too large"]) => Kind::Rejected,
            Some(429) => Kind::RateLimited,
            _ if self.says(TOO_LONG) => Kind::ContextOverflow,
            _ if self.says(STALE_REASONING) => Kind::StaleReasoning,
            Some(403) if self.says(MODERATED) => Kind::Rejected,
            Some(300..=399 | 403..=405 | 407) => Kind::Unusable,
            Some(413) => Kind::ContextOverflow,
            Some(503 | 529) => Kind::Overloaded,
            Some(408 | 409 | 500..) => Kind::Failed,
            Some(_) => Kind::Rejected,
            None if self.says(&["rate_limit", "rate limit", "slow_down", "too_many_requests"]) => Kind::RateLimited,
            None if self.says(NO_FLEX_CAPACITY) => Kind::RateLimited,
            // OpenAI has a dozen codes for a bad image, such as `image_parse_error`.
            None if self.has_code(&["image"]) => Kind::Rejected,
            None if self.says(&["overloaded"]) => Kind::Overloaded,
            None if self.says(&["invalid_request", "invalid_prompt"]) || self.says(MODERATED) => Kind::Rejected,
            None => Kind::Failed,
        }
    }

    /// Whether the status is a refusal, or the provider's own error. A gateway that gave up waiting does not know what
    /// the model behind it did, and neither does anyone for a status that is not listed here.
    fn says_it_was_not_served(&self) -> bool {
        match self.status {
            Some(408 | 499) => false,
            Some(500 | 503) => !self.says(GATEWAY_GAVE_UP),
            // 521 to 526, but for 524, are Cloudflare's for a server that it could not connect to.
            Some(300..=499 | 501 | 521..=523 | 525 | 526 | 529) => true,
            _ => false,
        }
    }

    /// Whether the key, the model or the account is refused whatever the request holds. A phrase may be quoted
    /// from the request, and a firewall answers 403 to content that it dislikes.
    fn refuses_every_request(&self) -> bool {
        matches!(self.status, Some(300..=399 | 401 | 402 | 404 | 405 | 407)) || self.has_code(UNUSABLE_CODES)
    }

    fn into_error(self) -> ModelError {
        let kind = self.kind();
        let mut error =
            ModelError::new(kind, if self.message.trim().is_empty() { "no reason given" } else { &self.message });
        error.is_ambiguous = kind == Kind::Unusable && !self.refuses_every_request();
        error.lacks_capacity = self.says(NO_FLEX_CAPACITY) || self.has_code(BATCH_QUEUE_FULL_CODES);
        if kind == Kind::RateLimited {
            error.retry_after = wait_in(&self.words);
        }
        error
    }
}

fn error_in(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

fn message_of(error: &Value) -> String {
    match error.as_str().or(error["message"].as_str()) {
        Some(message) => message.to_owned(),
        None => error.to_string(),
    }
}

fn codes_of(error: &Value) -> String {
    let metadata = &error["metadata"];
    let codes = [
        &error["code"],
        &error["type"],
        &error["details"]["error_code"],
        &metadata["error_type"],
        &metadata["limit_source"],
    ];
    codes.map(|code| code.as_str().unwrap_or_default()).join(" ")
}

/// The wait in a message such as "Please try again in 1m11.054s", which is all that an error in a stream has.
fn wait_in(words: &str) -> Option<Duration> {
    let (_, rest) = words.split_once("try again in ").or_else(|| words.split_once("retry in "))?;
    let mut words = rest.split_whitespace().map(|word| word.trim_end_matches(['.', ',']));
    let amount = words.next()?;
    let wait = match humantime::parse_duration(amount) {
        Ok(wait) => wait,
        Err(_) => humantime::parse_duration(&format!("{amount}{}", words.next()?)).ok()?,
    };
    Some(wait.min(LONGEST_INFERRED_WAIT))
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
    use serde_json::json;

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

    #[test]
    fn a_failure_is_free_only_if_the_provider_says_that_it_served_nothing() {
        let is_free = |status, body: Value| !from_status(status, &HeaderMap::new(), &body.to_string()).maybe_billed;
        for status in [400, 401, 429, 500, 503, 522, 529] {
            assert!(is_free(status, json!({"error": {"message": "no"}})), "{status}");
            assert!(!is_free(status, json!({"error": {"message": "no"}, "usage": {"prompt_tokens": 9}})), "{status}");
        }
        for status in [408, 499, 502, 504, 507, 520, 524, 530, 599] {
            assert!(!is_free(status, json!({"error": {"message": "no"}})), "{status}");
        }
        assert!(!is_free(500, json!({"error": {"message": "The upstream request timed out."}})));
        assert!(!is_free(400, json!({"error": {"code": "tool_use_failed", "failed_generation": "<function="}})));
    }

    fn refusal(status: u16, error: Value) -> ModelError {
        from_status(status, &HeaderMap::new(), &json!({"error": error}).to_string())
    }

    #[test]
    fn a_refusal_is_ambiguous_if_it_rests_on_a_phrase_or_on_403() {
        let quoted = json!({"message": "cannot parse `this is not a valid model`"});
        let coded = json!({"code": "model_not_found", "message": "no"});
        let cases = [
            (400, quoted.clone(), true),
            (500, quoted.clone(), true),
            (400, json!({"message": "Incorrect API key provided"}), true),
            (400, json!({"message": "Model not found: grok-0"}), true),
            (400, json!({"message": "The supported API model names are a and b"}), true),
            (400, json!({"message": "tiny:latest does not support tools"}), true),
            (403, json!("no"), true),
            (403, coded.clone(), false),
            (400, coded.clone(), false),
            (400, json!({"type": "invalid_model", "message": "no"}), false),
            (404, quoted.clone(), false),
            (401, json!("no"), false),
            (402, json!("no"), false),
            (308, json!("no"), false),
        ];
        for (status, body, is_ambiguous) in cases {
            let error = refusal(status, body);
            assert_eq!((error.kind, error.is_ambiguous), (Kind::Unusable, is_ambiguous), "{error}");
        }
        assert!(from_body(&quoted).is_ambiguous && !from_body(&coded).is_ambiguous);
    }

    #[test]
    fn an_error_without_a_status_is_told_by_its_code_or_type() {
        for (key, name, kind) in [
            ("code", "flex_unavailable", Kind::RateLimited),
            ("code", "resource_unavailable", Kind::RateLimited),
            ("code", "image_parse_error", Kind::Rejected),
            ("code", "invalid_base64_image", Kind::Rejected),
            ("code", "unsupported_image_media_type", Kind::Rejected),
            ("code", "cyber_policy", Kind::Rejected),
            ("type", "invalid_request_error", Kind::Rejected),
            ("type", "authentication_error", Kind::Unusable),
            ("type", "billing_error", Kind::Unusable),
            ("type", "permission_error", Kind::Unusable),
            ("type", "not_found_error", Kind::Unusable),
            ("type", "request_too_large", Kind::ContextOverflow),
            ("type", "rate_limit_error", Kind::RateLimited),
            ("type", "overloaded_error", Kind::Overloaded),
            ("type", "api_error", Kind::Failed),
        ] {
            let error = from_body(&json!({"error": {key: name, "message": "no"}}));
            assert_eq!((error.kind, error.maybe_billed), (kind, kind == Kind::Failed), "{name}");
        }
    }

    #[test]
    fn on_flex_only_a_429_that_names_a_limit_or_a_wait_is_about_the_pace() {
        let is_shed = |status, message| refusal(status, json!({"message": message})).is_shed_from_flex();
        assert!(is_shed(429, "Resource Unavailable") && is_shed(429, "Try later") && is_shed(503, "At capacity"));
        assert!(is_shed(429, "Resource has been exhausted (e.g. check quota).") && !is_shed(429, "Quota exceeded"));
        assert!(!is_shed(429, "Rate limit reached") && !is_shed(429, "Try again in 3s") && !is_shed(500, "Oops"));
    }

    #[test]
    fn credit_that_is_only_held_is_a_rate_limit() {
        let headers = HeaderMap::from_iter([(http::header::RETRY_AFTER, "2".parse().unwrap())]);
        let error = from_status(402, &headers, "");
        assert_eq!((error.kind, error.retry_after), (Kind::RateLimited, Some(Duration::from_secs(2))));
        let held = json!({"code": 402, "metadata": {"limit_source": "openrouter_in_flight_budget"}});
        assert_eq!(from_body(&held).kind, Kind::RateLimited);
    }

    #[test]
    fn the_wait_in_a_message_is_read() {
        for (words, millis) in [("11.054s. See", 11_054), ("20ms.", 20), ("3 seconds.", 3000), ("7m12.5s", 60_000)] {
            let error = from_body(&json!({"code": "rate_limit_exceeded", "message": format!("Try again in {words}")}));
            assert_eq!(error.retry_after, Some(Duration::from_millis(millis)), "{words}");
        }
    }

    #[test]
    fn every_servers_words_for_too_long_lead_to_compaction() {
        for message in [
            "Input is too long for requested model.",
            "At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels",
            "Input tokens exceed the configured limit of 900 tokens.",
            "The input (900 tokens) is longer than the model's context length (800 tokens).",
            "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 800",
            "the request exceeds the available context size, try increasing it",
            "the input length exceeds the context length",
            "The decoder prompt (length 900) is longer than the maximum model length of 800.",
        ] {
            for status in [400, 422, 500] {
                assert_eq!(refusal(status, json!({"message": message})).kind, Kind::ContextOverflow, "{message}");
            }
        }
    }

    #[test]
    fn a_gateway_passes_on_the_reason_of_the_provider_behind_it() {
        let passed_on = |metadata| refusal(400, json!({"message": "Provider returned error", "metadata": metadata}));
        let error = passed_on(json!({"raw": r#"{"error":{"message":"prompt is too long"}}"#}));
        assert_eq!(error.message, "HTTP 400: Provider returned error: prompt is too long");
        assert_eq!(error.kind, Kind::ContextOverflow);
        assert_eq!(passed_on(json!({"error_type": "context_length_exceeded"})).kind, Kind::ContextOverflow);
        assert!(passed_on(json!({"raw": "plain words"})).message.ends_with("plain words"));
    }
}
