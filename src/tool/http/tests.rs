use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::extract::Path;
use axum::http::{StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::any;
use axum::{Json, Router};
use serde_json::json;

use super::*;
use crate::tool::{MAX_OUTPUT_BYTES, Reach};

/// Stands in for a key. Cargo sets it for a test, which cannot safely set a variable itself.
const KEY: &str = env!("CARGO_PKG_DESCRIPTION");

/// Serves `routes` on a loopback port, and returns their origin.
pub(in crate::tool) async fn serve(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    origin
}

/// A server that only counts its requests.
pub(in crate::tool) async fn counting_server() -> (String, Arc<AtomicUsize>) {
    let hits = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&hits);
    let count = move || std::future::ready(counted.fetch_add(1, Ordering::SeqCst).to_string());
    (serve(Router::new().fallback(count)).await, hits)
}

fn echo() -> Router {
    Router::new().fallback(async |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes())));
        let headers: Value = headers.collect();
        Json(json!({"method": method.as_str(), "target": uri.to_string(), "headers": headers, "body": body}))
    })
}

async fn call(http: &Http, arguments: Value) -> Result<Value, ToolError> {
    http.call(arguments, CallContext::for_test()).await
}

fn get(origin: &str, path: &str) -> Http {
    Http::new("GET", &format!("{origin}{path}")).unwrap()
}

#[tokio::test]
async fn a_post_sends_the_arguments_and_the_context() {
    let http = Http::new("post", &serve(echo()).await).unwrap();
    let context = CallContext { traceparent: Some("00-a-b-01".to_owned()), ..CallContext::for_test() };
    let seen = http.call(json!({"a": 1}), context.clone()).await.unwrap();
    assert_eq!((&seen["method"], &seen["body"]), (&json!("POST"), &json!(r#"{"a":1}"#)));
    assert_eq!(seen["headers"]["content-type"], "application/json");
    assert_eq!(seen["headers"]["idempotency-key"], context.idempotency_key());
    assert_eq!(seen["headers"]["traceparent"], "00-a-b-01");
    assert!(!http.is_safe());
}

#[tokio::test]
async fn values_stay_data() {
    let http = get(&serve(echo()).await, "/w/{{ a }}?q={{ a }}&v=${CARGO_PKG_NAME}").header("x-a", "{{ b }}").unwrap();
    let seen = call(&http, json!({"a": "a/b?c&ö", "b": "1\r\n\0CARGO_PKG_NAME\0${HOME}"})).await.unwrap();
    assert_eq!(seen["target"], "/w/a%2Fb%3Fc%26%C3%B6?q=a%2Fb%3Fc%26%C3%B6&v=regie");
    assert_eq!(seen["headers"]["x-a"], "1   CARGO_PKG_NAME ${HOME}");
    assert_eq!(seen["body"], "");
    for dots in [".", ".."] {
        assert!(call(&http, json!({"a": dots})).await.unwrap_err().message.contains("cannot be `.` or `..`"));
    }
}

#[tokio::test]
async fn an_omitted_argument_is_empty_or_its_default() {
    let http = get(&serve(echo()).await, "/?a={{ a }}&b={{ b | default(5) }}").header("x-c", "{{ c }}").unwrap();
    let seen = call(&http, json!({})).await.unwrap();
    assert_eq!(seen["target"], "/?a=&b=5");
    assert_eq!(seen["headers"].get("x-c"), None);
}

#[tokio::test]
async fn a_secret_is_sent_but_never_shown() {
    let refuse =
        async |headers: HeaderMap| (StatusCode::FORBIDDEN, format!("bad key {}", headers["x-key"].to_str().unwrap()));
    let origin = serve(echo().route("/refuse", any(refuse))).await;
    let http = get(&origin, "/{{ path }}").header("x-key", "${CARGO_PKG_DESCRIPTION}").unwrap();
    let verify = async |headers: HeaderMap| Json(headers["x-key"] == KEY);
    let verifier = get(&serve(Router::new().fallback(verify)).await, "/").header("x-key", "${CARGO_PKG_DESCRIPTION}");

    assert_eq!(call(&verifier.unwrap(), json!({})).await.unwrap(), true);
    assert_eq!(call(&http, json!({})).await.unwrap()["headers"]["x-key"], "${CARGO_PKG_DESCRIPTION}");
    let error = call(&http, json!({"path": "refuse"})).await.unwrap_err();
    assert_eq!(error.message, "HTTP 403 Forbidden: bad key ${CARGO_PKG_DESCRIPTION}");
    assert!(!format!("{http:?}").contains(KEY));
}

#[tokio::test]
async fn redirects_stay_within_the_origin() {
    let (elsewhere, hits) = counting_server().await;
    let routes = echo()
        .route("/near", any(async || Redirect::temporary("/end")))
        .route("/round", any(async || Redirect::temporary("/round")))
        .route("/far", any(move || std::future::ready(Redirect::temporary(&elsewhere))));
    let http = get(&serve(routes).await, "/{{ path }}");
    assert_eq!(call(&http, json!({"path": "near"})).await.unwrap()["target"], "/end");
    for (path, why) in [("round", "too many"), ("far", "another origin")] {
        let error = call(&http, json!({"path": path})).await.unwrap_err();
        assert!(error.message.contains(why) && !error.transient, "{error:?}");
    }
    assert_eq!(hits.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn only_failures_that_may_pass_are_transient() {
    let fail = async |Path(code): Path<u16>| (StatusCode::from_u16(code).unwrap(), [("retry-after", "2")], "why");
    let http = get(&serve(Router::new().route("/{code}", any(fail))).await, "/{{ code }}");
    for (code, transient) in [(400, false), (404, false), (408, true), (429, true), (503, true)] {
        let error = call(&http, json!({"code": code})).await.unwrap_err();
        assert!(error.message.starts_with(&format!("HTTP {code}")) && error.message.ends_with(": why"), "{error}");
        assert_eq!((error.transient, error.retry_after), (transient, transient.then_some(Duration::from_secs(2))));
    }

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let http = get(&format!("http://{}", listener.local_addr().unwrap()), "/?key=hunter2");
    tokio::spawn(async move { drop(listener.accept().await) });
    let error = call(&http, json!({})).await.unwrap_err();
    assert!(error.transient && !error.message.contains("hunter2"), "{error:?}");
}

/// A server that reads one request, stops listening, sends `response` and hangs up.
async fn answer_once(response: &'static str) -> String {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        drop(listener);
        while stream.read_u8().await.unwrap() != b'}' {}
        stream.write_all(response.as_bytes()).await.unwrap();
    });
    origin
}

#[tokio::test]
async fn the_outcome_is_unknown_only_if_the_request_may_have_arrived() {
    let cases = [
        ("", Reach::Unknown),
        ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf", Reach::Unknown),
        ("HTTP/1.1 502 Bad Gateway\r\n\r\n", Reach::Unknown),
        ("HTTP/1.1 504 Gateway Timeout\r\n\r\n", Reach::Unknown),
        ("HTTP/1.1 303 See Other\r\nlocation: /receipt\r\nconnection: close\r\n\r\n", Reach::Unknown),
        ("HTTP/1.1 503 Service Unavailable\r\n\r\n", Reach::Known),
    ];
    for (response, reach) in cases {
        let error = call(&Http::new("POST", &answer_once(response).await).unwrap(), json!({})).await.unwrap_err();
        assert_eq!((error.transient, error.reach), (true, reach), "{response}: {error}");
    }

    // A port that is bound, and not listened on, refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let refusing = Http::new("POST", &format!("http://{}", socket.local_addr().unwrap())).unwrap();
    let error = call(&refusing, json!({})).await.unwrap_err();
    assert_eq!((error.transient, error.reach), (true, Reach::TurnedAway(Symptom::Unreachable)), "{error}");
}

#[tokio::test]
async fn a_denied_call_had_no_effect_unless_it_was_redirected_first() {
    let routes = Router::new().route("/order", any(async || Redirect::to("/receipt")));
    let origin = serve(routes.fallback(async || StatusCode::FORBIDDEN)).await;
    for (path, reach) in [("receipt", Reach::TurnedAway(Symptom::Forbidden)), ("order", Reach::Unknown)] {
        let http = Http::new("POST", &format!("{origin}/{path}")).unwrap();
        assert_eq!(call(&http, json!({})).await.unwrap_err().reach, reach, "{path}");
    }
}

#[tokio::test]
async fn a_long_error_has_more_for_a_person_and_no_key_that_was_written_out() {
    let refuse = async || (StatusCode::FORBIDDEN, format!("sk-12345678 {} sk-12345678 is revoked", "x".repeat(2000)));
    let http = get(&serve(Router::new().fallback(refuse)).await, "/").header("Authorization", "Bearer sk-12345678");
    let error = call(&http.unwrap(), json!({})).await.unwrap_err();
    assert!(!format!("{error:?}").contains("sk-1"), "{error:?}");
    assert!(error.detail.unwrap().ends_with("[redacted] is revoked"));
}

#[tokio::test]
async fn a_huge_response_is_refused() {
    let http = get(&serve(Router::new().fallback(async || "x".repeat(MAX_OUTPUT_BYTES + 1))).await, "/");
    assert_eq!(call(&http, json!({})).await.unwrap_err().message, "the response is larger than 8 MiB");
}

#[test]
fn mistakes_are_found_at_setup() {
    let error = |method, url| Http::new(method, url).unwrap_err().0;
    assert!(error("FETCH", "http://localhost").contains("GET, HEAD, POST"));
    assert!(error("GET", "http://localhost/${REGIE_UNSET}").contains("`REGIE_UNSET` is not set"));
    for url in ["localhost:80/a", "{{ url }}", "http://", "http://localhost/{{ a", "${CARGO_PKG_DESCRIPTION}"] {
        assert!(error("GET", url).starts_with("the URL is not valid") && !error("GET", url).contains(KEY), "{url}");
    }
    assert!(get("http://{{ language }}.localhost", "/").is_safe());
    assert!(get("http://localhost", "/").header("a b", "c").is_err());
    assert!(get("http://localhost", "/").header("a", "b\nc").is_err());
}
