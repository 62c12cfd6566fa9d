//! From `[mcp.NAME]` tables and the `mcp_config` file to running servers and their tools.

use indexmap::IndexMap;

use super::{ToolSetup, process};
use crate::job::error::{Result, unknown};
use crate::job::spec::JobSpec;
use crate::job::spec::file::{McpTable, SandboxTable, ToolSelection, apply};
use crate::tool::McpServer;
use crate::tool::mcp::desktop::{Connection, DesktopConfig};
use crate::transcript::ToolSpec;

/// Where a server's command or URL is given.
pub(super) enum ServerSource {
    /// In the desktop file that `mcp_config` names.
    Desktop(Connection),
    /// In the server's own `[mcp.NAME]` table.
    Table,
}

pub(super) fn read_desktop_config(job: &JobSpec) -> Result<DesktopConfig> {
    let Some(path) = &job.file.job.mcp_config else { return Ok(DesktopConfig::default()) };
    let invalid = |why: String| job.error(&["job", "mcp_config"], format!("{}: {why}", path.display()));
    let text = crate::job::spec::read_text(&job.folder.join(path)).map_err(|error| invalid(error.to_string()))?;
    DesktopConfig::parse(&text).map_err(invalid)
}

/// Every server that the job could start, by name.
pub(super) fn server_sources(
    job: &JobSpec,
    desktop_servers: impl IntoIterator<Item = (String, Connection)>,
) -> IndexMap<String, ServerSource> {
    let mut sources = IndexMap::new();
    for (name, connection) in desktop_servers {
        sources.insert(name, ServerSource::Desktop(connection));
    }
    for (name, table) in &job.file.mcp {
        let only_adds_limits = sources.contains_key(name) && table.command.is_none() && table.url.is_none();
        if !only_adds_limits {
            sources.insert(name.clone(), ServerSource::Table);
        }
    }
    sources
}

impl ToolSetup<'_> {
    /// Starts each server that could have a tool that matches `pattern`, and adds its tools.
    pub(super) async fn start_servers_for(&mut self, pattern: &str) -> Result<()> {
        let job = self.job;
        let defaults = McpTable::default();
        let needed: Vec<_> = self.unstarted_servers.extract_if(.., |name, _| could_match(pattern, name)).collect();
        for (name, source) in needed {
            let table = job.file.mcp.get(&name).unwrap_or(&defaults);
            let mut server = start_server(job, &name, table, source).await?;
            apply!(server, table; server_rate, server_concurrency);
            self.warnings.extend_from_slice(server.warnings());
            check_listed_tools(job, &name, table, &server)?;
            self.add_server_tools(&name, table, &server)?;
            self.servers.push(server);
        }
        Ok(())
    }

    fn add_server_tools(&mut self, name: &str, table: &McpTable, server: &McpServer) -> Result<()> {
        for (own_name, mut tool) in server.tools() {
            let full_name = tool.spec.name.clone();
            let is_idempotent = table.idempotent.includes(own_name, &full_name);
            let needs_approval = table.approval.includes(own_name, &full_name);
            let max_retries = if is_idempotent { table.max_retries.unwrap_or(0) } else { 0 };
            tool = tool.idempotent(is_idempotent).approval(needs_approval).max_retries(max_retries);
            apply!(tool, table; &error_when);
            apply!(tool, table; timeout, rate, concurrency, max_result_chars, on_error, wait_for_recovery);
            tool = self.apply_overflow(tool, table.on_overflow, table.summarize_model.as_deref(), ["mcp", name])?;
            if self.job.file.tools.contains_key(&full_name) || self.tools.contains_key(&full_name) {
                let why = format!("its tool `{full_name}` has the name of another tool");
                return Err(self.job.error_in(["mcp", name], why));
            }
            let is_harmless = table.sandbox.as_ref().is_some_and(SandboxTable::is_confined);
            let tool = self.rehearsed(tool.hiding(&self.secrets), is_harmless);
            self.tools.insert(full_name, tool);
        }
        Ok(())
    }
}

/// Judges by the prefix that all of a server's tools have, since their names are not known until it runs.
fn could_match(pattern: &str, server: &str) -> bool {
    let prefix = format!("{}__", server.replace(|c| !ToolSpec::allows(c), "_"));
    pattern.starts_with(&prefix) || pattern.split_once('*').is_some_and(|(start, _)| prefix.starts_with(start))
}

async fn start_server(job: &JobSpec, name: &str, table: &McpTable, source: ServerSource) -> Result<McpServer> {
    let keys = ["mcp", name];
    if table.command.is_none() && (table.sandbox.is_some() || !table.env.is_empty()) {
        return Err(job.error_in(keys, "`sandbox` and `env` need a `command` in the same table"));
    }
    let started = match (source, &table.command, &table.url) {
        (ServerSource::Desktop(connection), ..) => connection.connect(name, &job.folder).await,
        (ServerSource::Table, Some(argv), None) => {
            let command = process::command(job, argv, &table.env, table.sandbox.as_ref())
                .map_err(|error| job.error_in(keys, error))?;
            McpServer::stdio(name, command).await
        }
        (ServerSource::Table, None, Some(url)) => McpServer::http(name, url, table.headers.clone()).await,
        (ServerSource::Table, ..) => {
            return Err(job.error_in(keys, "an MCP server needs either a `command` or a `url`"));
        }
    };
    started.map_err(|error| job.error_in(keys, error))
}

/// A misspelt name would leave a dangerous tool without its approval.
fn check_listed_tools(job: &JobSpec, name: &str, table: &McpTable, server: &McpServer) -> Result<()> {
    for (key, selection) in [("idempotent", &table.idempotent), ("approval", &table.approval)] {
        let ToolSelection::Named(names) = selection else { continue };
        for listed in names {
            let exists = server.tools().any(|(own_name, tool)| own_name == listed || tool.spec.name == *listed);
            if !exists {
                let known = server.tools().map(|(own_name, _)| own_name);
                return Err(job.error(&["mcp", name, key], unknown("tool of this server", listed, known)));
            }
        }
    }
    Ok(())
}
