//! Keeps one session with a server, and opens another when a call finds it gone.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;
use super::session::{Endpoint, Session};
use crate::retry::backoff;
use crate::tool::ToolError;

const CLOSED: &str = "it has been shut down";

/// An attempt to open a session. All callers wait for the same one.
type Opening = Shared<BoxFuture<'static, Result<Arc<Session>, ToolError>>>;

pub(super) struct Link {
    name: String,
    endpoint: Arc<Endpoint>,
    client: Client,
    state: Mutex<State>,
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    opening: Option<Opening>,
    /// Sessions lost or never opened since one last answered a call.
    failures: u32,
}

impl Link {
    pub(super) fn new(name: String, endpoint: Endpoint) -> Self {
        let endpoint = Arc::new(endpoint);
        Self { name, endpoint, client: Client::default(), state: Mutex::default(), closed: CancellationToken::new() }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// The live session, or the outcome of one attempt to get one.
    pub(super) async fn session(&self) -> Result<Arc<Session>, ToolError> {
        let session = self.opening()?.await?;
        session.wait_for_check().await;
        if session.is_lost() { self.opening()?.await } else { Ok(session) }
    }

    fn opening(&self) -> Result<Opening, ToolError> {
        let mut state = self.state.lock();
        if self.closed.is_cancelled() {
            return Err(ToolError::new(CLOSED));
        }
        let mut pause = Duration::ZERO;
        let mut lost = None;
        if let Some(opening) = &state.opening {
            // Polled, not peeked at: it may have ended after all who waited for it had left.
            lost = match opening.clone().now_or_never() {
                None => return Ok(opening.clone()),
                Some(Ok(session)) if !session.is_lost() => return Ok(opening.clone()),
                Some(outcome) => outcome.ok(),
            };
            state.failures = match &lost {
                Some(session) if session.has_answered() => 1,
                _ => state.failures.saturating_add(1),
            };
            pause = backoff(state.failures);
        }
        Ok(state.opening.insert(self.open_after(lost, pause)).clone())
    }

    /// Opens in a task of its own, so that the server still comes up if the call that asked for it is cancelled.
    fn open_after(&self, lost: Option<Arc<Session>>, pause: Duration) -> Opening {
        let endpoint = Arc::clone(&self.endpoint);
        let client = self.client.clone();
        let is_http_reconnect = !pause.is_zero() && matches!(*endpoint, Endpoint::Http(_));
        let open = self.closed.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(pause).await;
            let session = Session::open(&endpoint, client).await?;
            if is_http_reconnect {
                // Over HTTP, rmcp learns from the list which arguments must also be sent as headers.
                session.list_tools().await?;
            }
            Ok(Arc::new(session))
        });
        let task = tokio::spawn(async move {
            // The old process may hold a port or a lock that the new one needs.
            if let Some(session) = lost {
                session.close().await;
            }
            open.await
        });
        let outcome = AbortOnDropHandle::new(task).map(|joined| match joined {
            Ok(Some(opened)) => opened,
            Ok(None) => Err(ToolError::new(CLOSED)),
            Err(error) => Err(error.into()),
        });
        outcome.boxed().shared()
    }

    /// Every caller waits until the server has ended, not only the first.
    pub(super) async fn close(&self) {
        self.closed.cancel();
        let opening = self.state.lock().opening.clone();
        if let Some(opening) = opening
            && let Ok(session) = opening.await
        {
            session.close().await;
        }
    }
}
