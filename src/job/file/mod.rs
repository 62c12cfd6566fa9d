//! The job file's keys. A key that is left out keeps the library's default.

mod agents;
mod providers;
mod tools;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

pub(super) use self::agents::*;
pub(super) use self::providers::*;
pub(super) use self::tools::*;
use crate::limit::Rate;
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
pub(super) struct Time(pub(super) Duration);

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
    pub(super) scores: IndexMap<String, ScoreTable>,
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
    pub(super) live_memory_mib: Option<NonZeroU64>,
    pub(super) budget_usd: Option<Usd>,
    /// What the file itself gave as `budget_usd`, once that has been overridden.
    #[serde(skip)]
    pub(super) replaced_budget: Option<Option<Usd>>,
    pub(super) outage_timeout: Option<Time>,
    pub(super) deadline: Option<Time>,
    pub(super) grace: Option<Time>,
    pub(super) max_failure_rate: Option<f64>,
    pub(super) mcp_config: Option<PathBuf>,
    pub(super) python: Option<String>,
    pub(super) id_field: Option<String>,
    pub(super) attach_root: Option<PathBuf>,
}

impl JobTable {
    pub(super) fn override_budget(&mut self, cap: Usd) {
        self.replaced_budget.get_or_insert(self.budget_usd);
        self.budget_usd = Some(cap);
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
