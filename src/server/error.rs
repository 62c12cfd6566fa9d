//! Errors, all in the shape that OpenAI's clients understand.

use std::fmt::Display;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::limit::StopReason;

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    status: StatusCode,
    message: String,
    code: Option<String>,
    retry_after: Option<Duration>,
}

pub(super) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Why a request was not served.
#[derive(Serialize, ToSchema)]
pub(super) struct Problem {
    error: Detail,
}

#[derive(Serialize, ToSchema)]
struct Detail {
    message: String,
    /// The status in words, such as `not_found`.
    r#type: String,
    /// For a failed task, the kind of its failure, such as `budget`. Otherwise the same as `type`.
    code: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), code: None, retry_after: None }
    }

    pub(super) fn with_code(self, code: impl Display) -> Self {
        Self { code: Some(code.to_string()), ..self }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn not_found(what: &str, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what} `{}`", crate::text::excerpt(name, 200)))
    }

    /// For the repeat of a simulated task on a server whose model is now real.
    pub(super) fn set_aside() -> Self {
        let why = "this `id` or `Idempotency-Key` was used for a simulated task; send a new one";
        Self::new(StatusCode::GONE, why).with_code("simulated")
    }

    pub(super) fn busy(message: &str, retry_after: Duration) -> Self {
        Self { retry_after: Some(retry_after), ..Self::new(StatusCode::TOO_MANY_REQUESTS, message) }
    }

    /// The reason's own words are for the operator: they may quote any user's text or name their tasks.
    pub(super) fn stopped(reason: StopReason) -> Self {
        Self::stopping(match reason {
            StopReason::Requested => "it was told to",
            StopReason::Store(_) => "its store cannot be used",
            _ => "its runtime has stopped",
        })
    }

    pub(super) fn stopping(why: &'static str) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the server is stopping ({why}); a task that it accepted continues when it is back"),
        )
    }

    pub(super) fn problem(&self) -> Problem {
        let kind = self.status.canonical_reason().unwrap_or("error").to_lowercase().replace(' ', "_");
        let code = self.code.clone().unwrap_or_else(|| kind.clone());
        Problem { error: Detail { message: self.message.clone(), r#type: kind, code } }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.problem())).into_response();
        if let Some(wait) = self.retry_after {
            let seconds = (wait.as_secs_f64().ceil() as u64).max(1);
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Gives axum's own rejections, which are plain text, the same shape.
pub(super) async fn rejection_as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let message = if text.is_empty() { parts.status.to_string() } else { String::from_utf8_lossy(&text).into_owned() };
    let mut response = ApiError::new(parts.status, message).into_response();
    if let Some(methods) = parts.headers.get(header::ALLOW) {
        response.headers_mut().insert(header::ALLOW, methods.clone());
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_does_not_quote_its_reason() {
        let quote = || "Ann's secret".to_owned();
        for reason in [StopReason::Store(quote()), StopReason::Provider { subject: "a/b".to_owned(), message: quote() }]
        {
            assert!(!ApiError::stopped(reason).message.contains("secret"));
        }
    }
}
