//! The job file's keys. A key that is left out keeps the library's default.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::agent::{Context, Escalation};
use crate::limit::Rate;
use crate::model::{Api, Price, ToolChoice};
use crate::usage::Usd;

/// Applies each key that is set to a builder, through the method of the same name.
macro_rules! apply {
    ($builder:ident, $table:expr; $($key:ident),* $(,)?) => {
        $(if let Some(value) = $table.$key.clone() {
            $builder = $builder.$key(value.into());
        })*
    };
}
pub(super) use apply;

/// A length of time above zero, written as in `"90s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Time(Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Longer than any job, and short enough to add to any instant.
        const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
        let expected = || serde::de::Error::custom("expected a time above zero, such as \"30s\", \"5m\" or \"2h\"");
        let text = String::deserialize(deserializer).map_err(|_| expected())?;
        match humantime::parse_duration(&text) {
            Ok(time) if !time.is_zero() => Ok(Self(time.min(LONGEST))),
            _ => Err(expected()),
        }
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time.0
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JobFile {
    pub(super) job: JobTable,
    pub(super) agents: IndexMap<String, AgentTable>,
    pub(super) workflows: IndexMap<String, WorkflowTable>,
    pub(super) providers: IndexMap<String, ProviderTable>,
    pub(super) models: IndexMap<String, ModelTable>,
    pub(super) tools: IndexMap<String, ToolTable>,
    pub(super) mcp: IndexMap<String, McpTable>,
    pub(super) sim: crate::sim::Settings,
    pub(super) users: IndexMap<String, UserTable>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JobTable {
    pub(super) name: Option<String>,
    pub(super) agent: Option<String>,
    pub(super) concurrency: Option<NonZeroUsize>,
    pub(super) budget_usd: Option<Usd>,
    pub(super) outage_timeout: Option<Time>,
    pub(super) grace: Option<Time>,
    pub(super) max_failure_rate: Option<f64>,
    pub(super) mcp_config: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentTable {
    pub(super) model: String,
    pub(super) description: Option<String>,
    pub(super) system: Option<String>,
    pub(super) system_file: Option<PathBuf>,
    pub(super) prompt: Option<String>,
    #[serde(default)]
    pub(super) tools: Vec<String>,
    pub(super) max_turns: Option<u32>,
    pub(super) max_output_tokens: Option<u64>,
    pub(super) max_total_tokens: Option<u64>,
    pub(super) budget_usd: Option<Usd>,
    pub(super) timeout: Option<Time>,
    pub(super) stuck_after: Option<u32>,
    #[serde(default)]
    pub(super) fallback: Vec<String>,
    pub(super) output_schema: Option<Map<String, Value>>,
    pub(super) tool_choice: Option<ToolChoice>,
    pub(super) temperature: Option<f64>,
    pub(super) reasoning_effort: Option<String>,
    pub(super) extra_body: Option<Map<String, Value>>,
    pub(super) context: Option<Context>,
    pub(super) escalate_to: Option<String>,
    pub(super) escalate_on: Option<Vec<Escalation>>,
    #[serde(default)]
    pub(super) subagents: Vec<String>,
    pub(super) max_depth: Option<u32>,
    #[serde(default)]
    pub(super) handoffs: Vec<String>,
    pub(super) ask_user: Option<bool>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WorkflowTable {
    pub(super) steps: IndexMap<String, StepTable>,
    pub(super) repeat: Option<RepeatTable>,
    pub(super) output: Option<String>,
    /// Left out of the fingerprint, since a limit may change between runs.
    #[serde(skip_serializing)]
    pub(super) budget_usd: Option<Usd>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StepTable {
    pub(super) agent: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) tool: Option<String>,
    pub(super) arguments: Option<Map<String, Value>>,
    pub(super) needs: Vec<String>,
    pub(super) when: Option<String>,
    pub(super) for_each: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RepeatTable {
    pub(super) steps: Vec<String>,
    pub(super) until: String,
    pub(super) max: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProviderTable {
    pub(super) api: Option<Api>,
    pub(super) base_url: Option<String>,
    pub(super) api_key_env: Option<String>,
    pub(super) headers: IndexMap<String, String>,
    pub(super) requests_per_minute: Option<NonZeroU64>,
    pub(super) tokens_per_minute: Option<NonZeroU64>,
    pub(super) max_in_flight: Option<NonZeroUsize>,
    pub(super) stream: Option<bool>,
    pub(super) timeout: Option<Time>,
    pub(super) idle_timeout: Option<Time>,
    pub(super) max_retries: Option<u32>,
    pub(super) prompt_cache: Option<bool>,
    pub(super) native_output: Option<bool>,
    pub(super) use_max_completion_tokens: Option<bool>,
    pub(super) h2c: Option<bool>,
    pub(super) max_streams: Option<NonZeroUsize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ModelTable {
    pub(super) price: Option<Price>,
    pub(super) context_window: Option<NonZeroU64>,
    pub(super) requests_per_minute: Option<NonZeroU64>,
    pub(super) tokens_per_minute: Option<NonZeroU64>,
    pub(super) max_in_flight: Option<NonZeroUsize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolTable {
    pub(super) description: Option<String>,
    pub(super) input_schema: Option<Map<String, Value>>,
    pub(super) command: Option<Vec<String>>,
    pub(super) http: Option<HttpTable>,
    pub(super) builtin: Option<Builtin>,
    pub(super) env: Option<Vec<String>>,
    pub(super) sandbox: Option<SandboxTable>,
    pub(super) root: Option<PathBuf>,
    pub(super) allow: Option<Vec<String>>,
    pub(super) timeout: Option<Time>,
    pub(super) rate: Option<Rate>,
    pub(super) concurrency: Option<NonZeroUsize>,
    pub(super) select: Vec<String>,
    pub(super) output_schema: Option<Map<String, Value>>,
    pub(super) error_when: Option<String>,
    pub(super) max_result_chars: Option<NonZeroUsize>,
    pub(super) on_overflow: Overflow,
    pub(super) summarize_model: Option<String>,
    pub(super) idempotent: Option<bool>,
    pub(super) max_retries: Option<u32>,
    pub(super) approval: Option<bool>,
    pub(super) preview: Option<PreviewKey>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpTable {
    pub(super) method: Option<String>,
    pub(super) url: String,
    #[serde(default)]
    pub(super) headers: IndexMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Builtin {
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
pub(super) struct SandboxTable {
    pub(super) read: Vec<PathBuf>,
    pub(super) write: Vec<PathBuf>,
    pub(super) network: bool,
    pub(super) max_memory_mb: Option<NonZeroU64>,
    pub(super) max_processes: Option<NonZeroU64>,
    pub(super) max_file_mb: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Overflow {
    #[default]
    Truncate,
    Summarize,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a template, or { tool = \"NAME\" }")]
pub(super) enum PreviewKey {
    Template(String),
    Tool { tool: String },
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct McpTable {
    pub(super) command: Option<Vec<String>>,
    pub(super) url: Option<String>,
    pub(super) headers: IndexMap<String, String>,
    pub(super) env: Vec<String>,
    pub(super) sandbox: Option<SandboxTable>,
    pub(super) timeout: Option<Time>,
    pub(super) rate: Option<Rate>,
    pub(super) concurrency: Option<NonZeroUsize>,
    pub(super) max_result_chars: Option<NonZeroUsize>,
    pub(super) error_when: Option<String>,
    pub(super) on_overflow: Overflow,
    pub(super) summarize_model: Option<String>,
    pub(super) idempotent: ToolSelection,
    pub(super) max_retries: Option<u32>,
    pub(super) approval: ToolSelection,
}

/// Some of a server's tools.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of the server's tool names")]
pub(super) enum ToolSelection {
    All(bool),
    Named(Vec<String>),
}

impl ToolSelection {
    /// A list may give the server's own name for a tool, or the full name that has the server's prefix.
    pub(super) fn includes(&self, own_name: &str, full_name: &str) -> bool {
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

/// Someone who may call the server.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UserTable {
    pub(crate) token_env: String,
    pub(crate) daily_budget_usd: Option<Usd>,
    pub(crate) monthly_budget_usd: Option<Usd>,
    pub(crate) rate: Option<Rate>,
    #[serde(default)]
    pub(crate) approve: bool,
    #[serde(default)]
    pub(crate) admin: bool,
}
