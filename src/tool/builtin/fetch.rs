//! The `fetch` tool.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::Arc;

use futures::TryFutureExt;
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Client, Response, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Room, page};
use crate::net;
use crate::text::{list, prefix};
use crate::tool::http::{self, MAX_REDIRECTS, failure};
use crate::tool::{CallContext, Descriptors, Reach, Reader, SetupError, Tool, ToolError};

/// Fits a result of the default size, with room for JSON's escapes.
const DEFAULT_CHARS: usize = 7000;

/// A tool that reads a web page as text, from the hosts in `allow` only, redirects included.
///
/// `example.com` allows that host on any port, `example.com:8080` on one, and `*.example.com` the
/// hosts below it.
///
/// # Errors
///
/// If `allow` is empty, or holds something that is not a host.
pub fn fetch(name: impl Into<String>, allow: Vec<String>) -> Result<Tool, SetupError> {
    if allow.is_empty() {
        return Err(SetupError("`allow` must name at least one host".to_owned()));
    }
    let parse = |entry: &String| {
        let forms = "`example.com`, `*.example.com` or `example.com:8080`";
        AllowedHost::parse(entry)
            .ok_or_else(|| SetupError(format!("`{entry}` in `allow` is not a host such as {forms}")))
    };
    let allowed = allow.iter().map(parse).collect::<Result<_, _>>()?;
    let fetcher = Arc::new(Fetcher { allowed, hosts: list(&allow), clients: Mutex::default() });
    let description = format!(
        "Fetches a web page and returns it as readable text. If the text goes on, `next_start` says where to \
         continue. Only these hosts can be reached: {}.",
        fetcher.hosts
    );
    let read = move |arguments, call| Arc::clone(&fetcher).read(arguments, call).map_err(about_one_page);
    let mut tool = Tool::function(name, description, read).idempotent(true);
    tool.policy.has_many_hosts = true;
    Ok(tool)
}

/// The model chooses the address, and no credentials are sent. So a page that refuses is not waited for.
fn about_one_page(error: ToolError) -> ToolError {
    match error.reach {
        Reach::TurnedAway(_) | Reach::Throttled => ToolError { reach: Reach::Known, ..error },
        _ => error,
    }
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The full address, starting with http:// or https://.
    url: String,
    /// How many characters of the text to skip.
    #[serde(default)]
    start: usize,
    /// The most characters to return. Default: 7000.
    max_chars: Option<usize>,
}

/// One entry of the allow list.
struct AllowedHost {
    /// Spelled as in a parsed URL: lower case, and in Punycode.
    host: String,
    port: Option<u16>,
    /// Whether it allows the hosts below `host`, and not `host` itself.
    is_wildcard: bool,
}

impl AllowedHost {
    fn parse(entry: &str) -> Option<Self> {
        let is_wildcard = entry.starts_with("*.");
        let rest = entry.strip_prefix("*.").unwrap_or(entry);
        if rest.contains(['*', '/', '\\', '@', '?', '#']) {
            return None;
        }
        let host = Url::parse(&format!("http://{rest}")).ok()?.host_str()?.to_owned();
        // The parsed URL would not tell port 80 from none.
        let port = rest.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        Some(Self { host, port, is_wildcard })
    }

    fn covers(&self, url: &Url) -> bool {
        let Some(subdomain) = url.host_str().and_then(|host| host.strip_suffix(&self.host)) else { return false };
        let host_matches = if self.is_wildcard { subdomain.ends_with('.') } else { subdomain.is_empty() };
        let port_matches = self.port.is_none_or(|port| url.port_or_known_default() == Some(port));
        host_matches && port_matches
    }
}

struct Fetcher {
    allowed: Vec<AllowedHost>,
    hosts: String,
    clients: Mutex<HashMap<ClientKind, Client>>,
}

/// All that [`net::client`] looks at in a URL, so URLs of one kind can share a client.
#[derive(PartialEq, Eq, Hash)]
struct ClientKind {
    has_tls: bool,
    is_loopback: bool,
}

impl Fetcher {
    async fn read(self: Arc<Self>, arguments: Arguments, call: CallContext) -> Result<Value, ToolError> {
        let url = Url::parse(&arguments.url).map_err(|error| ToolError::new(format!("`url` is not valid: {error}")))?;
        let _socket = Descriptors::take(1)?;
        let response = self.follow_redirects(url).await?;
        let url = call.hide_secrets(response.url().to_string());
        let content_type = response.headers().get(CONTENT_TYPE).cloned();
        let text = page::text(failure::successful_body(response, identity).await?, content_type).await?;
        let text = call.hide_secrets(text);

        let rest = &text[prefix(&text, arguments.start).len()..];
        let default_count = if call.reader == Reader::Step { usize::MAX } else { DEFAULT_CHARS };
        let room = Room::beside(&json!({"url": url, "text": "", "next_start": u32::MAX}), call.reader);
        let part = room.start_of(prefix(rest, arguments.max_chars.unwrap_or(default_count)));
        let next = (part.len() < rest.len()).then(|| arguments.start + part.chars().count());
        // The place to continue comes last, so that no later cut can leave it standing beside less text.
        Ok(json!({"url": url, "text": part, "next_start": next}))
    }

    /// The response at the end of the redirects. Each address is checked before it is asked.
    async fn follow_redirects(&self, mut url: Url) -> Result<Response, ToolError> {
        for redirects in 0..=MAX_REDIRECTS {
            if !matches!(url.scheme(), "http" | "https") || !self.allowed.iter().any(|allowed| allowed.covers(&url)) {
                let what = if redirects == 0 { "the address" } else { "the redirect to" };
                return Err(ToolError::new(format!("{what} {url} is not allowed; the hosts are: {}", self.hosts)));
            }
            let response = self.client(&url).await?.get(url.clone()).send().await;
            let response = response.map_err(|error| failure::unanswered(&error.without_url(), identity))?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let Some(location) = response.headers().get(LOCATION) else { return Ok(response) };
            url = url.join(&String::from_utf8_lossy(location.as_bytes()))?;
        }
        Err(ToolError::new("there are too many redirects"))
    }

    async fn client(&self, url: &Url) -> Result<Client, ToolError> {
        let kind = ClientKind { has_tls: url.scheme() == "https", is_loopback: net::is_loopback(url) };
        // Held while a client is built, so that a burst of calls builds one.
        let mut clients = self.clients.lock().await;
        if let Some(client) = clients.get(&kind) {
            return Ok(client.clone());
        }
        let client = http::build_client(http::client(url)).await?;
        Ok(clients.entry(kind).or_insert(client).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_host_and_no_lookalike() {
        let covers = |entry: &str, url: &str| AllowedHost::parse(entry).unwrap().covers(&url.parse().unwrap());
        assert!(covers("Example.com", "https://example.COM:8443/a"));
        assert!(covers("*.example.com", "https://a.b.example.com"));
        assert!(covers("example.com:80", "http://example.com"));
        assert!(covers("[::1]", "http://[::1]:3000"));
        assert!(!covers("example.com:80", "https://example.com"));
        assert!(!covers("*.example.com", "https://example.com"));
        assert!(!covers("*.example.com", "https://notexample.com"));
        for url in ["http://a.example.com", "http://example.com.test", "http://example.com@other.test"] {
            assert!(!covers("example.com", url), "{url}");
        }
    }

    #[test]
    fn an_entry_must_be_a_host() {
        for entry in ["", "*", "https://example.com", "example.com/docs", "example.com:port"] {
            assert!(AllowedHost::parse(entry).is_none(), "{entry}");
        }
    }
}
