//! The keys of `[agents]`, `[workflows]` and `[scores]`.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Time;
use crate::agent::{Context, Escalation};
use crate::model::ToolChoice;
use crate::usage::Usd;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::job) struct AgentTable {
    pub(in crate::job) model: ModelNames,
    pub(in crate::job) description: Option<String>,
    pub(in crate::job) system: Option<String>,
    pub(in crate::job) system_file: Option<PathBuf>,
    /// What `system_file` holds, with its byte order mark and line endings.
    #[serde(skip)]
    pub(in crate::job) system_as_saved: Option<String>,
    pub(in crate::job) prompt: Option<String>,
    pub(in crate::job) prompt_file: Option<PathBuf>,
    #[serde(default)]
    pub(in crate::job) attach: Templates,
    #[serde(default)]
    pub(in crate::job) tools: Vec<String>,
    pub(in crate::job) max_turns: Option<u32>,
    pub(in crate::job) max_output_tokens: Option<u64>,
    pub(in crate::job) max_total_tokens: Option<u64>,
    pub(in crate::job) budget_usd: Option<Usd>,
    pub(in crate::job) timeout: Option<Time>,
    pub(in crate::job) stuck_after: Option<u32>,
    #[serde(default)]
    pub(in crate::job) fallback: Vec<String>,
    pub(in crate::job) output_schema: Option<Map<String, Value>>,
    pub(in crate::job) output_schema_file: Option<PathBuf>,
    pub(in crate::job) tool_choice: Option<ToolChoice>,
    pub(in crate::job) temperature: Option<f64>,
    pub(in crate::job) reasoning_effort: Option<String>,
    pub(in crate::job) tier: Option<crate::model::Tier>,
    pub(in crate::job) extra_body: Option<Map<String, Value>>,
    pub(in crate::job) context: Option<Context>,
    pub(in crate::job) escalate_to: Option<String>,
    pub(in crate::job) escalate_on: Option<Vec<Escalation>>,
    #[serde(default)]
    pub(in crate::job) subagents: Vec<String>,
    pub(in crate::job) max_depth: Option<u32>,
    pub(in crate::job) max_subagents: Option<u32>,
    #[serde(default)]
    pub(in crate::job) handoffs: Vec<String>,
    pub(in crate::job) ask_user: Option<bool>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct WorkflowTable {
    pub(in crate::job) steps: IndexMap<String, StepTable>,
    pub(in crate::job) repeat: Option<RepeatTable>,
    pub(in crate::job) output: Option<String>,
    /// Left out of the fingerprint, since a limit may change between runs.
    #[serde(skip_serializing)]
    pub(in crate::job) budget_usd: Option<Usd>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct StepTable {
    pub(in crate::job) agent: Option<String>,
    pub(in crate::job) prompt: Option<String>,
    pub(in crate::job) tool: Option<String>,
    pub(in crate::job) arguments: Option<Map<String, Value>>,
    pub(in crate::job) needs: Vec<String>,
    pub(in crate::job) when: Option<String>,
    pub(in crate::job) for_each: Option<String>,
    /// In the fingerprint only when set, so that a store from before this key sees no change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(in crate::job) optional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::job) attach: Option<Templates>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(in crate::job) struct RepeatTable {
    pub(in crate::job) steps: Vec<String>,
    pub(in crate::job) until: String,
    pub(in crate::job) max: u32,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::job) struct ScoreTable {
    pub(in crate::job) value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::job) when: Option<String>,
    pub(in crate::job) on_failure: f64,
    pub(in crate::job) agent: Option<String>,
    pub(in crate::job) prompt: Option<String>,
    pub(in crate::job) tool: Option<String>,
    pub(in crate::job) arguments: Option<Map<String, Value>>,
}

/// One model, or the members of a pool.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a model, such as \"anthropic/claude-sonnet-4-6\", or a list of them")]
pub(in crate::job) enum ModelNames {
    One(String),
    Pool(Vec<String>),
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a template, such as \"{{ path }}\", or a list of them")]
pub(in crate::job) enum Templates {
    One(String),
    Many(Vec<String>),
}

impl Default for Templates {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Templates {
    pub(in crate::job) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(template) => std::slice::from_ref(template),
            Self::Many(templates) => templates,
        }
    }
}

impl ModelNames {
    pub(in crate::job) fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Pool(names) => names,
        }
    }
}
