//! The routes, and what becomes of a request: refused, failed, or served and billed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use super::reply::Reply;
use super::request::Request;
use super::stats::Ledger;
use super::throttle::Throttle;
use super::{Settings, script};

const MAX_BODY_BYTES: usize = 64 << 20;

struct Model {
    settings: Settings,
    throttle: Option<Throttle>,
    ledger: Arc<Ledger>,
}

pub(super) fn router(settings: Settings, ledger: Arc<Ledger>) -> Router {
    let throttle = settings.rate_limit.map(|rate| Throttle::new(rate, settings.rate_headers));
    Router::new()
        .route("/v1/chat/completions", post(complete).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
        .route("/stats", get(async |State(model): State<Arc<Model>>| Json(model.ledger.stats())))
        .fallback(async || {
            error(StatusCode::NOT_FOUND, "unknown_url", "only POST /v1/chat/completions and GET /stats are served")
        })
        .with_state(Arc::new(Model { settings, throttle, ledger }))
}

async fn complete(State(model): State<Arc<Model>>, body: Bytes) -> (HeaderMap, Response) {
    let mut headers = HeaderMap::new();
    let response = if model.throttle.as_ref().is_none_or(|throttle| throttle.admit(&mut headers)) {
        model.serve(body).await
    } else {
        model.ledger.rate_limited();
        error(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", "rate limit reached for requests")
    };
    (headers, response)
}

impl Model {
    async fn serve(&self, body: Bytes) -> Response {
        let request: Request<'_> = match serde_json::from_slice(&body) {
            Ok(request) => request,
            Err(why) => return self.fail(StatusCode::BAD_REQUEST, "invalid_request_error", &why.to_string()),
        };
        if fastrand::f64() < self.settings.error_rate {
            return if fastrand::bool() {
                self.fail(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "the server had an error")
            } else {
                self.fail(StatusCode::SERVICE_UNAVAILABLE, "server_is_overloaded", "the server is overloaded")
            };
        }
        let reply = Reply::new(&request, script::next(&request, &self.settings), self.settings.output_tokens);
        let _in_flight = self.ledger.serve(reply.usage.prompt_tokens, reply.usage.completion_tokens);
        let (content_type, encoded) = reply.encode(&request);
        // Thousands may be waiting out the latency, and none needs its history for that.
        drop((reply, request));
        drop(body);
        if !self.settings.latency.is_zero() {
            tokio::time::sleep(self.settings.latency).await;
        }
        ([(CONTENT_TYPE, HeaderValue::from_static(content_type))], encoded).into_response()
    }

    fn fail(&self, status: StatusCode, code: &str, message: &str) -> Response {
        self.ledger.failed();
        error(status, code, message)
    }
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    let error = json!({"message": format!("{} {message}", super::MARK), "type": code, "param": null, "code": code});
    (status, Json(json!({ "error": error }))).into_response()
}
