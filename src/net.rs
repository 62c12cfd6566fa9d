//! What the HTTP clients and servers here share: client settings, bounded bodies and listening.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Client, ClientBuilder, Request, Response, Url};
use tokio::net::{TcpListener, TcpSocket};

/// Leaves room for three lost SYN packets, which are sent again after 1, 2 and 4 seconds.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of a client for the origin of `url`.
///
/// It follows no redirect, since reqwest would take a key in a custom header along, and it repeats
/// no request, since only the caller knows what that costs.
pub(crate) fn client(url: &Url) -> ClientBuilder {
    let mut builder = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("regie/", env!("CARGO_PKG_VERSION")));
    let direct = is_loopback(url);
    if direct {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" && (direct || !proxy_needs_tls()) {
        // Loading the system's certificates is most of the time that building a client takes.
        builder = builder.tls_certs_only([]);
    }
    builder
}

/// Sends a request to a provider or to an HTTP tool.
pub(crate) async fn send(client: &Client, request: Request) -> reqwest::Result<Response> {
    #[cfg(all(test, feature = "server"))]
    if crate::simulation::is_active() {
        return Box::pin(crate::simulation::send(request)).await;
    }
    client.execute(request).await
}

/// `base` with more segments, each of which stays one whatever it holds.
pub(crate) fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// Whether `url` names this machine, which a proxy would take to mean itself.
pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

fn proxy_needs_tls() -> bool {
    let is_https = |name| std::env::var(name).is_ok_and(|proxy| proxy.starts_with("https:"));
    ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(is_https)
}

/// Whether the process or the system could open no more files, which is no fault of the other end.
pub(crate) fn is_out_of_descriptors(error: &(dyn Error + 'static)) -> bool {
    // WSAEMFILE on Windows. ENFILE and EMFILE have the same numbers on every Unix.
    const CODES: &[i32] = if cfg!(windows) { &[10024] } else { &[23, 24] };
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
        .any(|code| CODES.contains(&code))
}

/// A body that could not be read whole.
#[derive(Debug)]
pub(crate) enum BodyError {
    TooLarge,
    Broken(reqwest::Error),
}

/// The body of `response`, if it has at most `limit` bytes.
pub(crate) async fn read_bounded(response: &mut Response, limit: usize) -> Result<Bytes, BodyError> {
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(BodyError::TooLarge);
    }
    // Most bodies are one chunk, which is handed on as it is.
    let mut first = Bytes::new();
    let mut joined = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(BodyError::Broken)? {
        if first.len() + joined.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge);
        }
        if first.is_empty() && joined.is_empty() {
            first = chunk;
        } else {
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&chunk);
        }
    }
    Ok(if joined.is_empty() { first } else { joined.into() })
}

/// Listens with room for thousands who connect at the same moment.
pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    /// The kernel lowers this to its own limit.
    const BACKLOG: u32 = 65_535;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would share a port that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_by_name_and_by_address() {
        let is_local = |host: &str| is_loopback(&format!("http://{host}/").parse().unwrap());
        assert!(["localhost:80", "api.localhost", "127.0.0.2", "[::1]", "0.0.0.0"].into_iter().all(is_local));
        assert!(!["example.com", "localhost.example.com", "192.0.2.1"].into_iter().any(is_local));
    }

    #[test]
    #[cfg(unix)]
    fn a_lack_of_descriptors_is_found_among_the_causes() {
        #[derive(Debug, thiserror::Error)]
        #[error("cannot connect")]
        struct Connect(#[source] io::Error);

        assert!(is_out_of_descriptors(&Connect(io::Error::from_raw_os_error(24))));
        assert!(!is_out_of_descriptors(&Connect(io::ErrorKind::ConnectionRefused.into())));
    }

    #[tokio::test]
    async fn a_body_may_reach_its_limit_but_not_pass_it() {
        let response = || Response::from(http::Response::new("12345"));
        assert_eq!(read_bounded(&mut response(), 5).await.unwrap(), "12345");
        assert!(matches!(read_bounded(&mut response(), 4).await, Err(BodyError::TooLarge)));
    }
}
