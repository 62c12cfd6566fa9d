//! A job as a self-hosted service: an HTTP API, an OpenAI-compatible endpoint, and one web page.
//!
//! The routes are described at `/openapi.json`.

// Imports go one way: `routes` uses `middleware` and `app`, `app` uses `service`, and `service` uses the rest.

mod app;
mod erased;
mod error;
mod feed;
mod idempotency;
mod metrics;
mod middleware;
mod names;
mod new_task;
mod page;
mod routes;
mod service;
mod sse;
mod users;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::app::{App, AppState, Caller};
use self::error::{ApiError, Problem, Result};
use self::feed::Feed;
use self::names::Kind;
use self::service::Service;
use self::users::{User, Users};
use crate::job::{JobError, PreparedJob};
use crate::limit::StopReason;
use crate::store::{Archive, SqliteStore};
use crate::usage::Usd;

/// How long open responses get to end once the tasks have.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A server's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where to listen. Any address but loopback needs `[users]` in the job. Default: `127.0.0.1:8080`.
    pub listen: SocketAddr,
    /// The tasks that may be open beyond the job's concurrency. More are answered with 429. Default: 10,000.
    pub max_queue: usize,
    /// The address of Jaeger's UI, for links to traces. Default: `http://localhost:16686`.
    pub jaeger_url: String,
    /// Whether the money that is in doubt at the start [stops counting](SqliteStore::write_off). Default: false.
    pub write_off: bool,
    /// A second store, which [`Server::view`] compares with the first. Default: none.
    pub compare_with: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            max_queue: 10_000,
            jaeger_url: "http://localhost:16686".to_owned(),
            write_off: false,
            compare_with: None,
        }
    }
}

/// A server that is listening. It answers once [`run`](Self::run) is awaited.
#[must_use]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    app: Arc<App>,
    written_off: Usd,
}

impl Server {
    /// Serves a job's agents, and continues with the tasks that `store` holds open.
    ///
    /// # Errors
    ///
    /// If the address, the store or a user's token cannot be had, or the job would mix simulated and real work in the
    /// store.
    pub async fn serve(job: PreparedJob, store: &Path, settings: Settings) -> Result<Self, JobError> {
        let users = Users::new(job.users())?;
        let listener = listen(settings.listen, &users)?;
        let (app, written_off) = start(job, store, users, settings).await?;
        Self::new(listener, app, written_off)
    }

    /// Serves the page and the reading routes on a store, which a run may be writing. Approvals work too.
    ///
    /// # Errors
    ///
    /// If the address or the store cannot be had.
    pub async fn view(store: &Path, settings: Settings) -> Result<Self, JobError> {
        // A store that cannot be read is refused now, not at the first request.
        Archive::open(store)?;
        if let Some(second) = &settings.compare_with {
            Archive::open(second)?;
        }
        let users = Users::default();
        let listener = listen(settings.listen, &users)?;
        let mut app = App::new(store.to_owned(), None, users, settings.jaeger_url);
        app.compared_with = settings.compare_with;
        Self::new(listener, app, Usd::ZERO)
    }

    fn new(listener: TcpListener, app: App, written_off: Usd) -> Result<Self, JobError> {
        Ok(Self { address: listener.local_addr().map_err(JobError::new)?, listener, app: Arc::new(app), written_off })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What [`Settings::write_off`] wrote off.
    pub fn written_off(&self) -> Usd {
        self.written_off
    }

    /// Answers requests until `shutdown` completes, and then drains: no task is accepted, and those
    /// that do not end soon are saved for the next start. Returns the reason if the runtime stopped first.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Option<StopReason> {
        let closing = CancellationToken::new();
        let listener = self.listener.tap_io(|stream| {
            let _ = stream.set_nodelay(true);
        });
        // Given a bare router, axum builds all its routes again for each connection.
        let serving = axum::serve(listener, routes::router(Arc::clone(&self.app)).into_make_service())
            .with_graceful_shutdown(closing.clone().cancelled_owned());
        let serving = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));
        let reason = match &self.app.service {
            Some(service) => service.run(shutdown).await,
            None => {
                shutdown.await;
                None
            }
        };
        closing.cancel();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, serving).await;
        reason
    }
}

/// Also returns what was written off.
async fn start(job: PreparedJob, path: &Path, users: Users, settings: Settings) -> Result<(App, Usd), JobError> {
    let store = SqliteStore::open(path)?;
    let written_off = if settings.write_off { store.write_off().await? } else { Usd::ZERO };
    let service = Service::start(job, store, &users, settings.max_queue).await?;
    Ok((App::new(path.to_owned(), Some(service), users, settings.jaeger_url), written_off))
}

/// A server without a socket, for the simulation.
#[cfg(test)]
pub(crate) struct InProcess(Arc<App>);

#[cfg(test)]
impl InProcess {
    pub(crate) async fn serve(job: PreparedJob, store: &Path) -> Result<Self, JobError> {
        let users = Users::new(job.users())?;
        Ok(Self(Arc::new(start(job, store, users, Settings::default()).await?.0)))
    }

    pub(crate) fn router(&self) -> axum::Router {
        routes::router(Arc::clone(&self.0))
    }

    /// The route for this waits for the run on a thread of its own.
    pub(crate) fn control(&self, control: crate::limit::Control) {
        let _ = self.0.service.as_ref().map(|service| service.runtime.control(control));
    }

    pub(crate) async fn run(&self, shutdown: impl Future<Output = ()>) -> Option<StopReason> {
        self.0.service.as_ref()?.run(shutdown).await
    }
}

fn listen(address: SocketAddr, users: &Users) -> Result<TcpListener, JobError> {
    if !address.ip().is_loopback() && users.is_empty() {
        return Err(JobError::new(format!(
            "other machines could reach {address}, so it needs bearer tokens: serve a job that has a [users.NAME] table with `token_env`"
        )));
    }
    crate::net::listen(address).map_err(|error| JobError::new(format!("cannot listen on {address}: {error}")))
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.address).finish()
    }
}
