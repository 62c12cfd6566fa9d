//! A workflow's definition: its steps, their order and its result.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::plan::Plan;
use super::run::CompiledWorkflow;
use crate::media::AttachRoot;
use crate::runtime::RuntimeBuilder;
use crate::tool::Tool;
use crate::usage::{Spend, Usd};

/// Steps that run as soon as those they need have ended. A task is given to one by its name, as to an agent.
#[derive(Clone, Debug)]
#[must_use]
pub struct Workflow {
    pub(super) name: Arc<str>,
    pub(super) steps: Vec<Step>,
    pub(super) repeat: Option<Repeat>,
    pub(super) output: Option<String>,
    pub(super) cap: Spend,
    pub(super) attach_root: Option<AttachRoot>,
}

#[derive(Clone, Debug)]
pub(super) struct Repeat {
    pub(super) steps: Vec<String>,
    pub(super) until: String,
    pub(super) max: u32,
}

/// One node of a [`Workflow`]. If it fails, its task does, unless it is [optional](Step::optional).
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(super) name: String,
    pub(super) work: Work,
    /// The prompt, or the arguments, with a template in every string.
    pub(super) input: Value,
    pub(super) attach: Vec<String>,
    pub(super) needs: Vec<String>,
    pub(super) when: Option<String>,
    pub(super) for_each: Option<String>,
    pub(super) is_optional: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Work {
    Agent(String),
    Tool(Box<Tool>),
}

impl Step {
    /// A step that gives `agent` the `prompt` template, filled in. Its output is the answer.
    pub fn agent(name: impl Into<String>, agent: impl Into<String>, prompt: impl Into<String>) -> Self {
        Self::new(name.into(), Work::Agent(agent.into()), prompt.into().into())
    }

    /// A step that makes one call. Each string in `arguments` is a template, and one that is a
    /// single `{{ expression }}` keeps the type of its value. Its output is the data.
    pub fn tool(name: impl Into<String>, tool: Tool, arguments: Value) -> Self {
        Self::new(name.into(), Work::Tool(Box::new(tool)), arguments)
    }

    fn new(name: String, work: Work, input: Value) -> Self {
        Self {
            name,
            work,
            input,
            attach: Vec::new(),
            needs: Vec::new(),
            when: None,
            for_each: None,
            is_optional: false,
        }
    }

    /// Gives an agent's step the attachments that this template names. It may give the name of one of the task's, a
    /// path beneath the workflow's [`attach_root`](Workflow::attach_root), a `data:` URL, a list of those, or nothing.
    pub fn attach(mut self, template: impl Into<String>) -> Self {
        self.attach.push(template.into());
        self
    }

    /// Runs after these steps, and sees their outputs and those of the steps that they need.
    pub fn needs<S: Into<String>>(mut self, steps: impl IntoIterator<Item = S>) -> Self {
        self.needs.extend(steps.into_iter().map(Into::into));
        self
    }

    /// Runs only if this expression is true. Otherwise its output is null.
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.when = Some(condition.into());
        self
    }

    /// Runs once for each `item` of the list that this expression gives: up to 1,000, sixteen at a
    /// time. Its output is the list of their outputs.
    pub fn for_each(mut self, list: impl Into<String>) -> Self {
        self.for_each = Some(list.into());
        self
    }

    /// Gives null if the step fails, and lets the task continue. With [`for_each`](Self::for_each), only
    /// the item that failed is null. A stop, a cancellation and a wait for a person are not failures.
    pub fn optional(mut self, is_optional: bool) -> Self {
        self.is_optional = is_optional;
        self
    }
}

impl Workflow {
    /// A workflow with no steps.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into().into(),
            steps: Vec::new(),
            repeat: None,
            output: None,
            cap: Spend::UNLIMITED,
            attach_root: None,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Adds a step.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Runs these steps again until the condition holds, in at most `max` rounds. Each sees the
    /// others' outputs of the round before, which in the first are null.
    pub fn repeat<S: Into<String>>(
        mut self,
        steps: impl IntoIterator<Item = S>,
        until: impl Into<String>,
        max: u32,
    ) -> Self {
        self.repeat = Some(Repeat { steps: steps.into_iter().map(Into::into).collect(), until: until.into(), max });
        self
    }

    /// Sets the template of the result. By default it is the output of the last step that ran.
    pub fn output(mut self, template: impl Into<String>) -> Self {
        self.output = Some(template.into());
        self
    }

    /// Caps the cost of one task, over all its steps.
    pub fn budget(mut self, cap: Usd) -> Self {
        self.cap.usd = cap;
        self
    }

    /// Lets steps attach and `read` the files beneath this folder.
    pub fn attach_root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.attach_root = Some(AttachRoot::at(folder));
        self
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        let positions: HashMap<&String, usize> = self.steps.iter().map(|step| &step.name).zip(0..).collect();
        let position_of = |name: &String| positions.get(name).copied();
        let mut chart = "flowchart TD\n".to_owned();
        for (position, step) in self.steps.iter().enumerate() {
            chart.push_str(&format!("    s{position}[\"{}\"]\n", mermaid_label(step)));
            for needed in step.needs.iter().filter_map(position_of) {
                chart.push_str(&format!("    s{needed} --> s{position}\n"));
            }
        }
        if let Some(Repeat { steps, until, max }) = &self.repeat
            && let Some(first) = steps.first().and_then(position_of)
            && let Some(last) = steps.last().and_then(position_of)
        {
            let until = escape_mermaid(until);
            chart.push_str(&format!("    s{last} -. \"until {until}, at most {max} rounds\" .-> s{first}\n"));
        }
        chart
    }
}

fn mermaid_label(step: &Step) -> String {
    let name = escape_mermaid(&step.name);
    let mut label = match &step.work {
        Work::Agent(agent) => format!("{name}: agent {}", escape_mermaid(agent)),
        Work::Tool(tool) => format!("{name}: tool {}", tool.spec.name),
    };
    if let Some(list) = &step.for_each {
        label.push_str(&format!("<br>for each of {}", escape_mermaid(list)));
    }
    if let Some(condition) = &step.when {
        label.push_str(&format!("<br>when {}", escape_mermaid(condition)));
    }
    if step.is_optional {
        label.push_str("<br>optional");
    }
    label
}

fn escape_mermaid(text: &str) -> String {
    text.replace('"', "#quot;").replace('<', "#lt;").replace('\n', " ")
}

impl RuntimeBuilder {
    /// Adds a workflow. The agents of its steps must be added too.
    pub fn workflow(mut self, workflow: Workflow) -> Self {
        self.lineup.flows.push(Arc::new(CompiledWorkflow { plan: Plan::compile(&workflow).map(Arc::new), workflow }));
        self
    }
}
