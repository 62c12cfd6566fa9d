//! The keys of `[agents]`, `[workflows]` and `[scores]`.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Time;
use crate::agent::{Context, Escalation};
use crate::model::ToolChoice;
use crate::usage::Usd;

/// What is serialised is part of the job's identity.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentTable {
    pub(crate) model: ModelNames,
    pub(crate) description: Option<String>,
    pub(crate) system: Option<String>,
    pub(crate) prompt: Option<String>,
    #[serde(default)]
    pub(crate) attach: Templates,
    #[serde(default)]
    pub(crate) tools: Vec<String>,
    pub(crate) output_schema: Option<Map<String, Value>>,
    pub(crate) tool_choice: Option<ToolChoice>,
    pub(crate) temperature: Option<f64>,
    pub(crate) reasoning_effort: Option<String>,
    pub(crate) extra_body: Option<Map<String, Value>>,

    // These count through other parts of the identity.
    #[serde(skip_serializing)]
    pub(crate) system_file: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub(crate) prompt_file: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub(crate) output_schema_file: Option<PathBuf>,
    #[serde(default, skip_serializing)]
    pub(crate) fallback: Vec<String>,
    #[serde(skip_serializing)]
    pub(crate) escalate_to: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) escalate_on: Option<Vec<Escalation>>,
    #[serde(default, skip_serializing)]
    pub(crate) subagents: Vec<String>,
    #[serde(default, skip_serializing)]
    pub(crate) handoffs: Vec<String>,
    #[serde(skip_serializing)]
    pub(crate) ask_user: Option<bool>,

    // Limits, which may change between runs.
    #[serde(skip_serializing)]
    pub(crate) max_turns: Option<u32>,
    #[serde(skip_serializing)]
    pub(crate) max_output_tokens: Option<u64>,
    #[serde(skip_serializing)]
    pub(crate) max_total_tokens: Option<u64>,
    #[serde(skip_serializing)]
    pub(crate) budget_usd: Option<Usd>,
    #[serde(skip_serializing)]
    pub(crate) timeout: Option<Time>,
    #[serde(skip_serializing)]
    pub(crate) stuck_after: Option<u32>,
    #[serde(skip_serializing)]
    pub(crate) tier: Option<crate::model::Tier>,
    #[serde(skip_serializing)]
    pub(crate) context: Option<Context>,
    #[serde(skip_serializing)]
    pub(crate) max_depth: Option<u32>,
    #[serde(skip_serializing)]
    pub(crate) max_subagents: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WorkflowTable {
    pub(crate) steps: IndexMap<String, StepTable>,
    pub(crate) repeat: Option<RepeatTable>,
    pub(crate) output: Option<String>,
    /// No part of the identity, since a limit may change between runs.
    #[serde(skip_serializing)]
    pub(crate) budget_usd: Option<Usd>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StepTable {
    pub(crate) agent: Option<String>,
    pub(crate) prompt: Option<String>,
    pub(crate) tool: Option<String>,
    pub(crate) arguments: Option<Map<String, Value>>,
    pub(crate) needs: Vec<String>,
    pub(crate) when: Option<String>,
    pub(crate) for_each: Option<String>,
    /// A key that is not set is left out, so that adding one changes the identity of no stored job.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) optional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) attach: Option<Templates>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RepeatTable {
    pub(crate) steps: Vec<String>,
    pub(crate) until: String,
    pub(crate) max: u32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ScoreTable {
    pub(crate) value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) when: Option<String>,
    pub(crate) on_failure: f64,
    pub(crate) agent: Option<String>,
    pub(crate) prompt: Option<String>,
    pub(crate) tool: Option<String>,
    pub(crate) arguments: Option<Map<String, Value>>,
}

/// One model, or the members of a pool.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a model, such as \"anthropic/claude-sonnet-4-6\", or a list of them")]
pub(crate) enum ModelNames {
    One(String),
    Pool(Vec<String>),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a template, such as \"{{ path }}\", or a list of them")]
pub(crate) enum Templates {
    One(String),
    Many(Vec<String>),
}

impl Default for Templates {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Templates {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(template) => std::slice::from_ref(template),
            Self::Many(templates) => templates,
        }
    }
}

impl ModelNames {
    pub(crate) fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Pool(names) => names,
        }
    }
}
