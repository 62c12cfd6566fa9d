//! The keys of `[tools]` and `[mcp]`.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Time;
use crate::limit::Rate;
use crate::tool::{OnError, Tool};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolTable {
    pub(crate) description: Option<String>,
    pub(crate) input_schema: Option<Map<String, Value>>,
    pub(crate) command: Option<Vec<String>>,
    pub(crate) http: Option<HttpTable>,
    pub(crate) builtin: Option<Builtin>,
    pub(crate) python: Option<String>,
    #[serde(skip)]
    pub(crate) hosted: Option<HostedTool>,
    pub(crate) env: Option<Vec<String>>,
    pub(crate) sandbox: Option<SandboxTable>,
    pub(crate) root: Option<PathBuf>,
    pub(crate) allow: Option<Vec<String>>,
    pub(crate) timeout: Option<Time>,
    pub(crate) rate: Option<Rate>,
    pub(crate) concurrency: Option<NonZeroUsize>,
    pub(crate) select: Vec<String>,
    pub(crate) output_schema: Option<Map<String, Value>>,
    pub(crate) error_when: Option<String>,
    pub(crate) max_result_chars: Option<NonZeroUsize>,
    pub(crate) on_overflow: Overflow,
    pub(crate) summarize_model: Option<String>,
    pub(crate) idempotent: Option<bool>,
    pub(crate) max_retries: Option<u32>,
    pub(crate) on_error: Option<OnError>,
    pub(crate) wait_for_recovery: Option<bool>,
    pub(crate) approval: Option<bool>,
    pub(crate) preview: Option<PreviewKey>,
}

/// A function of the host, in place of the kind of a `[tools.NAME]`.
#[derive(Clone, Debug)]
pub(crate) struct HostedTool {
    pub(crate) tool: Tool,
    /// If not, it serves a score, and no pattern matches it.
    pub(crate) is_offered: bool,
    /// Changes when the scores that it gave as a judge are outdated.
    pub(crate) version: Option<String>,
}

impl ToolTable {
    /// The keys that only the old kind had go with it, apart from `sandbox`, which must not lapse in silence.
    pub(crate) fn replace_kind(&mut self, hosted: HostedTool) {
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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpTable {
    pub(crate) method: Option<String>,
    pub(crate) url: String,
    #[serde(default)]
    pub(crate) headers: IndexMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Builtin {
    Shell,
    ReadFile,
    WriteFile,
    EditFile,
    ListFiles,
    SearchFiles,
    Fetch,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxTable {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) network: bool,
    pub(crate) max_memory_mb: Option<NonZeroU64>,
    pub(crate) max_processes: Option<NonZeroU64>,
    pub(crate) max_file_mb: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Overflow {
    #[default]
    Truncate,
    Summarize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a template, or { tool = \"NAME\" }")]
pub(crate) enum PreviewKey {
    Template(String),
    Tool { tool: String },
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct McpTable {
    pub(crate) command: Option<Vec<String>>,
    pub(crate) url: Option<String>,
    pub(crate) headers: IndexMap<String, String>,
    pub(crate) env: Vec<String>,
    pub(crate) sandbox: Option<SandboxTable>,
    pub(crate) timeout: Option<Time>,
    pub(crate) rate: Option<Rate>,
    pub(crate) concurrency: Option<NonZeroUsize>,
    pub(crate) server_rate: Option<Rate>,
    pub(crate) server_concurrency: Option<NonZeroUsize>,
    pub(crate) max_result_chars: Option<NonZeroUsize>,
    pub(crate) error_when: Option<String>,
    pub(crate) on_overflow: Overflow,
    pub(crate) summarize_model: Option<String>,
    pub(crate) idempotent: ToolSelection,
    pub(crate) max_retries: Option<u32>,
    pub(crate) on_error: Option<OnError>,
    pub(crate) wait_for_recovery: Option<bool>,
    pub(crate) approval: ToolSelection,
}

/// Some of a server's tools.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of the server's tool names")]
pub(crate) enum ToolSelection {
    All(bool),
    Named(Vec<String>),
}

impl ToolSelection {
    /// A list may give the server's own name for a tool, or the full name that has the server's prefix.
    pub(crate) fn includes(&self, own_name: &str, full_name: &str) -> bool {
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
