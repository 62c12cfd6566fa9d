//! Which agents and workflows have a part in a job, and which part.

use indexmap::IndexSet;

use super::{AgentTable, JobSpec};
use crate::job::error::{JobError, Result, unknown};

impl JobSpec {
    /// The table of the agent `name`, which the file names at `keys`.
    pub(crate) fn agent_table(&self, name: &str, keys: &[&str]) -> Result<&AgentTable> {
        self.file.agents.get(name).ok_or_else(|| self.error(keys, unknown("agent", name, self.file.agents.keys())))
    }

    /// The names of all agents and workflows.
    fn all_names(&self) -> IndexSet<&str> {
        self.file.agents.keys().chain(self.file.workflows.keys()).map(String::as_str).collect()
    }

    /// The agent or workflow that gets each task: the one that is named, or else the only one.
    pub(super) fn find_entry(&self) -> Result<Option<&str>> {
        let all = self.all_names();
        match self.file.job.agent.as_deref() {
            Some(name) if all.contains(name) => Ok(Some(name)),
            Some(name) => Err(self.error(&["job", "agent"], unknown("agent", name, &all))),
            None if all.is_empty() => {
                Err(JobError::file(&self.source.path, "it has no agent; add an [agents.NAME] table with a `model`"))
            }
            None => {
                let others: Vec<_> = all.into_iter().filter(|&name| !self.judges.contains(name)).collect();
                Ok(if let [only] = others[..] { Some(only) } else { None })
            }
        }
    }

    /// The agents that scores use, and that have no part in the tasks themselves.
    pub(super) fn find_judges(&self) -> Result<IndexSet<String>> {
        let mut named = Vec::new();
        for (name, score) in &self.file.scores {
            if let Some(agent) = &score.agent {
                self.agent_table(agent, &["scores", name, "agent"])?;
                named.push(agent.as_str());
            }
        }
        let judging = self.reached_from(named)?;
        let mut starts: Vec<&str> = match self.file.job.agent.as_deref() {
            Some(entry) => vec![entry],
            None => self.all_names().into_iter().filter(|name| !judging.contains(name)).collect(),
        };
        if starts.is_empty() {
            // An agent that judges its own answers.
            starts.extend(self.all_names());
        }
        let working = self.reached_from(starts)?;
        Ok(judging.difference(&working).map(|&name| name.to_owned()).collect())
    }

    /// The entry and every agent that it can reach. With no entry, all agents and workflows.
    pub(super) fn find_workers(&self) -> Result<IndexSet<&str>> {
        let mut names = IndexSet::<_>::from_iter(self.entry.as_deref());
        if self.overrides.prepares_everything || self.entry.is_none() {
            names.extend(self.all_names().into_iter().filter(|&name| !self.judges.contains(name)));
        }
        self.reached_from(names)
    }

    /// These agents and workflows, and every agent that they can come to use.
    pub(crate) fn reached_from<'a>(&'a self, starts: impl IntoIterator<Item = &'a str>) -> Result<IndexSet<&'a str>> {
        let mut names = IndexSet::from_iter(starts);
        // The set grows while it is walked.
        let mut next = 0;
        while let Some(&name) = names.get_index(next) {
            names.extend(self.agents_used_by(name)?);
            next += 1;
        }
        Ok(names)
    }

    /// The agents that a workflow names in its steps, or an agent as its sub-agents and handoffs.
    fn agents_used_by(&self, name: &str) -> Result<Vec<&str>> {
        let mut used = Vec::new();
        if let Some(workflow) = self.file.workflows.get(name) {
            for (step_name, step) in &workflow.steps {
                if let Some(agent) = &step.agent {
                    self.agent_table(agent, &["workflows", name, "steps", step_name, "agent"])?;
                    used.push(agent.as_str());
                }
            }
        }
        if let Some(table) = self.file.agents.get(name) {
            for (key, agents) in [("subagents", &table.subagents), ("handoffs", &table.handoffs)] {
                for agent in agents {
                    self.agent_table(agent, &["agents", name, key])?;
                    used.push(agent.as_str());
                }
            }
        }
        Ok(used)
    }
}
