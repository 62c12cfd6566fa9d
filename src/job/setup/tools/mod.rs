//! From `[tools]` and `[mcp]` to tools, each set up when it is first asked for.

mod declared;
mod mcp;
mod process;
mod python;
mod rehearsal;
mod secrets;

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;

use self::mcp::ServerSource;
pub(crate) use self::python::default_interpreter;
pub(crate) use self::rehearsal::Rehearsal;
use crate::job::error::{Result, unknown};
use crate::job::spec::{JobSpec, Overflow, matches};
use crate::tool::{JobSecrets, McpServer, Tool};

/// The tools that a job has set up so far. One that no agent uses needs no program or key.
pub(crate) struct ToolSetup<'a> {
    job: &'a JobSpec,
    pub(crate) tools: IndexMap<String, Tool>,
    pub(crate) servers: Vec<McpServer>,
    unstarted_servers: IndexMap<String, ServerSource>,
    /// The agents that the tools need for results that are too long, by name.
    pub(crate) summarizers: IndexMap<String, Summarizer>,
    pub(crate) warnings: Vec<String>,
    pub(crate) rehearsal: Option<Rehearsal>,
    pub(crate) secrets: Arc<JobSecrets>,
}

pub(crate) struct Summarizer {
    pub(crate) model: String,
    /// The keys of the table that names the model, such as `["tools", "search"]`.
    pub(crate) table: [String; 2],
}

impl<'a> ToolSetup<'a> {
    pub(crate) fn new(job: &'a JobSpec) -> Result<Self> {
        let desktop = mcp::read_desktop_config(job)?;
        Ok(Self {
            job,
            tools: IndexMap::new(),
            servers: Vec::new(),
            unstarted_servers: mcp::server_sources(job, desktop.servers),
            summarizers: IndexMap::new(),
            warnings: desktop.warnings,
            rehearsal: job
                .is_rehearsal()
                .then(|| Rehearsal { runs_tools: job.overrides.runs_tools, tools: Vec::new() }),
            secrets: Arc::new(secrets::of_job(job)),
        })
    }

    /// The tools that match these names and patterns, which the file lists at `keys`.
    pub(crate) async fn select(&mut self, patterns: &[String], keys: &[&str]) -> Result<Vec<Tool>> {
        let mut selected = IndexMap::new();
        for pattern in patterns {
            // Declared tools come first and in the file's order, whenever they were set up.
            let job = self.job;
            let is_match = |name: &str| pattern == name || (matches(pattern, name) && !job.is_hidden_tool(name));
            for name in job.file.tools.keys().filter(|name| is_match(name)) {
                selected.insert(name.clone(), self.declared_tool(name, true).await?);
            }
            self.start_servers_for(pattern).await?;
            let found: Vec<_> = self.tools.iter().filter(|(name, _)| is_match(name)).collect();
            if found.is_empty() && pattern != "*" {
                let known: BTreeSet<_> = self.job.file.tools.keys().chain(self.tools.keys()).collect();
                return Err(self.job.error(keys, unknown("tool", pattern, known)));
            }
            for (name, tool) in found {
                selected.insert(name.clone(), tool.clone());
            }
        }
        Ok(selected.into_values().collect())
    }

    /// What shows that a tool's code has changed, as far as the job file can.
    pub(crate) fn code_version(&self, tool: &str) -> serde_json::Value {
        let Some(table) = self.job.file.tools.get(tool) else { return serde_json::Value::Null };
        if let Some(hosted) = &table.hosted {
            return hosted.version.clone().into();
        }
        let script = table.python.as_deref().and_then(|function| python::script(self.job, function));
        serde_json::json!([table.command, table.python, script.and_then(|path| std::fs::read_to_string(path).ok())])
    }

    /// Applies the keys `on_overflow` and `summarize_model` of `table`.
    fn apply_overflow(
        &mut self,
        tool: Tool,
        on_overflow: Overflow,
        model: Option<&str>,
        table: [&str; 2],
    ) -> Result<Tool> {
        match (on_overflow, model) {
            (Overflow::Truncate, None) => Ok(tool),
            (Overflow::Summarize, Some(model)) => {
                let agent = format!("summarizer:{model}");
                let summarizer = Summarizer { model: model.to_owned(), table: table.map(str::to_owned) };
                self.summarizers.insert(agent.clone(), summarizer);
                Ok(tool.summarize_with(agent))
            }
            _ => Err(self.job.error_in(table, "`on_overflow` = \"summarize\" and `summarize_model` go together")),
        }
    }
}
