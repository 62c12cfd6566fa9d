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
use super::error::{JobError, unknown};
use super::file::Overflow;
use super::load::Job;
use crate::tool::{JobSecrets, McpServer, Tool};

/// The tools that a job has set up so far. One that no agent uses needs no program or key.
pub(super) struct ToolSetup<'a> {
    job: &'a Job,
    pub(super) tools: IndexMap<String, Tool>,
    pub(super) servers: Vec<McpServer>,
    unstarted_servers: IndexMap<String, ServerSource>,
    /// The agents that the tools need for results that are too long, by name.
    pub(super) summarizers: IndexMap<String, Summarizer>,
    pub(super) warnings: Vec<String>,
    pub(super) rehearsal: Option<Rehearsal>,
    pub(super) secrets: Arc<JobSecrets>,
}

pub(super) struct Summarizer {
    pub(super) model: String,
    /// The keys of the table that names the model, such as `["tools", "search"]`.
    pub(super) table: [String; 2],
}

impl<'a> ToolSetup<'a> {
    pub(super) fn new(job: &'a Job, rehearsal: Option<Rehearsal>) -> Result<Self, JobError> {
        let desktop = mcp::read_desktop_config(job)?;
        Ok(Self {
            job,
            tools: IndexMap::new(),
            servers: Vec::new(),
            unstarted_servers: mcp::server_sources(job, desktop.servers),
            summarizers: IndexMap::new(),
            warnings: desktop.warnings,
            rehearsal,
            secrets: Arc::new(secrets::of_job(job)),
        })
    }

    /// The tools that match these names and patterns, which the file lists at `keys`.
    pub(super) async fn select(&mut self, patterns: &[String], keys: &[&str]) -> Result<Vec<Tool>, JobError> {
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
    pub(super) fn code_version(&self, tool: &str) -> serde_json::Value {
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
    ) -> Result<Tool, JobError> {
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

impl Job {
    fn is_hidden_tool(&self, name: &str) -> bool {
        self.file.tools.get(name).and_then(|table| table.hosted.as_ref()).is_some_and(|hosted| !hosted.is_offered)
    }
}

/// In a pattern, `*` stands for any text.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest_of_pattern)) = pattern.split_once('*') else { return pattern == name };
    let Some(rest_of_name) = name.strip_prefix(prefix) else { return false };
    let mut suffixes = (0..=rest_of_name.len()).filter_map(|start| rest_of_name.get(start..));
    suffixes.any(|suffix| matches(rest_of_pattern, suffix))
}
