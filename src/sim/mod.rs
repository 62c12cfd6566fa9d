//! The simulated model: a server that speaks OpenAI Chat Completions, to rehearse and load-test a job for free.
//! It also serves the batches of OpenAI and of Anthropic.
//!
//! It calls the tools that it is offered with arguments that fit their schemas, then answers. It
//! keeps nothing between requests, and the same request gets the same calls and the same answer.

mod api;
mod batch_list;
mod batches;
mod listen;
mod message_batches;
mod messages;
mod rate_limit;
mod reply;
mod request;
pub(crate) mod sample;
mod script;
mod settings;
mod stats;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use self::request::Request;
pub use self::settings::Settings;
use self::stats::Counters;
pub use self::stats::Stats;

/// Starts whatever the model says, so that nobody takes it for a real answer.
const MARK: &str = "[simulated]";
const BYTES_PER_TOKEN: usize = 4;
/// What an image or a PDF is billed as.
pub(crate) const TOKENS_PER_FILE: u64 = 1500;

/// A running simulated model, on HTTP/1.1 and on HTTP/2 with prior knowledge. It stops when dropped.
///
/// ```
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// use regie::sim::{Settings, Simulator};
///
/// let mut settings = Settings::default();
/// settings.error_rate = 0.05;
/// let simulator = Simulator::start(settings, ([127, 0, 0, 1], 0).into()).await?;
/// assert!(simulator.base_url().ends_with("/v1"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Simulator {
    addr: SocketAddr,
    counters: Arc<Counters>,
    _serving: AbortOnDropHandle<()>,
}

impl Simulator {
    /// Listens on `addr`; port 0 picks a free one. Settings out of range are [`io::ErrorKind::InvalidInput`].
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the address cannot be listened on.
    pub async fn start(settings: Settings, addr: SocketAddr) -> io::Result<Self> {
        settings.validate().map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        let listener = crate::net::listen(addr)?;
        let addr = listener.local_addr()?;
        let counters = Arc::<Counters>::default();
        let serving = tokio::spawn(listen::serve(listener, api::router(settings, Arc::clone(&counters))));
        Ok(Self { addr, counters, _serving: AbortOnDropHandle::new(serving) })
    }

    /// The address to give a provider as its `base_url`, with `/v1`.
    pub fn base_url(&self) -> String {
        let mut addr = self.addr;
        if addr.ip().is_unspecified() {
            addr.set_ip(if addr.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{addr}/v1")
    }

    /// What it has served so far. `GET /stats` gives the same as JSON.
    pub fn stats(&self) -> Stats {
        self.counters.stats()
    }
}
