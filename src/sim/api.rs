//! The routes, and what becomes of a request: refused, failed, or served and billed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use super::rate_limit::RateLimit;
use super::reply::{Encoded, Reply};
use super::stats::{Counters, InFlight};
use super::{Request, Settings, batches, message_batches, script};

const MAX_BODY_BYTES: usize = 64 << 20;

pub(super) struct SimulatedModel {
    pub(super) settings: Settings,
    rate_limit: Option<RateLimit>,
    counters: Arc<Counters>,
}

pub(super) fn router(settings: Settings, counters: Arc<Counters>) -> Router {
    let rate_limit = settings.rate_limit.map(|rate| RateLimit::new(rate, settings.rate_headers));
    let model = Arc::new(SimulatedModel { settings, rate_limit, counters });
    Router::new()
        .route("/v1/chat/completions", post(complete).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
        .route("/stats", get(async |State(model): State<Arc<SimulatedModel>>| Json(model.counters.stats())))
        .fallback(async || {
            error(
                StatusCode::NOT_FOUND,
                "unknown_url",
                "only /v1/chat/completions, /v1/files, /v1/batches, /v1/messages/batches and /stats are served",
            )
        })
        .with_state(Arc::clone(&model))
        .merge(batches::router(Arc::clone(&model)))
        .merge(message_batches::router(model))
}

async fn complete(State(model): State<Arc<SimulatedModel>>, body: Bytes) -> (HeaderMap, Response) {
    let mut headers = HeaderMap::new();
    let response = if model.rate_limit.as_ref().is_none_or(|rate_limit| rate_limit.admit(&mut headers)) {
        model.serve(body).await
    } else {
        model.counters.count_rate_limited();
        error(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", "rate limit reached for requests")
    };
    (headers, response)
}

impl SimulatedModel {
    fn answer(&self, body: &[u8], is_batched: bool) -> Result<(Encoded, InFlight<'_>), (StatusCode, Value)> {
        let fail = |status, code, message: &str| {
            self.counters.count_failed();
            (status, error_body(code, message))
        };
        let invalid = |why: &str| fail(StatusCode::BAD_REQUEST, "invalid_request_error", why);
        let request: Request<'_> = serde_json::from_slice(body).map_err(|why| invalid(&why.to_string()))?;
        if is_batched && request.streams() {
            return Err(invalid("a batch cannot stream"));
        }
        if fastrand::f64() < self.settings.error_rate {
            return Err(match is_batched || fastrand::bool() {
                true => fail(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "the server had an error"),
                false => fail(StatusCode::SERVICE_UNAVAILABLE, "server_is_overloaded", "the server is overloaded"),
            });
        }
        let reply = Reply::new(&request, script::next(&request, &self.settings), self.settings.output_tokens);
        Ok((reply.encode(&request), self.counters.serve(reply.usage.prompt_tokens, reply.usage.completion_tokens)))
    }

    async fn serve(&self, body: Bytes) -> Response {
        let ((content_type, encoded), _in_flight) = match self.answer(&body, false) {
            Ok(answer) => answer,
            Err((status, error)) => return (status, Json(error)).into_response(),
        };
        // Thousands may be waiting out the latency, and none needs its history for that.
        drop(body);
        if !self.settings.latency.is_zero() {
            tokio::time::sleep(self.settings.latency).await;
        }
        ([(CONTENT_TYPE, HeaderValue::from_static(content_type))], encoded).into_response()
    }

    /// The status and the JSON of the response.
    pub(super) fn serve_in_batch(&self, body: &str) -> (StatusCode, String) {
        match self.answer(body.as_bytes(), true) {
            Ok(((_, encoded), _)) => (StatusCode::OK, String::from_utf8_lossy(&encoded).into_owned()),
            Err((status, error)) => (status, error.to_string()),
        }
    }
}

pub(super) fn error(status: StatusCode, code: &str, message: &str) -> Response {
    (status, Json(error_body(code, message))).into_response()
}

fn error_body(code: &str, message: &str) -> Value {
    json!({"error": {"message": format!("{} {message}", super::MARK), "type": code, "param": null, "code": code}})
}
