//! The job file's keys. A key that is left out keeps the library's default.

mod agents;
mod providers;
mod tools;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};

pub(crate) use self::agents::*;
pub(crate) use self::providers::*;
pub(crate) use self::tools::*;
use crate::limit::Rate;
use crate::usage::Usd;

/// Applies each key that is set to a builder, through the method of the same name.
macro_rules! apply {
    ($builder:ident, $table:expr; $(&$key:ident),+) => {
        $(if let Some(value) = &$table.$key {
            $builder = $builder.$key(value);
        })+
    };
    ($builder:ident, $table:expr; $($key:ident),* $(,)?) => {
        $(if let Some(value) = $table.$key.clone() {
            $builder = $builder.$key(value.into());
        })*
    };
}
pub(crate) use apply;

/// A length of time above zero, written as in `"90s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time(pub(crate) Duration);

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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JobFile {
    pub(crate) job: JobTable,
    pub(crate) agents: IndexMap<String, AgentTable>,
    pub(crate) workflows: IndexMap<String, WorkflowTable>,
    /// Each is laid over the file's own tables before it is read as keys.
    pub(crate) variants: IndexMap<String, toml::Table>,
    pub(crate) scores: IndexMap<String, ScoreTable>,
    pub(crate) providers: IndexMap<String, ProviderTable>,
    pub(crate) models: IndexMap<String, ModelTable>,
    pub(crate) tools: IndexMap<String, ToolTable>,
    pub(crate) mcp: IndexMap<String, McpTable>,
    pub(crate) sim: crate::sim::Settings,
    pub(crate) users: IndexMap<String, UserTable>,
}

/// What is serialised is part of the job's identity.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JobTable {
    #[serde(skip_serializing)]
    pub(crate) name: Option<String>,
    pub(crate) agent: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) concurrency: Option<NonZeroUsize>,
    #[serde(skip_serializing)]
    pub(crate) live_memory_mib: Option<NonZeroU64>,
    #[serde(skip_serializing)]
    pub(crate) budget_usd: Option<Usd>,
    #[serde(skip_serializing)]
    pub(crate) outage_timeout: Option<Time>,
    #[serde(skip_serializing)]
    pub(crate) deadline: Option<Time>,
    #[serde(skip_serializing)]
    pub(crate) grace: Option<Time>,
    #[serde(skip_serializing)]
    pub(crate) max_failure_rate: Option<f64>,
    #[serde(skip_serializing)]
    pub(crate) mcp_config: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub(crate) python: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) id_field: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) attach_root: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub(crate) cache: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub(crate) dedupe: bool,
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
