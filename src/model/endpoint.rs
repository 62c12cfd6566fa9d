//! A provider's address, and the sending of one HTTP request to it with its credentials.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use reqwest::{Client, Request, Response, Url};
use secrecy::{ExposeSecret, SecretString};

use super::connections::{Connections, Stream};
use super::credentials::{Credentials, KeyHeader};
use super::{Body, DialectOptions, ModelError, ModelErrorKind, classify};
use crate::net::{self, is_out_of_descriptors, read_bounded};
use crate::text::with_causes;

const MAX_ERROR_BYTES: usize = 64 << 10;
/// A shorter header value is no key, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 8;

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) secrets: Vec<SecretString>,
    pub(super) credentials: Option<Arc<Credentials>>,
    pub(super) key_header: KeyHeader,
    pub(super) options: Arc<DialectOptions>,
    pub(super) idle_timeout: Duration,
    pub(super) connections: Arc<Connections>,
}

/// A request that did not succeed.
pub(crate) struct HttpFailure {
    /// `None` if there was no response.
    pub(crate) status: Option<StatusCode>,
    pub(crate) error: ModelError,
    pub(super) headers: Box<HeaderMap>,
}

impl From<ModelError> for HttpFailure {
    fn from(error: ModelError) -> Self {
        Self { status: None, error, headers: Box::default() }
    }
}

impl Endpoint {
    pub(super) fn stream(&self) -> Result<Stream<'_>, ModelError> {
        self.connections.stream().map_err(|error| {
            let kind = if is_out_of_descriptors(&error) { ModelErrorKind::NotSent } else { ModelErrorKind::Unusable };
            ModelError::new(kind, with_causes(&error))
        })
    }

    /// Gives the response if its status is a success. A signature needs the request's `body` once more.
    pub(super) async fn send(&self, client: &Client, request: Request, body: &Body) -> Result<Response, HttpFailure> {
        match &self.credentials {
            Some(credentials) => Box::pin(self.send_with(credentials, client, request, body)).await,
            None => self.execute(client, request, &[]).await,
        }
    }

    async fn send_with(
        &self,
        credentials: &Credentials,
        client: &Client,
        mut request: Request,
        body: &Body,
    ) -> Result<Response, HttpFailure> {
        let unusable = |why: String| ModelError::new(ModelErrorKind::Unusable, why);
        let credential = credentials.current().await.map_err(unusable)?;
        credential.apply(&mut request, body, self.key_header).map_err(unusable)?;
        let outcome = self.execute(client, request, &credential.secrets()).await;
        let Err(failure) = &outcome else {
            credentials.handle_success();
            return outcome;
        };
        // AWS refuses expired credentials with 403.
        let is_refused = matches!(failure.status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN));
        if is_refused && credentials.renew(&credential).await.map_err(unusable)? {
            return Err(ModelError::new(ModelErrorKind::NotSent, "the key was refused, and has been renewed").into());
        }
        outcome
    }

    async fn execute(&self, client: &Client, request: Request, secrets: &[&str]) -> Result<Response, HttpFailure> {
        let response = net::send(client, request).await.map_err(|error| self.transport_error(error))?;
        if response.status().is_success() { Ok(response) } else { Err(Box::pin(self.refusal(response, secrets)).await) }
    }

    async fn refusal(&self, mut response: Response, secrets: &[&str]) -> HttpFailure {
        let body = tokio::time::timeout(self.idle_timeout, read_bounded(&mut response, MAX_ERROR_BYTES)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        let status = response.status();
        let error = classify::from_status(status.as_u16(), response.headers(), &String::from_utf8_lossy(&body));
        let error = hide(self.hide_secrets(error), secrets.iter().copied());
        HttpFailure { status: Some(status), error, headers: Box::new(response.headers().clone()) }
    }

    /// Some providers quote the key that they refuse.
    pub(super) fn hide_secrets(&self, error: ModelError) -> ModelError {
        hide(error, self.secrets.iter().map(ExposeSecret::expose_secret))
    }

    /// For the model's name in a reply. Only the key is hidden, since another header's value may be part of that name.
    pub(super) async fn hide_key(&self, text: &mut String) {
        let fixed = ["authorization", "x-api-key", "api-key"].map(|name| self.headers.get(name)?.to_str().ok());
        hide_in(text, fixed.into_iter().flatten().map(|value| value.trim_start_matches("Bearer ")));
        if let Some(credentials) = &self.credentials
            && let Ok(credential) = Box::pin(credentials.current()).await
        {
            hide_in(text, credential.secrets().into_iter());
        }
    }

    pub(super) fn transport_error(&self, error: reqwest::Error) -> ModelError {
        // The URL may hold credentials. Its origin does not.
        let origin = self.url.origin().ascii_serialization();
        let never_sent = error.is_connect();
        let is_local = is_out_of_descriptors(&error);
        let cause = with_causes(&error.without_url());
        if !never_sent {
            return ModelError::broken(format!("the connection to {origin} broke: {cause}"));
        }
        let kind = if is_local { ModelErrorKind::NotSent } else { ModelErrorKind::Unreachable };
        ModelError::new(kind, format!("cannot connect to {origin}: {cause}"))
    }
}

fn hide<'a>(mut error: ModelError, secrets: impl Iterator<Item = &'a str>) -> ModelError {
    hide_in(&mut error.message, secrets);
    error
}

fn hide_in<'a>(text: &mut String, secrets: impl Iterator<Item = &'a str>) {
    for secret in secrets.filter(|secret| secret.len() >= SHORTEST_SECRET) {
        if text.contains(secret) {
            *text = text.replace(secret, "[hidden]");
        }
    }
}
