//! One connection to a server, from its handshake until it is lost or closed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, ClientRequest, ErrorCode, ErrorData, ListToolsRequest, PaginatedRequestParams,
    ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, RunningService, serve_client_with_lifecycle_and_ct as handshake};
use rmcp::transport::DynamicTransportError;
use rmcp::{ClientLifecycleMode, Peer, RoleClient, ServiceError};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::RwLock;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::client::Client;
use super::content;
use super::remote::{self, Remote};
use crate::text::with_causes;
use crate::tool::{Command, ToolError};

/// For the handshake, and again for the list of tools. `npx` and `uvx` may download a server first.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_PAGES: usize = 200;
const MAX_TOOLS: usize = 2000;

/// Where a server is.
pub(super) enum Endpoint {
    Stdio(Box<Command>),
    Http(Remote),
}

pub(super) struct Session {
    endpoint: Arc<Endpoint>,
    /// Calls share it; only closing needs it alone.
    service: RwLock<RunningService<RoleClient, Client>>,
    peer: Peer<RoleClient>,
    /// Ends the service, which fails the pending calls.
    end: CancellationToken,
    child: Option<Child>,
    answered: AtomicBool,
}

enum OpenError {
    /// The server runs, and said no to this kind of handshake.
    Refused(String),
    Failed(String),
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
    pub(super) async fn open(endpoint: Arc<Endpoint>, client: Client) -> Result<Self, String> {
        let opened = match Self::open_with(&endpoint, client.clone(), ClientLifecycleMode::Initialize).await {
            Ok(session) => Ok(session),
            Err(OpenError::Failed(why)) => Err(why),
            Err(OpenError::Refused(why)) => {
                let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                Self::open_with(&endpoint, client, discover).await.map_err(|_| why)
            }
        };
        opened.map_err(|why| endpoint.redact(why))
    }

    async fn open_with(endpoint: &Arc<Endpoint>, client: Client, mode: ClientLifecycleMode) -> Result<Self, OpenError> {
        let end = CancellationToken::new();
        let mut child = None;
        let outcome = match &**endpoint {
            Endpoint::Stdio(command) => {
                let (started, pipes) =
                    Child::start(command, end.clone()).map_err(|error| OpenError::Failed(error.to_string()))?;
                child = Some(started);
                timeout(START_TIMEOUT, handshake(client, pipes, mode, end.clone())).await
            }
            Endpoint::Http(remote) => {
                timeout(START_TIMEOUT, handshake(client, remote.transport(), mode, end.clone())).await
            }
        };
        let why = match outcome {
            Ok(Ok(service)) => {
                let peer = service.peer().clone();
                return Ok(Self {
                    endpoint: Arc::clone(endpoint),
                    service: RwLock::new(service),
                    peer,
                    end,
                    child,
                    answered: false.into(),
                });
            }
            Ok(Err(ClientInitializeError::JsonRpcError(error))) => {
                return Err(OpenError::Refused(error_message(&error)));
            }
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => transport_failure(&error).message,
            Ok(Err(ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::Cancelled)) => {
                "it closed the connection".to_owned()
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it did not answer within {} s", START_TIMEOUT.as_secs()),
        };
        Err(OpenError::Failed(with_exit_report(why, child.as_ref()).await))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.end.is_cancelled() || self.peer.is_transport_closed()
    }

    pub(super) fn has_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    /// The entries of the server's list as they came. rmcp's own paging fails on one that is malformed.
    pub(super) async fn list_tools(&self) -> Result<Vec<Value>, String> {
        let why = match timeout(START_TIMEOUT, self.read_pages()).await {
            Ok(Ok(tools)) => return Ok(tools),
            Ok(Err(why)) => why,
            Err(_) => format!("that took more than {} s", START_TIMEOUT.as_secs()),
        };
        Err(with_exit_report(format!("its tools cannot be listed: {why}"), self.child.as_ref()).await)
    }

    async fn read_pages(&self) -> Result<Vec<Value>, String> {
        let mut tools = Vec::new();
        let mut params = PaginatedRequestParams::default();
        for _ in 0..MAX_PAGES {
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params.clone()));
            let reply = match self.peer.send_request(request).await {
                Ok(reply) => reply,
                Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => return Ok(tools),
                Err(error) => return Err(self.failure(error).message),
            };
            let page = serde_json::to_value(reply).and_then(serde_json::from_value::<Page>);
            let page = page.map_err(|error| error.to_string())?;
            tools.extend(page.tools);
            if tools.len() > MAX_TOOLS {
                return Err(format!("there are more than {MAX_TOOLS}"));
            }
            params.cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if params.cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(format!("the list goes on after {MAX_PAGES} pages"))
    }

    /// If this future is dropped, rmcp sends the server a cancellation.
    pub(super) async fn call(&self, request: CallToolRequestParams) -> Result<Value, ToolError> {
        let service = self.service.read().await;
        // Boxed, or every call's future would be as large as rmcp's largest.
        let result = Box::pin(service.call_tool(request)).await.map_err(|error| self.failure(error))?;
        self.answered.store(true, Ordering::Relaxed);
        content::data(result).map_err(|error| self.redacted(error))
    }

    fn failure(&self, error: ServiceError) -> ToolError {
        let closed = "the connection to the MCP server ended before it answered, so the outcome is unknown";
        self.redacted(match error {
            ServiceError::McpError(error) => ToolError::new(error_message(&error)),
            ServiceError::TransportClosed => ToolError::transient(closed, None),
            ServiceError::TransportSend(error) => {
                // A pipe, unlike a web server, never recovers.
                if self.child.is_some() {
                    self.end.cancel();
                }
                transport_failure(&error)
            }
            ServiceError::ResponseTooLarge { max_line_length } => {
                ToolError::new(format!("the MCP server's reply is larger than {} MiB", max_line_length >> 20))
            }
            error => ToolError::new(format!("the MCP server's reply cannot be used: {error}")),
        })
    }

    fn redacted(&self, error: ToolError) -> ToolError {
        ToolError { message: self.endpoint.redact(error.message), ..error }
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
    fn redact(&self, message: String) -> String {
        match self {
            Self::Stdio(_) => message,
            Self::Http(remote) => remote.redact(message),
        }
    }
}

fn error_message(error: &ErrorData) -> String {
    let summary = format!("{} (MCP error {})", error.message, error.code.0);
    match &error.data {
        Some(data) if !data.is_null() => format!("{summary}: {data}"),
        _ => summary,
    }
}

fn transport_failure(DynamicTransportError { error, .. }: &DynamicTransportError) -> ToolError {
    match error.downcast_ref() {
        Some(error) => remote::failure(error),
        None => ToolError::transient(format!("cannot write to the MCP server: {}", with_causes(&**error)), None),
    }
}

async fn with_exit_report(why: String, child: Option<&Child>) -> String {
    match child {
        Some(child) => why + &child.exit_report().await,
        None => why,
    }
}
