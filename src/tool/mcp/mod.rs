//! Tools from MCP servers, over standard input and output or streamable HTTP.

mod answers;
mod catalog;
mod client;
mod content;
pub(crate) mod desktop;
mod failure;
mod lines;
mod link;
mod remote;
mod session;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use rmcp::model::{CallToolRequestParams, JsonObject};
use serde_json::Value;

use self::catalog::Catalog;
use self::link::Link;
use self::remote::Remote;
use self::session::Endpoint;
use super::tail::{MESSAGE_CHARS, ending};
use super::{Backend, CallContext, Command, SetupError, Tool, ToolError, ToolHandler, timeout};
use crate::limit::Rate;

/// The protocol has no key of its own for this, and asks that others have a prefix.
const IDEMPOTENCY_KEY: &str = "regie/idempotency-key";

/// A connection to an MCP server, which all of its tools and all agents share.
///
/// If the server dies, its pending calls fail and the next call starts it again. So it does if a call
/// was given up and the server then answers nothing, not even a ping. It is stopped for
/// good by [`close`](Self::close), by the shutdown of a runtime that has one of its tools, or when
/// this and the last of its tools are dropped.
///
/// ```no_run
/// # async fn connect() -> Result<(), regie::tool::SetupError> {
/// use regie::tool::{Command, McpServer, Tool};
///
/// let command = Command::new(["npx", "-y", "@modelcontextprotocol/server-filesystem", "."])?;
/// let files = McpServer::stdio("files", command).await?;
/// let tools: Vec<Tool> = files.tools().map(|(name, tool)| tool.approval(name == "write_file")).collect();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct McpServer {
    link: Arc<Link>,
    catalog: Arc<Catalog>,
    backend: Arc<Backend>,
}

impl McpServer {
    /// Starts `command` and lists its tools. If it fails to start, the error has the end of its standard error.
    ///
    /// # Errors
    ///
    /// If the server does not start, or does not answer in time.
    pub async fn stdio(name: impl Into<String>, command: Command) -> Result<Self, SetupError> {
        Self::connect(name.into(), Ok(Endpoint::Stdio(Box::new(command)))).await
    }

    /// Connects to `url` and lists its tools. In the URL and in the values of `headers`, `${VAR}`
    /// stands for that environment variable. No error shows either.
    ///
    /// # Errors
    ///
    /// If the URL or a header is not valid, or the server does not answer in time.
    pub async fn http(
        name: impl Into<String>,
        url: &str,
        headers: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, SetupError> {
        Self::connect(name.into(), Remote::new(url, headers).map(Endpoint::Http)).await
    }

    async fn connect(name: String, endpoint: Result<Endpoint, String>) -> Result<Self, SetupError> {
        if name.is_empty() {
            return Err(SetupError("an MCP server needs a name".to_owned()));
        }
        let failed = |why: String| SetupError(format!("cannot use the MCP server `{name}`: {why}"));
        let link = Arc::new(Link::new(name.clone(), endpoint.map_err(failed)?));
        let failed_to_start = |error: ToolError| match &error.detail {
            Some(stderr) => {
                failed(format!("{error}; its standard error ends with:\n{}", ending(stderr, MESSAGE_CHARS)))
            }
            None => failed(error.message),
        };
        let session = link.session().await.map_err(failed_to_start)?;
        let listed = session.list_tools().await.map_err(failed_to_start)?;
        let catalog = Catalog::new(&name, listed, |tool| Handler { link: Arc::clone(&link), tool: tool.to_owned() });
        let backend = Arc::new(Backend { name, rate: None, concurrency: None });
        Ok(Self { link, catalog: Arc::new(catalog), backend })
    }

    /// Paces the calls of all its tools together. Set it before taking the [`tools`](Self::tools).
    #[must_use]
    pub fn server_rate(mut self, rate: Rate) -> Self {
        Arc::make_mut(&mut self.backend).rate = Some(rate);
        self
    }

    /// Bounds the calls that run at once, over all its tools. Set it before taking the [`tools`](Self::tools).
    #[must_use]
    pub fn server_concurrency(mut self, calls: usize) -> Self {
        Arc::make_mut(&mut self.backend).concurrency = Some(calls);
        self
    }

    /// Its tools, each with the server's own name for it, in the order of those names.
    ///
    /// The model knows one as `NAME__tool`, changed as far as is needed to be valid and unique.
    /// Each has the default policy: a server's own hint that a tool is harmless is not believed.
    pub fn tools(&self) -> impl Iterator<Item = (&str, Tool)> {
        self.catalog.tools.iter().map(|(name, tool)| {
            let tool = Tool { backend: Some(Arc::clone(&self.backend)), ..tool.clone() };
            (name.as_str(), tool)
        })
    }

    /// A sentence for each tool that was left out, or one that says that there are none at all.
    pub fn warnings(&self) -> &[String] {
        &self.catalog.warnings
    }

    /// Submits a form that the server wants filled in, if its defaults are enough for that.
    ///
    /// By default every form is declined, since it may be the server asking "are you sure?".
    #[must_use]
    pub fn accept_form_defaults(self, accept: bool) -> Self {
        self.link.client().accept_defaults(accept);
        self
    }

    /// Ends the connection and waits for the server's process to end. Later calls fail.
    pub async fn close(&self) {
        self.link.close().await;
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("name", &self.link.name()).finish_non_exhaustive()
    }
}

/// One of a server's tools.
struct Handler {
    link: Arc<Link>,
    tool: String,
}

impl Handler {
    /// Whatever became of the handshake, the call itself was not sent.
    fn unavailable(&self, error: ToolError) -> ToolError {
        let message = format!("the MCP server `{}` is not available", self.link.name());
        if self.link.is_closed() { ToolError::new(format!("{message}: {error}")) } else { error.unavailable(message) }
    }
}

#[async_trait]
impl ToolHandler for Handler {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        let mut meta = JsonObject::new();
        meta.insert(IDEMPOTENCY_KEY.to_owned(), context.idempotency_key().into());
        if let Some(traceparent) = context.traceparent() {
            meta.insert("traceparent".to_owned(), traceparent.into());
        }
        let mut request = CallToolRequestParams::new(self.tool.clone());
        request.meta = Some(meta.into());
        if let Value::Object(arguments) = arguments {
            request.arguments = Some(arguments);
        }

        let session = timeout::start_after(self.link.session()).await.map_err(|error| self.unavailable(error))?;
        session.call(request, &context).await
    }

    async fn close(&self) {
        self.link.close().await;
    }
}
