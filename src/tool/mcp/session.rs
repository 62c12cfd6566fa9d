//! One connection to a server, from its handshake until it is lost or closed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, ClientRequest, ErrorCode, ListToolsRequest, PaginatedRequestParams, PingRequest,
    ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, RunningService, serve_client_with_lifecycle_and_ct as handshake};
use rmcp::transport::IntoTransport;
use rmcp::{ClientLifecycleMode, Peer, RoleClient, ServiceError};
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::answers::NoteAnswers;
use super::client::Client;
use super::{Remote, content, failure};
use crate::limit::Symptom;
use crate::tool::child::Child;
use crate::tool::{CallContext, Command, Descriptors, Secrets, ToolError};

/// For the handshake, and again for the list of tools. `npx` and `uvx` may download a server first.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A server that serves one request at a time answers a ping only after its current work.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Standard error is another pipe, so a stack trace may be read after the reply that it explains.
const STDERR_LAG: Duration = Duration::from_millis(20);
const MAX_PAGES: usize = 200;
const MAX_TOOLS: usize = 2000;

/// Where a server is.
pub(super) enum Endpoint {
    Stdio(Box<Command>),
    Http(Remote),
}

pub(super) struct Session {
    /// Calls share it. Taking it alone waits for those that are pending, and holds back new ones.
    service: RwLock<RunningService<RoleClient, Client>>,
    peer: Peer<RoleClient>,
    /// Ends the service, which fails the pending calls.
    end: CancellationToken,
    child: Option<Child>,
    secrets: Secrets,
    /// Changes with each answer to any request.
    answers: watch::Sender<()>,
    answered_call: AtomicBool,
    is_being_checked: AtomicBool,
}

enum OpenError {
    /// The server runs, and said no to this kind of handshake.
    Refused(String),
    Failed(ToolError),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Value>,
    next_cursor: Option<String>,
}

impl Session {
    /// Tries `initialize` before `server/discover`, its successor: an older server may meet a method
    /// that it does not know with silence, while a newer one refuses `initialize` at once.
    pub(super) async fn open(endpoint: &Endpoint, client: Client) -> Result<Self, ToolError> {
        match Self::open_with(endpoint, client.clone(), ClientLifecycleMode::Initialize).await {
            Ok(session) => Ok(session),
            Err(OpenError::Failed(error)) => Err(error),
            Err(OpenError::Refused(why)) => {
                let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                Self::open_with(endpoint, client, discover).await.map_err(|_| ToolError::new(why))
            }
        }
    }

    async fn open_with(endpoint: &Endpoint, client: Client, mode: ClientLifecycleMode) -> Result<Self, OpenError> {
        let end = CancellationToken::new();
        let answers = watch::Sender::new(());
        let secrets = endpoint.secrets();
        let mut child = None;
        let outcome = match endpoint {
            Endpoint::Stdio(command) => {
                let (started, (output, input)) = Child::start(command, end.clone()).await.map_err(OpenError::Failed)?;
                child = Some(started);
                let transport =
                    IntoTransport::<RoleClient, _, _>::into_transport((super::lines::normalized(output), input));
                let transport = NoteAnswers { transport, answers: answers.clone() };
                timeout(START_TIMEOUT, handshake(client, transport, mode, end.clone())).await
            }
            Endpoint::Http(remote) => {
                let transport = remote.transport().await.map_err(OpenError::Failed)?;
                let transport = NoteAnswers { transport, answers: answers.clone() };
                timeout(START_TIMEOUT, handshake(client, transport, mode, end.clone())).await
            }
        };
        let error = match outcome {
            Ok(Ok(service)) => {
                return Ok(Self {
                    peer: service.peer().clone(),
                    service: RwLock::new(service),
                    end,
                    child,
                    secrets,
                    answers,
                    answered_call: false.into(),
                    is_being_checked: false.into(),
                });
            }
            Ok(Err(ClientInitializeError::JsonRpcError(error))) => {
                return Err(OpenError::Refused(secrets.hide(failure::error_message(&error))));
            }
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => failure::of_transport(&error, &secrets),
            Ok(Err(ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::Cancelled)) => {
                ToolError::new("it closed the connection")
            }
            Ok(Err(error)) => ToolError::new(secrets.hide(error.to_string())),
            Err(_) => ToolError::new(format!("it did not answer within {} s", START_TIMEOUT.as_secs())),
        };
        Err(OpenError::Failed(stop_after_failed_start(error, child.as_ref(), &secrets).await))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.end.is_cancelled() || self.peer.is_transport_closed()
    }

    pub(super) fn has_answered(&self) -> bool {
        self.answered_call.load(Ordering::Relaxed)
    }

    /// The entries of the server's list as they came. rmcp's own paging fails on one that is malformed.
    pub(super) async fn list_tools(&self) -> Result<Vec<Value>, ToolError> {
        let mut error = match timeout(START_TIMEOUT, self.read_pages()).await {
            Ok(Ok(tools)) => return Ok(tools.into_iter().map(|tool| self.secrets.hide_in_data(tool)).collect()),
            Ok(Err(error)) => error,
            Err(_) => ToolError::new(format!("that took more than {} s", START_TIMEOUT.as_secs())),
        };
        error.message.insert_str(0, "its tools cannot be listed: ");
        Err(stop_after_failed_start(error, self.child.as_ref(), &self.secrets).await)
    }

    async fn read_pages(&self) -> Result<Vec<Value>, ToolError> {
        let mut tools = Vec::new();
        let mut params = PaginatedRequestParams::default();
        for _ in 0..MAX_PAGES {
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params.clone()));
            let reply = match self.peer.send_request(request).await {
                Ok(reply) => reply,
                Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => return Ok(tools),
                Err(error) => return Err(failure::of_request(&error, &self.secrets)),
            };
            let page = serde_json::to_value(reply).and_then(serde_json::from_value::<Page>);
            let page = page.map_err(|error| ToolError::new(self.secrets.hide(error.to_string())))?;
            tools.extend(page.tools);
            if tools.len() > MAX_TOOLS {
                return Err(ToolError::new(format!("there are more than {MAX_TOOLS}")));
            }
            params.cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if params.cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(ToolError::new(format!("the list continues after {MAX_PAGES} pages")))
    }

    /// If this future is dropped, rmcp sends the server a cancellation, and the server is checked.
    pub(super) async fn call(
        self: &Arc<Self>,
        request: CallToolRequestParams,
        context: &CallContext,
    ) -> Result<Value, ToolError> {
        let _socket = if self.child.is_none() { Some(Descriptors::take(1)?) } else { None };
        let stderr_position = self.child.as_ref().map_or(0, |child| child.stderr().position());
        let outcome = {
            let service = self.service.read().await;
            if self.is_lost() {
                let error = ToolError::new("the connection to the MCP server ended before the call");
                return Err(error.turned_away(Symptom::Unreachable));
            }
            let mut check = CheckOnDrop(Some(self));
            // Boxed, or every call's future would be as large as rmcp's largest.
            let outcome = Box::pin(service.call_tool(request)).await;
            check.0 = None;
            outcome
        };
        let error = match outcome {
            Ok(result) => {
                self.answered_call.store(true, Ordering::Relaxed);
                match content::data(result, context) {
                    Ok(data) => return Ok(self.secrets.hide_in_data(data)),
                    Err(words) => ToolError::new(self.secrets.hide(words)),
                }
            }
            Err(error) => {
                // A pipe, unlike a web server, never recovers.
                if self.child.is_some() && matches!(error, ServiceError::TransportSend(_)) {
                    self.end.cancel();
                }
                failure::of_request(&error, &self.secrets)
            }
        };
        Err(self.with_stderr(error, stderr_position).await)
    }

    /// Adds what the child wrote since `position`, or all its last words if it is gone.
    async fn with_stderr(&self, mut error: ToolError, position: u64) -> ToolError {
        let Some(child) = &self.child else { return error };
        // Over pipes, no other failure is transient.
        let is_gone = error.transient;
        let written = if is_gone {
            if let Some(status) = child.exit_status().await {
                error.message.push_str(&format!(" ({status})"));
            }
            child.stderr().since(0)
        } else {
            sleep(STDERR_LAG).await;
            child.stderr().since(position)
        };
        error.shared_detail(self.secrets.hide_in_piece(&written))
    }

    /// Closes the session unless the server answers a ping, or anything else, in time.
    async fn close_if_silent(self: Arc<Self>) {
        let mut answers = self.answers.subscribe();
        let silence = async {
            sleep(PING_TIMEOUT).await;
            // The server may be busy with a call that is still wanted. Each of those gets its full timeout.
            let _no_calls = self.service.write().await;
            self.end.cancel();
        };
        tokio::select! {
            biased;
            _ = answers.changed() => {}
            // If the ping fails outright then so will calls, without waiting.
            _ = self.peer.send_request(ClientRequest::PingRequest(PingRequest::default())) => {}
            () = silence => self.close().await,
        }
        self.is_being_checked.store(false, Ordering::Relaxed);
    }

    /// Waits while new calls are held back from a server that may have stopped answering.
    pub(super) async fn wait_for_check(&self) {
        let _service = self.service.read().await;
    }

    /// Closes the child's input or deletes the HTTP session, then waits for the child to end.
    pub(super) async fn close(&self) {
        self.end.cancel();
        // Whatever has not ended in time is killed below, or is not ours to end.
        let _ = timeout(CLOSE_TIMEOUT, async { self.service.write().await.close().await }).await;
        if let Some(child) = &self.child {
            child.stop().await;
        }
    }
}

impl Endpoint {
    fn secrets(&self) -> Secrets {
        match self {
            Self::Stdio(command) => command.secrets(),
            Self::Http(remote) => remote.secrets().clone(),
        }
    }
}

/// Checks the server when a call is given up, unless the session has been taken out of it.
struct CheckOnDrop<'a>(Option<&'a Arc<Session>>);

impl Drop for CheckOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0
            && let Ok(runtime) = Handle::try_current()
            && !session.is_being_checked.swap(true, Ordering::Relaxed)
        {
            runtime.spawn(Arc::clone(session).close_if_silent());
        }
    }
}

/// Stops a child that did not come up, and adds to `error` how it ended and what it last wrote.
async fn stop_after_failed_start(mut error: ToolError, child: Option<&Child>, secrets: &Secrets) -> ToolError {
    let Some(child) = child else { return error };
    child.stop().await;
    if let Some(status) = child.exit_status().await {
        error.message.push_str(&format!(" ({status})"));
    }
    error.shared_detail(secrets.hide_in_piece(&child.stderr().since(0)))
}
