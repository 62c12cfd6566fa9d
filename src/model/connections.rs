//! A provider's HTTP connections.
//!
//! One reqwest client keeps one HTTP/2 connection, and queues unseen beyond the server's limit on
//! streams. So requests are spread over as many clients as they need, each filled before the next.

use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Client, Url};

use crate::net;

#[derive(Debug)]
pub(super) struct Connections {
    url: Url,
    h2c: bool,
    streams_each: usize,
    shards: Mutex<Shards>,
}

#[derive(Debug, Default)]
struct Shards {
    clients: Vec<(Arc<Client>, usize)>,
    /// The clients with a stream to spare.
    open: Vec<usize>,
}

/// One stream of one client.
pub(super) struct Stream<'a> {
    pub(super) client: Arc<Client>,
    connections: &'a Connections,
    shard: usize,
}

impl Connections {
    pub(super) fn new(url: Url, h2c: bool, max_streams: usize) -> Self {
        // Plain HTTP/1.1 opens a socket for each request by itself.
        let streams_each = if h2c || url.scheme() == "https" { max_streams } else { usize::MAX };
        Self { url, h2c, streams_each, shards: Mutex::default() }
    }

    pub(super) fn stream(&self) -> reqwest::Result<Stream<'_>> {
        let mut shards = self.shards.lock();
        let shard = match shards.open.last() {
            Some(&shard) => shard,
            None => {
                let builder = net::client(&self.url);
                let client = if self.h2c { builder.http2_prior_knowledge() } else { builder }.build()?;
                let shard = shards.clients.len();
                shards.clients.push((Arc::new(client), 0));
                shards.open.push(shard);
                shard
            }
        };
        shards.clients[shard].1 += 1;
        if shards.clients[shard].1 == self.streams_each {
            shards.open.pop();
        }
        Ok(Stream { client: Arc::clone(&shards.clients[shard].0), connections: self, shard })
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let mut shards = self.connections.shards.lock();
        if shards.clients[self.shard].1 == self.connections.streams_each {
            shards.open.push(self.shard);
        }
        shards.clients[self.shard].1 -= 1;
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
