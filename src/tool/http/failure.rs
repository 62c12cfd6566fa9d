//! What the model is told when a request fails, and whether trying again may help.
//!
//! Foreign text passes through `hide` before it is cut, so that no part of a secret is left.

use bytes::Bytes;
use reqwest::{Response, StatusCode};

use crate::net::{self, BodyError};
use crate::retry;
use crate::text::{excerpt, with_causes};
use crate::tool::{MAX_OUTPUT_BYTES, ToolError};

/// Of an error's body, this much is read and this much is shown.
const ERROR_BYTES: usize = 16 << 10;
const ERROR_CHARS: usize = 1000;

/// A request that got no whole response.
pub(in crate::tool) fn unanswered(error: reqwest::Error, hide: impl Fn(String) -> String) -> ToolError {
    let is_final = error.is_builder() || error.is_redirect();
    let message = format!("the request failed: {}", hide(with_causes(&error.without_url())));
    if is_final { ToolError::new(message) } else { ToolError::transient(message, None) }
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
            BodyError::Broken(error) => unanswered(error, hide),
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
    if status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) {
        return Err(ToolError::transient(message, retry::retry_after(response.headers())));
    }
    Err(ToolError::new(message))
}
