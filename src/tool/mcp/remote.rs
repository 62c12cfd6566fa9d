//! A server at a URL: rmcp's streamable HTTP, with a pooled client and workarounds for real servers' mistakes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use reqwest::Url;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::{BoxedSseResponse, ExponentialBackoff};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};

use crate::env;
use crate::limit::Symptom;
use crate::retry::retry_after;
use crate::text::with_causes;
use crate::tool::http::failure::{refused, unanswered};
use crate::tool::http::{build_client, client};
use crate::tool::secrets::{SHORTEST_VARIABLE, Secrets};
use crate::tool::{Reach, ToolError};

/// The tools' own `concurrency` is the limit that is meant to bind. A queue here would count against their timeouts.
const MAX_REQUESTS: usize = 4096;
/// A broken stream is resumed this often, after 0.25, 0.5 and 1 s, before its call fails. rmcp would never give up.
const RESUME_ATTEMPTS: usize = 3;
const RESUME_PAUSE: Duration = Duration::from_millis(250);
const NEEDS_TOKEN: &str = "the MCP server refused access; it needs a valid token in `headers`";

type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

pub(super) struct Remote {
    url: Url,
    headers: HeaderMap,
    secrets: Secrets,
}

impl Remote {
    pub(super) fn new(url: &str, headers: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut secrets = Secrets::default();
        let expand = |text: &str, secrets: &mut Secrets| {
            env::replace_variables(text, |name| {
                env::variable(name).inspect(|value| secrets.add_variable(name, value, SHORTEST_VARIABLE))
            })
        };
        let expanded = expand(url, &mut secrets)?;
        secrets.add_url(url);
        let url = Url::parse(&expanded).map_err(|error| format!("its `url` is not valid: {error}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("its `url` must start with http:// or https://".to_owned());
        }
        // A desktop client's file has its keys written out.
        let mut literals: Vec<String> = url.query_pairs().map(|(_, value)| value.into_owned()).collect();
        let mut sent = HeaderMap::new();
        for (name, template) in headers {
            let value = expand(&template, &mut secrets)?;
            secrets.add_header(&name, &template);
            literals.extend(value.split_whitespace().map(str::to_owned));
            let name = HeaderName::try_from(&name).map_err(|_| "the name of a header is not valid")?;
            let mut value = HeaderValue::try_from(value).map_err(|_| format!("the header `{name}` is not valid"))?;
            value.set_sensitive(true);
            sent.try_insert(name, value).map_err(|_| "there are too many headers")?;
        }
        for literal in literals {
            secrets.add_to_errors(&literal);
        }
        Ok(Self { url, headers: sent, secrets })
    }

    /// Each has its own connections, since those of a session that was given up may be dead.
    pub(super) async fn transport(&self) -> Result<StreamableHttpClientTransport<HttpClient>, ToolError> {
        let client = build_client(client(&self.url).default_headers(self.headers.clone())).await?;
        let mut resume = ExponentialBackoff::default();
        resume.max_times = Some(RESUME_ATTEMPTS);
        resume.base_duration = RESUME_PAUSE;
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        config.max_concurrent_requests = MAX_REQUESTS;
        config.retry_config = Arc::new(resume);
        Ok(StreamableHttpClientTransport::with_client(HttpClient(client), config))
    }

    /// A server that refuses a key may quote it.
    pub(super) fn secrets(&self) -> &Secrets {
        &self.secrets
    }
}

pub(super) fn failure(error: &HttpError, secrets: &Secrets) -> ToolError {
    let message = secrets.hide(format!("the request to the MCP server failed: {}", with_causes(error)));
    match error {
        HttpError::Client(error) => match unanswered(error, |message| secrets.hide(message)) {
            // A server has one address.
            error @ ToolError { reach: Reach::TurnedAway(_), .. } => error.turned_away(Symptom::Unreachable),
            error => error,
        },
        HttpError::HttpStatus(error) => {
            let mut headers = HeaderMap::new();
            if let Some(wait) = &error.retry_after
                && let Ok(wait) = HeaderValue::from_str(wait)
            {
                headers.insert(RETRY_AFTER, wait);
            }
            let message = format!("the MCP server answered with status {}", error.status);
            let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            refused(status, &message, retry_after(&headers))
        }
        HttpError::UnexpectedServerResponse(text) => match status_in(text) {
            Some(status) => refused(status, &message, None),
            None => ToolError::new(message),
        },
        HttpError::AuthRequired(_) => refused(StatusCode::UNAUTHORIZED, NEEDS_TOKEN, None),
        HttpError::InsufficientScope(_) => refused(StatusCode::FORBIDDEN, NEEDS_TOKEN, None),
        HttpError::SessionExpired | HttpError::ReinitializationFailed(_) => {
            let message = format!("the session with the MCP server could not be renewed: {error}");
            ToolError::transient(secrets.hide(message), None)
        }
        HttpError::SessionRecoveryTimeout
        | HttpError::UnexpectedEndOfStream
        | HttpError::TransportChannelClosed
        | HttpError::TokioJoinError(_)
        | HttpError::Sse(_)
        | HttpError::Io(_) => ToolError::transient(message, None).outcome_unknown(),
        _ => ToolError::new(message),
    }
}

/// rmcp gives most statuses only as text.
fn status_in(text: &str) -> Option<StatusCode> {
    text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
}

/// Wraps rmcp's client for reqwest, which bounds a reply at 16 MiB. It also detects expired sessions, and keeps
/// URLs out of errors.
#[derive(Clone)]
pub(super) struct HttpClient(reqwest::Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let id = if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let in_session = session.is_some();
        let is_expiry = |refusal: &str| in_session && is_unknown_session(refusal);
        match self.0.post_message(uri, message, session, token, headers).await {
            Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(mut refusal), session)) => {
                if is_expiry(&refusal.error.message) {
                    return Err(HttpError::SessionExpired);
                }
                // rmcp drops an error that names no request, and the call would wait out its timeout.
                refusal.id = id.or(refusal.id);
                Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(refusal), session))
            }
            Err(HttpError::UnexpectedServerResponse(refusal))
                if refusal.strip_prefix("HTTP 400 Bad Request: ").is_some_and(is_expiry) =>
            {
                Err(HttpError::SessionExpired)
            }
            outcome => outcome.map_err(without_url),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(uri, session, token, headers).await.map_err(without_url)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, HttpError> {
        self.0.get_stream(uri, session, last_event, token, headers).await.map_err(without_url)
    }
}

/// Whether these are the words with which servers on the official SDKs answer an unknown session, with
/// 400 where the protocol says 404. The request is then sent again, so a tool's own error must never match.
fn is_unknown_session(refusal: &str) -> bool {
    let prefixes = ["Bad Request: No valid session ID", "Bad Request: Server not initialized"];
    prefixes.iter().any(|prefix| refusal.starts_with(prefix))
}

/// A URL may hold a key.
fn without_url(error: HttpError) -> HttpError {
    match error {
        HttpError::Client(error) => HttpError::Client(error.without_url()),
        error => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(url: &str, value: &str) -> Result<Remote, String> {
        Remote::new(url, [("Authorization".to_owned(), value.to_owned())])
    }

    #[test]
    fn no_message_shows_a_key() {
        let quoted = "Bearer sk-12345678 and k-87654321 are unknown".to_owned();
        let redacted =
            remote("http://localhost/mcp?key=k-87654321", "Bearer sk-12345678").unwrap().secrets.hide(quoted);
        assert_eq!(redacted, "Bearer [redacted] and [redacted] are unknown");
        assert_eq!(remote("http://localhost/", "sk-1\n").err().unwrap(), "the header `authorization` is not valid");
        assert!(remote("http://localhost/", "${REGIE_UNSET}").err().unwrap().contains("`REGIE_UNSET`"));
    }

    #[test]
    fn only_a_refusal_by_the_transport_counts_as_an_expired_session() {
        assert!(is_unknown_session("Bad Request: No valid session ID provided"));
        assert!(!is_unknown_session("the browser session has expired"));
        assert!(!is_unknown_session("the shop said: Bad Request: No valid session ID provided"));
    }
}
