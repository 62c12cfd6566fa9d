//! A provider's HTTP connections.
//!
//! One reqwest client keeps one HTTP/2 connection, and silently queues requests beyond the server's limit
//! on streams. So requests are spread over as many clients as they need, each filled before the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use reqwest::{Client, Url, Version};
use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::net;

/// A client could not be made.
#[derive(Debug, thiserror::Error)]
pub(super) enum ClientError {
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error("TLS cannot be set up")]
    Tls(#[from] rustls::Error),
}

#[derive(Debug)]
pub(super) struct Connections {
    url: Url,
    h2c: bool,
    streams_per_client: usize,
    /// By the last response. A client that does not know it shakes hands once for each request that starts before
    /// its first connection stands.
    speaks_h2: AtomicBool,
    pool: Mutex<Clients>,
}

#[derive(Debug, Default)]
struct Clients {
    clients: Vec<OpenClient>,
    /// The indices of the clients that have a stream to spare.
    available: Vec<usize>,
    tls: Option<ClientConfig>,
}

#[derive(Debug)]
struct OpenClient {
    client: Arc<Client>,
    assumes_h2: bool,
    streams_in_use: usize,
}

/// One stream of one client, in use until this is dropped.
pub(super) struct Stream<'a> {
    pub(super) client: Arc<Client>,
    connections: &'a Connections,
    index: usize,
}

impl Connections {
    pub(super) fn new(url: Url, h2c: bool, max_streams: usize) -> Self {
        // Over plain HTTP/1.1 one client is enough, since it opens a socket for each request.
        let streams_per_client = if h2c || url.scheme() == "https" { max_streams } else { usize::MAX };
        Self { url, h2c, streams_per_client, speaks_h2: AtomicBool::new(false), pool: Mutex::default() }
    }

    pub(super) fn stream(&self) -> Result<Stream<'_>, ClientError> {
        let mut pool = self.pool.lock();
        let index = match pool.available.last() {
            Some(&index) => index,
            None => {
                let index = pool.clients.len();
                let assumes_h2 = self.speaks_h2.load(Relaxed);
                let client = self.new_client(&mut pool.tls, assumes_h2)?;
                pool.clients.push(OpenClient { client, assumes_h2, streams_in_use: 0 });
                pool.available.push(index);
                index
            }
        };
        pool.clients[index].streams_in_use += 1;
        if pool.clients[index].streams_in_use == self.streams_per_client {
            pool.available.pop();
        }
        Ok(Stream { client: Arc::clone(&pool.clients[index].client), connections: self, index })
    }

    fn new_client(&self, tls: &mut Option<ClientConfig>, assumes_h2: bool) -> Result<Arc<Client>, ClientError> {
        let mut builder = net::client(&self.url);
        if let Some(sockets) = sockets_allowed() {
            // Idle sockets are files too, and the results still have to be written when the requests are over.
            builder = builder.pool_max_idle_per_host(sockets / 2);
        }
        if self.h2c || assumes_h2 {
            builder = builder.http2_prior_knowledge();
        }
        if self.url.scheme() == "https" {
            let config = match tls {
                Some(config) => config,
                None => tls.insert(tls_config()?),
            };
            builder = builder.tls_backend_preconfigured(config.clone());
        }
        Ok(Arc::new(builder.build()?))
    }
}

/// What reqwest would make for each client. It reads the system's certificates.
fn tls_config() -> Result<ClientConfig, rustls::Error> {
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder.with_platform_verifier()?.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

impl Stream<'_> {
    pub(super) fn handle_response(&self, version: Version) {
        self.connections.speaks_h2.store(version == Version::HTTP_2, Relaxed);
    }

    /// The server may have ceased to speak HTTP/2, so this client asks it again.
    pub(super) fn handle_broken_connection(&self) {
        let pool = &mut *self.connections.pool.lock();
        let pooled = &mut pool.clients[self.index];
        if pooled.assumes_h2
            && let Ok(client) = self.connections.new_client(&mut pool.tls, false)
        {
            pooled.client = client;
            pooled.assumes_h2 = false;
        }
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let mut pool = self.connections.pool.lock();
        if pool.clients[self.index].streams_in_use == self.connections.streams_per_client {
            pool.available.push(self.index);
        }
        pool.clients[self.index].streams_in_use -= 1;
    }
}

/// The sockets that a provider may use, which leaves files for tools and the store.
pub(super) fn sockets_allowed() -> Option<usize> {
    #[cfg(unix)]
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let files: Option<u64> = None;
    files.and_then(|files| usize::try_from(files / 4 * 3).ok())
}
