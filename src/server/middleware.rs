//! What every request passes first: where it comes from, who sends it, and how large it is.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::{ApiError, AppState, Result};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A value that is not text counts as empty, not as absent.
fn header_text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A server without tokens trusts whoever can reach it, which includes any page in a browser on this machine.
/// So it refuses other origins, and host names that merely resolve to loopback. Every response that
/// passes also gets the headers that restrict a browser.
pub(super) async fn check_origin(State(app): AppState, request: Request, next: Next) -> Result<Response> {
    if app.users.is_empty() && !is_local_and_same_origin(&request) {
        let why = "without tokens, this server answers only to localhost, and to no other origin";
        return Err(ApiError::new(StatusCode::FORBIDDEN, why));
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'self'; frame-ancestors 'none'"),
    );
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn is_local_and_same_origin(request: &Request) -> bool {
    let host = header_text(request.headers(), header::HOST)
        .or(request.uri().authority().map(Authority::as_str))
        .unwrap_or_default();
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    let is_local =
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let origin = header_text(request.headers(), header::ORIGIN);
    is_local && origin.is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}

/// Finds the user, and only then reads the body.
pub(super) async fn authenticate(State(app): AppState, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let Some(user) = app.users.by_token(bearer_token(&parts.headers)) else {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "a valid bearer token is needed"));
    };
    parts.extensions.insert(user);
    let body = read_body(&parts.headers, body, app.max_body_bytes()).await?;
    let body = match crate::json::normalize(&body) {
        Cow::Owned(fixed) => fixed.into(),
        Cow::Borrowed(_) => body,
    };
    Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

async fn read_body(headers: &HeaderMap, body: Body, max_bytes: usize) -> Result<Bytes> {
    let too_large =
        || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", max_bytes >> 20));
    let declared = header_text(headers, header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok());
    if declared.is_some_and(|length| length > max_bytes as u64) {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, max_bytes)).await {
        Ok(read) => read.map_err(|_| too_large()),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
    }
}
