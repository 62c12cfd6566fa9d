//! From `[tools]` and `[mcp]` to tools.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::error::{JobError, unknown};
use super::file::{Builtin, HttpTable, McpTable, Overflow, PreviewKey, SandboxTable, ToolTable, Which, apply};
use super::load::Job;
use crate::tool::mcp::desktop::{Connection, DesktopConfig};
use crate::tool::{Command, Http, McpServer, Sandbox, SetupError, Tool, builtin};

/// The tools that a job has set up so far. One that no agent uses needs no program or key.
pub(super) struct Toolbox<'a> {
    job: &'a Job,
    pub(super) tools: IndexMap<String, Tool>,
    pub(super) servers: Vec<McpServer>,
    /// Servers that are not started yet. `None` stands for an `[mcp]` table's own command or URL.
    idle_servers: IndexMap<String, Option<Connection>>,
    /// The models that summarise results, by the name of the agent that each needs.
    pub(super) summarizers: IndexMap<String, (String, [String; 2])>,
    pub(super) warnings: Vec<String>,
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name
            .strip_prefix(start)
            .is_some_and(|tail| (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|tail| matches(rest, tail))),
    }
}

impl<'a> Toolbox<'a> {
    pub(super) fn new(job: &'a Job) -> Result<Self, JobError> {
        let mut desktop = DesktopConfig::default();
        if let Some(path) = &job.file.job.mcp_config {
            let parsed = std::fs::read_to_string(job.folder.join(path)).map_err(|error| error.to_string());
            let invalid = |why| job.error(&["job", "mcp_config"], format!("{}: {why}", path.display()));
            desktop = parsed.and_then(|text| DesktopConfig::parse(&text)).map_err(invalid)?;
        }
        let mut idle_servers: IndexMap<_, _> =
            desktop.servers.into_iter().map(|(name, connection)| (name, Some(connection))).collect();
        for (name, table) in &job.file.mcp {
            // A table without either only adds limits to a server of the desktop file.
            if table.command.is_some() || table.url.is_some() || !idle_servers.contains_key(name) {
                idle_servers.insert(name.clone(), None);
            }
        }
        Ok(Self {
            job,
            tools: IndexMap::new(),
            servers: Vec::new(),
            idle_servers,
            summarizers: IndexMap::new(),
            warnings: desktop.warnings,
        })
    }

    /// The tools that these names and patterns, which stand at `keys` in the file, stand for.
    pub(super) async fn select(&mut self, patterns: &[String], keys: &[&str]) -> Result<Vec<Tool>, JobError> {
        let mut chosen = IndexMap::new();
        for pattern in patterns {
            for name in self.job.file.tools.keys().filter(|name| matches(pattern, name)) {
                chosen.insert(name.clone(), self.declared(name, true)?);
            }
            let may_match = |server: &String| {
                let prefix = format!("{}__", server.replace(|c| !crate::transcript::ToolSpec::allows(c), "_"));
                pattern.starts_with(&prefix)
                    || pattern.split_once('*').is_some_and(|(start, _)| prefix.starts_with(start))
            };
            for (name, connection) in self.idle_servers.extract_if(.., |name, _| may_match(name)).collect::<Vec<_>>() {
                self.connect(&name, connection).await?;
            }
            let found: Vec<_> = self.tools.iter().filter(|(name, _)| matches(pattern, name)).collect();
            if found.is_empty() && pattern != "*" {
                let known: BTreeSet<_> = self.job.file.tools.keys().chain(self.tools.keys()).collect();
                return Err(self.job.error(keys, unknown("tool", pattern, known)));
            }
            chosen.extend(found.into_iter().map(|(name, tool)| (name.clone(), tool.clone())));
        }
        Ok(chosen.into_values().collect())
    }

    fn declared(&mut self, name: &str, may_preview: bool) -> Result<Tool, JobError> {
        if let Some(tool) = self.tools.get(name) {
            return Ok(tool.clone());
        }
        let (job, table) = (self.job, &self.job.file.tools[name]);
        let mut tool = kind(job, name, table)?.select(&table.select);
        if let Some(description) = &table.description {
            tool = tool.description(description);
        }
        if let Some(condition) = &table.error_when {
            tool = tool.error_when(condition);
        }
        apply!(tool, table; timeout, rate, concurrency, output_schema, max_result_chars, idempotent, max_retries, approval);
        tool = self.overflow(tool, table.on_overflow, table.summarize_model.as_ref(), ["tools", name])?;
        let invalid = |why: String| job.error(&["tools", name, "preview"], why);
        tool = match &table.preview {
            None => tool,
            Some(_) if !may_preview || table.approval != Some(true) => {
                return Err(invalid("`preview` needs `approval = true`, and a preview tool can have neither".into()));
            }
            Some(PreviewKey::Template(template)) => tool.preview(template),
            Some(PreviewKey::Tool { tool: other }) if job.file.tools.contains_key(other) => {
                tool.preview_with(self.declared(other, false)?)
            }
            Some(PreviewKey::Tool { tool: other }) => {
                return Err(invalid(unknown("tool", other, job.file.tools.keys())));
            }
        };
        self.tools.insert(name.to_owned(), tool.clone());
        Ok(tool)
    }

    fn overflow(
        &mut self,
        tool: Tool,
        on_overflow: Overflow,
        model: Option<&String>,
        table: [&str; 2],
    ) -> Result<Tool, JobError> {
        match (on_overflow, model) {
            (Overflow::Truncate, None) => Ok(tool),
            (Overflow::Summarize, Some(model)) => {
                let agent = format!("summarizer:{model}");
                self.summarizers.insert(agent.clone(), (model.clone(), table.map(str::to_owned)));
                Ok(tool.summarize_with(agent))
            }
            _ => Err(self.job.error_in(table, "`on_overflow` = \"summarize\" and `summarize_model` go together")),
        }
    }

    async fn connect(&mut self, name: &str, desktop: Option<Connection>) -> Result<(), JobError> {
        let (job, defaults) = (self.job, McpTable::default());
        let table = job.file.mcp.get(name).unwrap_or(&defaults);
        let invalid = |why: &dyn std::fmt::Display| job.error_in(["mcp", name], why);
        let server = match (desktop, &table.command, &table.url) {
            (_, None, _) if table.sandbox.is_some() || !table.env.is_empty() => {
                return Err(invalid(&"`sandbox` and `env` need a `command` in the same table"));
            }
            (Some(connection), ..) => connection.connect(name, &job.folder).await,
            (None, Some(argv), None) => match command(job, argv, &table.env, table.sandbox.as_ref()) {
                Ok(command) => McpServer::stdio(name, command).await,
                Err(error) => Err(error),
            },
            (None, None, Some(url)) => McpServer::http(name, url, table.headers.clone()).await,
            (None, ..) => return Err(invalid(&"an MCP server needs either a `command` or a `url`")),
        };
        let server = server.map_err(|error| invalid(&error))?;
        self.warnings.extend_from_slice(server.warnings());
        for (key, which) in [("idempotent", &table.idempotent), ("approval", &table.approval)] {
            // A misspelt name would leave a dangerous tool without its approval.
            if let Which::Named(names) = which
                && let Some(absent) = names
                    .iter()
                    .find(|&listed| server.tools().all(|(own, tool)| own != listed && tool.spec.name != *listed))
            {
                return Err(job.error(
                    &["mcp", name, key],
                    unknown("tool of this server", absent, server.tools().map(|(own, _)| own)),
                ));
            }
        }
        for (own_name, mut tool) in server.tools() {
            let holds = |which: &Which| match which {
                Which::All(all) => *all,
                Which::Named(names) => names.iter().any(|listed| listed == own_name || *listed == tool.spec.name),
            };
            let (idempotent, approval) = (holds(&table.idempotent), holds(&table.approval));
            tool = tool
                .idempotent(idempotent)
                .approval(approval)
                .max_retries(table.max_retries.filter(|_| idempotent).unwrap_or(0));
            if let Some(condition) = &table.error_when {
                tool = tool.error_when(condition);
            }
            apply!(tool, table; timeout, rate, concurrency, max_result_chars);
            tool = self.overflow(tool, table.on_overflow, table.summarize_model.as_ref(), ["mcp", name])?;
            if job.file.tools.contains_key(&tool.spec.name) || self.tools.contains_key(&tool.spec.name) {
                return Err(invalid(&format!("its tool `{}` has the name of another tool", tool.spec.name)));
            }
            self.tools.insert(tool.spec.name.clone(), tool);
        }
        self.servers.push(server);
        Ok(())
    }
}

/// The tool without its policy.
fn kind(job: &Job, name: &str, table: &ToolTable) -> Result<Tool, JobError> {
    let invalid =
        |key: &str, why: &dyn std::fmt::Display| job.error(&["tools", name, key], format!("tool `{name}`: {why}"));
    let is_confined = table.builtin.is_some_and(|builtin| builtin != Builtin::Fetch);
    let misplaced = [
        ("env", table.env.is_some() && table.command.is_none(), "a `command`"),
        (
            "sandbox",
            table.sandbox.is_some() && table.command.is_none() && table.builtin != Some(Builtin::Shell),
            "a `command` or the built-in shell",
        ),
        ("root", table.root.is_some() && !is_confined, "the built-in shell and file tools"),
        ("allow", table.allow.is_some() && table.builtin != Some(Builtin::Fetch), "the built-in fetch"),
    ];
    if let Some((key, _, owner)) = misplaced.iter().find(|(_, is_misplaced, _)| *is_misplaced) {
        return Err(invalid(key, &format!("`{key}` applies only to {owner}")));
    }
    let schema = table.input_schema.clone().map_or_else(|| json!({}), Value::from);
    match (&table.command, &table.http, table.builtin) {
        (Some(argv), None, None) => {
            let command = command(job, argv, table.env.as_deref().unwrap_or_default(), table.sandbox.as_ref());
            Ok(Tool::new(name, "", schema, command.map_err(|error| invalid("command", &error))?))
        }
        (None, Some(http), None) => {
            let http = endpoint(http).map_err(|error| invalid("http", &error))?;
            let is_safe = http.is_safe();
            Ok(Tool::new(name, "", schema, http).idempotent(is_safe))
        }
        (None, None, Some(which)) => {
            let mut tool = built_in(job, name, which, table).map_err(|error| invalid("builtin", &error))?;
            // A job may narrow what the model can ask for.
            if table.input_schema.is_some() {
                tool.spec.input_schema = schema;
            }
            Ok(tool)
        }
        _ => Err(invalid("", &"it needs exactly one of `command`, `http` and `builtin`")),
    }
}

fn command(
    job: &Job,
    argv: &[String],
    env: &[String],
    confinement: Option<&SandboxTable>,
) -> Result<Command, SetupError> {
    let mut command = Command::new(argv)?.dir(&job.folder).inherit_env(env);
    if let Some(table) = confinement {
        command = command.sandbox(sandbox(job, table));
    }
    command.check().map(|()| command)
}

fn endpoint(table: &HttpTable) -> Result<Http, SetupError> {
    let http = Http::new(table.method.as_deref().unwrap_or("POST"), &table.url)?;
    table.headers.iter().try_fold(http, |http, (name, value)| http.header(name, value))
}

fn sandbox(job: &Job, table: &SandboxTable) -> Sandbox {
    let (read, write) =
        (table.read.iter().map(|path| job.folder.join(path)), table.write.iter().map(|path| job.folder.join(path)));
    let mut sandbox = Sandbox::default().read(read).write(write).network(table.network);
    apply!(sandbox, table; max_processes);
    if let Some(megabytes) = table.max_memory_mb {
        sandbox = sandbox.max_memory(megabytes.get().saturating_mul(1 << 20));
    }
    if let Some(megabytes) = table.max_file_mb {
        sandbox = sandbox.max_file_size(megabytes.get().saturating_mul(1 << 20));
    }
    sandbox
}

fn built_in(job: &Job, name: &str, which: Builtin, table: &ToolTable) -> Result<Tool, SetupError> {
    let root = table.root.as_ref().map(|root| job.folder.join(root));
    match which {
        Builtin::Shell => {
            builtin::shell(name, root, table.sandbox.as_ref().map(|table| sandbox(job, table)).unwrap_or_default())
        }
        Builtin::ReadFile => builtin::read_file(name, root),
        Builtin::WriteFile => builtin::write_file(name, root),
        Builtin::EditFile => builtin::edit_file(name, root),
        Builtin::ListFiles => builtin::list_files(name, root),
        Builtin::SearchFiles => builtin::search_files(name, root),
        Builtin::Fetch => builtin::fetch(name, table.allow.clone().unwrap_or_default()),
    }
}
