//! The keys of `[tools]` and `[mcp]`.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Time;
use crate::job::host::HostedTool;
use crate::limit::Rate;
use crate::tool::OnError;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct ToolTable {
    pub(in crate::job) description: Option<String>,
    pub(in crate::job) input_schema: Option<Map<String, Value>>,
    pub(in crate::job) command: Option<Vec<String>>,
    pub(in crate::job) http: Option<HttpTable>,
    pub(in crate::job) builtin: Option<Builtin>,
    pub(in crate::job) python: Option<String>,
    #[serde(skip)]
    pub(in crate::job) hosted: Option<HostedTool>,
    pub(in crate::job) env: Option<Vec<String>>,
    pub(in crate::job) sandbox: Option<SandboxTable>,
    pub(in crate::job) root: Option<PathBuf>,
    pub(in crate::job) allow: Option<Vec<String>>,
    pub(in crate::job) timeout: Option<Time>,
    pub(in crate::job) rate: Option<Rate>,
    pub(in crate::job) concurrency: Option<NonZeroUsize>,
    pub(in crate::job) select: Vec<String>,
    pub(in crate::job) output_schema: Option<Map<String, Value>>,
    pub(in crate::job) error_when: Option<String>,
    pub(in crate::job) max_result_chars: Option<NonZeroUsize>,
    pub(in crate::job) on_overflow: Overflow,
    pub(in crate::job) summarize_model: Option<String>,
    pub(in crate::job) idempotent: Option<bool>,
    pub(in crate::job) max_retries: Option<u32>,
    pub(in crate::job) on_error: Option<OnError>,
    pub(in crate::job) wait_for_recovery: Option<bool>,
    pub(in crate::job) approval: Option<bool>,
    pub(in crate::job) preview: Option<PreviewKey>,
}

impl ToolTable {
    /// The keys that only the old kind had go with it, apart from `sandbox`, which must not lapse in silence.
    pub(in crate::job) fn replace_kind(&mut self, hosted: HostedTool) {
        let kept = std::mem::take(self);
        *self = Self {
            hosted: Some(hosted),
            command: None,
            http: None,
            builtin: None,
            python: None,
            env: None,
            root: None,
            allow: None,
            ..kept
        };
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::job) struct HttpTable {
    pub(in crate::job) method: Option<String>,
    pub(in crate::job) url: String,
    #[serde(default)]
    pub(in crate::job) headers: IndexMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::job) enum Builtin {
    Shell,
    ReadFile,
    WriteFile,
    EditFile,
    ListFiles,
    SearchFiles,
    Fetch,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct SandboxTable {
    pub(in crate::job) read: Vec<PathBuf>,
    pub(in crate::job) write: Vec<PathBuf>,
    pub(in crate::job) network: bool,
    pub(in crate::job) max_memory_mb: Option<NonZeroU64>,
    pub(in crate::job) max_processes: Option<NonZeroU64>,
    pub(in crate::job) max_file_mb: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::job) enum Overflow {
    #[default]
    Truncate,
    Summarize,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a template, or { tool = \"NAME\" }")]
pub(in crate::job) enum PreviewKey {
    Template(String),
    Tool { tool: String },
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct McpTable {
    pub(in crate::job) command: Option<Vec<String>>,
    pub(in crate::job) url: Option<String>,
    pub(in crate::job) headers: IndexMap<String, String>,
    pub(in crate::job) env: Vec<String>,
    pub(in crate::job) sandbox: Option<SandboxTable>,
    pub(in crate::job) timeout: Option<Time>,
    pub(in crate::job) rate: Option<Rate>,
    pub(in crate::job) concurrency: Option<NonZeroUsize>,
    pub(in crate::job) server_rate: Option<Rate>,
    pub(in crate::job) server_concurrency: Option<NonZeroUsize>,
    pub(in crate::job) max_result_chars: Option<NonZeroUsize>,
    pub(in crate::job) error_when: Option<String>,
    pub(in crate::job) on_overflow: Overflow,
    pub(in crate::job) summarize_model: Option<String>,
    pub(in crate::job) idempotent: ToolSelection,
    pub(in crate::job) max_retries: Option<u32>,
    pub(in crate::job) on_error: Option<OnError>,
    pub(in crate::job) wait_for_recovery: Option<bool>,
    pub(in crate::job) approval: ToolSelection,
}

/// Some of a server's tools.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of the server's tool names")]
pub(in crate::job) enum ToolSelection {
    All(bool),
    Named(Vec<String>),
}

impl ToolSelection {
    /// A list may give the server's own name for a tool, or the full name that has the server's prefix.
    pub(in crate::job) fn includes(&self, own_name: &str, full_name: &str) -> bool {
        match self {
            Self::All(all) => *all,
            Self::Named(names) => names.iter().any(|listed| listed == own_name || listed == full_name),
        }
    }
}

impl Default for ToolSelection {
    fn default() -> Self {
        Self::All(false)
    }
}
