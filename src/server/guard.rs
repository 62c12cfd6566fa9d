//! What every request passes first: where it comes from, who sends it, and how large it is.

use std::net::IpAddr;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::app::Shared;
use super::error::ApiError;

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A server without tokens trusts whoever can reach it, and a browser on this machine can. So it
/// refuses a name that was only pointed at loopback, and a page of another origin.
pub(super) async fn same_origin(State(app): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    if app.users.is_empty() {
        let host = text(request.headers(), header::HOST)
            .or(request.uri().authority().map(Authority::as_str))
            .unwrap_or_default();
        let is_local = host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        });
        let is_own =
            text(request.headers(), header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
        if !is_local || !is_own {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "without tokens, this server answers only to localhost, and to no other origin",
            ));
        }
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

/// Finds the user, and only then reads the body.
pub(super) async fn authenticate(State(app): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    let credentials = text(&parts.headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let user = app
        .users
        .find(token)
        .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "a valid bearer token is needed"))?;
    parts.extensions.insert(user);

    let too_large = || {
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20))
    };
    if text(&parts.headers, header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok())
        > Some(MAX_BODY_BYTES as u64)
    {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let body = read
        .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        .map_err(|_| too_large())?;
    Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
}
