//! What the model is told when a request fails, whether trying again may help, and whether it may have had its effect.
//!
//! Foreign text passes through `hide` before it is cut, so that no part of a secret is left.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Response, StatusCode};

use crate::limit::Symptom;
use crate::net::{self, BodyError};
use crate::retry;
use crate::text::{excerpt, with_causes};
use crate::tool::resources::{is_out_of_descriptors, is_shortage};
use crate::tool::{MAX_OUTPUT_BYTES, Reach, ToolError};

/// Of an error's body, this much is read, this much goes to the model, and this much to a person.
const ERROR_BYTES: usize = 16 << 10;
const ERROR_CHARS: usize = 1000;
const DETAIL_CHARS: usize = 4000;

/// A request that got no whole response. `error` must be without its URL, which may hold a key.
pub(in crate::tool) fn unanswered(error: &reqwest::Error, hide: impl Fn(String) -> String) -> ToolError {
    let message = format!("the request failed: {}", hide(with_causes(error)));
    if error.is_builder() || error.is_redirect() {
        return ToolError::new(message);
    }
    if !error.is_connect() {
        return ToolError::transient(message, None).outcome_unknown();
    }
    if is_shortage(error) || (error.is_dns() && is_out_of_descriptors()) {
        return ToolError::not_started(message);
    }
    ToolError::new(message).turned_away(if error.is_dns() { Symptom::UnknownHost } else { Symptom::NoConnection })
}

/// A response whose status is not 2xx.
pub(in crate::tool) fn refused(status: StatusCode, message: &str, retry_after: Option<Duration>) -> ToolError {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            ToolError::new(message).turned_away(Symptom::Unauthorized)
        }
        StatusCode::FORBIDDEN => ToolError::new(message).turned_away(Symptom::Forbidden),
        // A gateway passed the request on, and lost the answer.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
            ToolError::transient(message, retry_after).outcome_unknown()
        }
        StatusCode::TOO_MANY_REQUESTS => {
            ToolError { reach: Reach::Throttled, is_busy: true, ..ToolError::transient(message, retry_after) }
        }
        StatusCode::SERVICE_UNAVAILABLE => ToolError { is_busy: true, ..ToolError::transient(message, retry_after) },
        StatusCode::REQUEST_TIMEOUT => ToolError::transient(message, retry_after),
        _ if status.is_server_error() => ToolError::transient(message, retry_after),
        _ => ToolError::new(message),
    }
}

/// The body of a 2xx response. Any other is a failure that carries the start of its body.
pub(in crate::tool) async fn successful_body(
    mut response: Response,
    hide: impl Fn(String) -> String,
) -> Result<Bytes, ToolError> {
    let status = response.status();
    if status.is_success() {
        return net::read_bounded(&mut response, MAX_OUTPUT_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => {
                ToolError::new(format!("the response is larger than {} MiB", MAX_OUTPUT_BYTES >> 20))
            }
            BodyError::Broken(error) => unanswered(&error.without_url(), hide),
        });
    }
    let mut start = Vec::new();
    while start.len() < ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        start.extend_from_slice(&chunk);
    }
    let text = hide(String::from_utf8_lossy(&start).into_owned());
    let message = match &*excerpt(&text, ERROR_CHARS) {
        "" => format!("HTTP {status}"),
        body => format!("HTTP {status}: {body}"),
    };
    let mut error = refused(status, &message, retry::retry_after(response.headers()));
    if text.trim().chars().count() > ERROR_CHARS {
        error = error.detail(excerpt(&text, DETAIL_CHARS));
    }
    Err(error)
}
