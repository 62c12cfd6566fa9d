//! Which tools a rehearsal must not run.

use serde_json::json;

use super::ToolSetup;
use crate::job::spec::{Builtin, SandboxTable, ToolTable};
use crate::sim::sample;
use crate::text::list;
use crate::tool::Tool;

/// A use of a job in which `--model` has put an agent on a simulated model, which makes up its calls' arguments.
#[derive(Debug)]
pub(crate) struct Rehearsal {
    /// Whether the user has asked for the side effects all the same.
    pub(crate) runs_tools: bool,
    /// The names of the tools that have side effects.
    pub(crate) tools: Vec<String>,
}

impl Rehearsal {
    /// A sentence that names the tools which do not run, if there are any.
    pub(crate) fn notice(&self) -> Option<String> {
        let tools = list(self.tools.iter().map(|name| format!("`{name}`")));
        (!self.runs_tools && !self.tools.is_empty()).then(|| {
            format!(
                "calls to {tools} get a stand-in result, since a rehearsal has no side effects; --run-tools runs them"
            )
        })
    }
}

impl ToolSetup<'_> {
    /// `tool`, or its stand-in if this is a rehearsal and it could change something that outlasts its task.
    pub(super) fn rehearsed(&mut self, tool: Tool, is_harmless: bool) -> Tool {
        let Some(rehearsal) = self.rehearsal.as_mut().filter(|_| !tool.policy.idempotent && !is_harmless) else {
            return tool;
        };
        rehearsal.tools.push(tool.spec.name.clone());
        if rehearsal.runs_tools {
            return tool;
        }
        // A workflow's later steps may need the data's fields. A made-up verdict would pass for a score, though.
        let is_judge = self.job.file.scores.values().any(|score| score.tool.as_ref() == Some(&tool.spec.name));
        let data = match &tool.policy.output_schema {
            Some(schema) if !is_judge => sample::of(schema, &mut fastrand::Rng::with_seed(0)),
            _ => json!({"stand_in": "This is a rehearsal, so the tool did not run. Continue as if it had succeeded."}),
        };
        tool.stand_in(data)
    }
}

impl ToolTable {
    /// Whether it can change nothing but its task's scratch folder, or only computes a score of `regie.run`.
    pub(super) fn is_harmless(&self) -> bool {
        if let Some(hosted) = &self.hosted {
            return !hosted.is_offered;
        }
        let is_confined = self.sandbox.as_ref().map(SandboxTable::is_confined);
        match self.builtin {
            Some(Builtin::Fetch) => false,
            Some(_) => self.root.is_none() && is_confined != Some(false),
            None => is_confined == Some(true),
        }
    }
}

impl SandboxTable {
    pub(super) fn is_confined(&self) -> bool {
        self.write.is_empty() && !self.network
    }
}
