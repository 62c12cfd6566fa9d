//! HTTP endpoints as tools.

pub(super) mod failure;
#[cfg(test)]
pub(super) mod tests;
mod variables;

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Url};
use serde_json::Value;

use self::variables::Variables;
use super::resources::{Descriptors, is_out_of_descriptors};
use super::{CallContext, Reach, Secrets, SetupError, ToolError, ToolHandler, data_from_text};
use crate::limit::Symptom;
use crate::net;
use crate::template::Template;
use crate::text::{list, with_causes};

const METHODS: [Method; 6] = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
pub(super) const MAX_REDIRECTS: usize = 10;
/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Below Node's and uvicorn's five seconds, so that no call is sent down a connection that is just being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

tokio::task_local! {
    /// Whether the request that is being sent has been redirected, which reqwest's errors do not say.
    static WAS_REDIRECTED: Cell<bool>;
}

/// An endpoint that gets one request for each call.
///
/// The URL and the headers are Jinja templates over the arguments, in which an omitted argument is
/// empty. `${VAR}`, outside `{{ }}`, is an environment variable, read at setup. Its value is never
/// read as a template. Where an error repeats it, `${VAR}` is shown instead. In the data only
/// credentials are hidden, such as the token in an `Authorization` header.
///
/// POST, PUT and PATCH send the arguments as a JSON body. Every request has an `Idempotency-Key`
/// and, if the task is traced, a `traceparent`. Redirects are followed within the same origin only.
/// The body of a 2xx response, JSON or text of at most 8 MiB, is the data. 408, 429, 5xx and a
/// broken connection are [transient](ToolError::transient) failures. After 502, 504 or a connection
/// that broke once it was open, the outcome is [unknown](ToolError::outcome_unknown).
///
/// ```
/// use regie::tool::{Http, Tool};
///
/// let http = Http::new("GET", "http://localhost:8080/weather/{{ city }}")?.header("Accept", "application/json")?;
/// let schema = serde_json::json!({"properties": {"city": {"type": "string"}}, "required": ["city"]});
/// let weather = Tool::new("get_weather", "Current weather in a city.", schema, http).idempotent(true);
/// # Ok::<(), regie::tool::SetupError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Http {
    client: Client,
    method: Method,
    url: Template,
    headers: Vec<(HeaderName, Template)>,
    variables: Variables,
    secrets: Secrets,
    /// Whether every call goes to the same host and port, whatever its arguments.
    has_fixed_origin: bool,
}

impl Http {
    /// Requests with this method to this URL. Arguments put into it are percent-encoded.
    ///
    /// # Errors
    ///
    /// If the method or the URL is not valid, or a `${VAR}` is not set.
    pub fn new(method: &str, url_template: &str) -> Result<Self, SetupError> {
        let known = METHODS.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
        let method = known.ok_or_else(|| SetupError(format!("`{method}` is not one of {}", list(METHODS))))?;
        let invalid = |why: &dyn fmt::Display| SetupError(format!("the URL is not valid: {why}"));

        let mut secrets = Secrets::default();
        let mut variables = Variables::default();
        let marked = variables.mark(url_template, &mut secrets)?;
        secrets.add_url(url_template);
        let url = Template::escaping(&marked, escape_in_url).map_err(|error| invalid(&error))?;
        // The text before the first argument decides on TLS and the proxy. It may end within the host.
        let start = variables.fill(marked.split('{').next().unwrap_or_default());
        let scheme = start.trim_start().split(':').next().unwrap_or_default().to_ascii_lowercase();
        if !matches!(&*scheme, "http" | "https") {
            return Err(invalid(&"it must start with http:// or https://"));
        }
        let has_fixed_origin =
            !marked.contains('{') || start.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
        let start = match Url::parse(&start) {
            // A letter stands in for the argument that completes the host.
            Err(_) if marked.contains('{') => Url::parse(&format!("{start}x")),
            parsed => parsed,
        };
        let start = start.map_err(|error| invalid(&error))?;
        let client = client(&start).redirect(Policy::custom(within_origin)).referer(false).build();
        let client = client.map_err(|error| SetupError(with_causes(&error)))?;
        Ok(Self { client, method, url, headers: Vec::new(), variables, secrets, has_fixed_origin })
    }

    /// Sends this header, unless its value comes out empty.
    ///
    /// # Errors
    ///
    /// If the name or the template is not valid, or a `${VAR}` is not set.
    pub fn header(mut self, name: &str, value_template: &str) -> Result<Self, SetupError> {
        let invalid = |why: &dyn fmt::Display| SetupError(format!("the header `{name}` is not valid: {why}"));
        let name = HeaderName::try_from(name).map_err(|error| invalid(&error))?;
        let marked = self.variables.mark(value_template, &mut self.secrets)?;
        HeaderValue::try_from(self.variables.fill(&marked).trim())
            .map_err(|_| invalid(&"it has a control character"))?;
        self.secrets.add_header(name.as_str(), value_template);
        self.headers.push((name, Template::escaping(&marked, escape_in_header).map_err(|error| invalid(&error))?));
        Ok(self)
    }

    /// Whether the method only reads: GET or HEAD. Such a tool may be declared idempotent.
    pub(crate) fn is_safe(&self) -> bool {
        self.method.is_safe()
    }

    fn url(&self, arguments: &Value) -> Result<Url, ToolError> {
        let marked = render(&self.url, arguments)?;
        // Encoding the dots would not help: `%2E%2E` moves up the path as well.
        let is_dots = |segment| matches!(&*percent_decode_str(segment).decode_utf8_lossy(), "." | "..");
        let before_query = marked.split(['?', '#']).next().unwrap_or_default();
        if before_query.split('/').any(is_dots) {
            return Err(ToolError::new("a part of the URL's path cannot be `.` or `..`"));
        }
        Url::parse(&self.variables.fill(&marked))
            .map_err(|error| ToolError::new(format!("the URL is not valid: {error}")))
    }

    fn headers(&self, arguments: &Value) -> Result<HeaderMap, ToolError> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            let mut value = HeaderValue::try_from(self.variables.fill(&render(template, arguments)?).trim())?;
            value.set_sensitive(true);
            if !value.is_empty() {
                headers.try_append(name, value)?;
            }
        }
        Ok(headers)
    }

    /// The body of a 2xx response, and whether the server says that it is JSON.
    async fn send(&self, request: RequestBuilder) -> Result<(Bytes, bool), ToolError> {
        let hide = |message| self.secrets.hide(message);
        let send = async { net::send(&self.client, request.build()?).await };
        let sending = async { (send.await, WAS_REDIRECTED.with(Cell::get)) };
        let (response, was_redirected) = WAS_REDIRECTED.scope(Cell::new(false), sending).await;
        // The server had the first request, whatever became of the one that followed it.
        let may_have_acted = was_redirected && !self.is_safe();
        match response {
            Ok(response) => {
                let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
                let is_json = media_type.is_some_and(|media_type| media_type.contains("json"));
                let body = failure::successful_body(response, hide).await.map_err(|error| match error.reach {
                    Reach::TurnedAway(_) if may_have_acted => error.outcome_unknown(),
                    _ => error,
                })?;
                Ok((body, is_json))
            }
            Err(error) => {
                let error = failure::unanswered(&error.without_url(), hide);
                Err(match error.reach {
                    _ if may_have_acted && error.transient => error.outcome_unknown(),
                    Reach::TurnedAway(_) if self.has_fixed_origin => error.turned_away(Symptom::Unreachable),
                    _ => error,
                })
            }
        }
    }
}

#[async_trait]
impl ToolHandler for Http {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        let mut request = self.client.request(self.method.clone(), self.url(&arguments)?);
        request = request.header("idempotency-key", context.idempotency_key());
        if let Some(traceparent) = context.traceparent() {
            request = request.header("traceparent", traceparent);
        }
        if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            request = request.header(CONTENT_TYPE, "application/json").body(arguments.to_string());
        }
        // Last, so that they replace ours.
        request = request.headers(self.headers(&arguments)?);

        let _socket = Descriptors::take(1)?;
        let (body, is_json) = self.send(request).await?;
        let text = String::from_utf8_lossy(&body);
        let json = is_json.then(|| crate::json::parse_data(text.as_bytes()).ok()).flatten();
        Ok(self.secrets.hide_in_data(json.unwrap_or_else(|| data_from_text(&text))))
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A key may be written straight into a template.
        f.debug_struct("Http").field("method", &self.method).finish_non_exhaustive()
    }
}

/// The settings of a tool's client for the origin of `url`.
pub(super) fn client(url: &Url) -> ClientBuilder {
    // Idle sockets are descriptors too.
    net::client(url).pool_idle_timeout(IDLE_TIMEOUT).pool_max_idle_per_host(super::resources::descriptors_allowed())
}

/// Builds a client off the async threads, since that reads the system's certificates.
pub(super) async fn build_client(builder: ClientBuilder) -> Result<Client, ToolError> {
    match tokio::task::spawn_blocking(|| builder.build()).await? {
        Ok(client) => Ok(client),
        Err(error) if is_out_of_descriptors() => Err(ToolError::not_started(with_causes(&error))),
        Err(error) => Err(error.into()),
    }
}

/// Fills `template`, with omitted arguments as empty values.
fn render(template: &Template, arguments: &Value) -> Result<String, ToolError> {
    if let Ok(text) = template.render(arguments) {
        return Ok(text);
    }
    let omitted: Vec<_> = template.fields().filter(|field| arguments.get(field).is_none()).collect();
    let mut padded = arguments.as_object().cloned().unwrap_or_default();
    padded.extend(omitted.iter().map(|&field| (field.to_owned(), Value::Null)));
    // Where the template allows for a missing field, as with `default`, a null would overrule that.
    for field in omitted {
        padded.remove(field);
        if template.render(&padded.clone().into()).is_err() {
            padded.insert(field.to_owned(), Value::Null);
        }
    }
    Ok(template.render(&padded.into())?)
}

fn escape_in_url(value: &str) -> Cow<'_, str> {
    utf8_percent_encode(value, ESCAPED).into()
}

fn escape_in_header(value: &str) -> Cow<'_, str> {
    value.replace(char::is_control, " ").into()
}

/// Refuses a redirect to another origin, which would get the headers and, after a 307, the body.
fn within_origin(attempt: Attempt<'_>) -> Action {
    if attempt.previous().first().is_none_or(|first| first.origin() != attempt.url().origin()) {
        attempt.error("it leads to another origin")
    } else if attempt.previous().len() > MAX_REDIRECTS {
        attempt.error("there are too many")
    } else {
        let _ = WAS_REDIRECTED.try_with(|flag| flag.set(true));
        attempt.follow()
    }
}
