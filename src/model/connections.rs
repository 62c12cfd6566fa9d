//! A provider's HTTP connections.
//!
//! One reqwest client keeps one HTTP/2 connection, and silently queues requests beyond the server's limit
//! on streams. So requests are spread over as many clients as they need, each filled before the next.

use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Client, Url};

use crate::net;

#[derive(Debug)]
pub(super) struct Connections {
    url: Url,
    h2c: bool,
    streams_per_client: usize,
    pool: Mutex<ClientPool>,
}

#[derive(Debug, Default)]
struct ClientPool {
    clients: Vec<PooledClient>,
    /// The indices of the clients that have a stream to spare.
    available: Vec<usize>,
}

#[derive(Debug)]
struct PooledClient {
    client: Arc<Client>,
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
        Self { url, h2c, streams_per_client, pool: Mutex::default() }
    }

    pub(super) fn stream(&self) -> reqwest::Result<Stream<'_>> {
        let mut pool = self.pool.lock();
        let index = match pool.available.last() {
            Some(&index) => index,
            None => {
                let index = pool.clients.len();
                pool.clients.push(PooledClient { client: Arc::new(self.new_client()?), streams_in_use: 0 });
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

    fn new_client(&self) -> reqwest::Result<Client> {
        let mut builder = net::client(&self.url);
        if let Some(sockets) = sockets_allowed() {
            // Idle sockets are files too, and the results still have to be written when the requests are over.
            builder = builder.pool_max_idle_per_host(sockets / 2);
        }
        if self.h2c {
            builder = builder.http2_prior_knowledge();
        }
        builder.build()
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
