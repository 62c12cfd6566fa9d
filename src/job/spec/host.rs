//! What `regie.run` lays over a job. `python/regie/_host.py` describes it.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use super::file::{HostedTool, ScoreTable};
use super::{Job, JobSpec};
use crate::job::Result;
use crate::tool::Tool;
use crate::tool::python::{Connection, Signature};

#[derive(Deserialize)]
pub(crate) struct Overlay {
    tools: IndexMap<String, Function>,
    scores: HostScores,
    python: Option<String>,
    folder: Option<PathBuf>,
    pub(crate) rows_folder: Option<PathBuf>,
    pub(crate) copy: Option<PathBuf>,
    pub(crate) row_list: Option<PathBuf>,
    #[serde(default)]
    pub(crate) follow_rows: bool,
}

#[derive(Deserialize)]
pub(crate) struct HostScores(IndexMap<String, ScoreTable>);

#[derive(Deserialize)]
struct Function {
    #[serde(flatten)]
    signature: Signature,
    offered: bool,
    version: Option<String>,
}

impl Job {
    pub(crate) fn hosted_by(mut self, host: &Arc<Connection>, overlay: &mut Overlay) -> Self {
        for (name, Function { signature, offered, version }) in overlay.tools.drain(..) {
            let tool = Tool::hosted(&name, signature, host);
            let table = self.file.tools.entry(name).or_default();
            table.replace_kind(HostedTool { tool, is_offered: offered, version });
        }
        self.file.scores.extend(overlay.scores.0.drain(..));
        self.file.job.python = self.file.job.python.or(overlay.python.take());
        self.folder = overlay.folder.take().unwrap_or(self.folder);
        self
    }

    /// The agents and workflows that have a part in the tasks, once the host's `scores` are added. Judges have none.
    pub(crate) fn working_agents(mut self, HostScores(scores): HostScores) -> Result<Vec<String>> {
        self.file.scores.extend(scores);
        Ok(self.with_roles(None)?.workers.into_iter().collect())
    }
}

impl JobSpec {
    /// Gives `agent` the host's functions that the job file has no use for.
    pub(super) fn offer_hosted_tools(&mut self, agent: &str) {
        let file = &self.file;
        let is_used = |name: &str| {
            let mut patterns = file.agents.values().flat_map(|agent| &agent.tools);
            let mut steps = file.workflows.values().flat_map(|workflow| workflow.steps.values());
            patterns.any(|pattern| super::matches(pattern, name))
                || steps.any(|step| step.tool.as_deref() == Some(name))
                || file.scores.values().any(|score| score.tool.as_deref() == Some(name))
        };
        let offered =
            file.tools.iter().filter(|(_, table)| table.hosted.as_ref().is_some_and(|hosted| hosted.is_offered));
        let unused: Vec<_> = offered.map(|(name, _)| name.clone()).filter(|name| !is_used(name)).collect();
        if let Some(table) = self.file.agents.get_mut(agent) {
            table.tools.extend(unused);
        }
    }
}
