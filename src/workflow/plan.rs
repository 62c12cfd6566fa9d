//! A workflow, checked and compiled: no cycle, no unknown name, and no step that reads the output
//! of one it does not wait for.

use std::collections::BTreeSet;

use serde_json::Value;

use super::definition::{Repeat, Step, Work, Workflow};
use super::json_template::JsonTemplate;
use crate::template::{Formula, Template, TemplateError};
use crate::text::list;
use crate::transcript::ToolSpec;

pub(super) struct Plan {
    /// One for each step, in the workflow's order. Steps are known by these positions.
    pub(super) nodes: Vec<Node>,
    pub(super) repeat: Option<Loop>,
    pub(super) output: Option<JsonTemplate>,
    /// The task's fields that any template or condition mentions.
    pub(super) fields: Vec<String>,
}

pub(super) struct Node {
    pub(super) input: JsonTemplate,
    pub(super) when: Option<Formula>,
    pub(super) for_each: Option<Formula>,
    /// The steps that must have ended first, directly or not.
    pub(super) after: BTreeSet<usize>,
}

pub(super) struct Loop {
    pub(super) members: BTreeSet<usize>,
    pub(super) until: Formula,
    pub(super) max: u32,
}

fn find_step(steps: &[Step], name: &str) -> Result<usize, String> {
    match steps.iter().position(|step| step.name == name) {
        Some(position) => Ok(position),
        None => Err(format!("unknown step `{name}`; the steps are: {}", list(steps.iter().map(|step| &step.name)))),
    }
}

fn find_steps(steps: &[Step], names: &[String]) -> Result<BTreeSet<usize>, String> {
    names.iter().map(|name| find_step(steps, name)).collect()
}

impl Node {
    fn compile(steps: &[Step], position: usize) -> Result<Self, String> {
        let step = &steps[position];
        let name = &step.name;
        let is_duplicate = steps[..position].iter().any(|earlier| earlier.name == *name);
        if is_duplicate || !ToolSpec::is_valid_name(name) {
            return Err(format!("`{name}` cannot name a step: use letters, digits, `_` and `-`, and each name once"));
        }
        let invalid = |error: TemplateError| format!("step `{name}`: {error}");
        let input = match (&step.work, &step.input) {
            // A prompt is always text, even if it is a single expression.
            (Work::Agent(_), Value::String(prompt)) => Template::new(prompt).map(JsonTemplate::Text),
            (_, arguments) => JsonTemplate::compile(arguments),
        };
        Ok(Self {
            input: input.map_err(invalid)?,
            when: step.when.as_deref().map(Formula::new).transpose().map_err(invalid)?,
            for_each: step.for_each.as_deref().map(Formula::new).transpose().map_err(invalid)?,
            after: find_steps(steps, &step.needs)?,
        })
    }

    /// The dotted paths that its templates and conditions read.
    fn paths(&self) -> Vec<String> {
        let mut paths = self.input.paths();
        if let Some(when) = &self.when {
            paths.extend(when.paths());
        }
        if let Some(for_each) = &self.for_each {
            paths.extend(for_each.paths());
        }
        paths
    }
}

impl Loop {
    fn compile(steps: &[Step], repeat: &Repeat) -> Result<Self, String> {
        let members = find_steps(steps, &repeat.steps)?;
        if members.is_empty() || repeat.max == 0 {
            return Err("`repeat` needs at least one step and one round".to_owned());
        }
        let until = Formula::new(&repeat.until).map_err(|error| format!("`until`: {error}"))?;
        Ok(Self { members, until, max: repeat.max })
    }
}

impl Plan {
    pub(super) fn compile(workflow: &Workflow) -> Result<Self, String> {
        let steps = &workflow.steps;
        let nodes = (0..steps.len()).map(|position| Node::compile(steps, position)).collect::<Result<_, _>>()?;
        let output = match &workflow.output {
            Some(source) => {
                Some(JsonTemplate::compile(&source.as_str().into()).map_err(|error| format!("`output`: {error}"))?)
            }
            None => None,
        };
        let repeat = match &workflow.repeat {
            Some(repeat) => Some(Loop::compile(steps, repeat)?),
            None => None,
        };
        if steps.is_empty() {
            return Err("a workflow needs a step".to_owned());
        }
        let mut plan = Self { nodes, repeat, output, fields: Vec::new() };
        plan.add_indirect_needs();
        plan.check_cycles(steps)?;
        plan.fields = plan.check_reads(steps)?;
        Ok(plan)
    }

    fn check_cycles(&self, steps: &[Step]) -> Result<(), String> {
        let mut in_cycle = Vec::new();
        for (position, node) in self.nodes.iter().enumerate() {
            if node.after.contains(&position) {
                in_cycle.push(&steps[position].name);
            }
        }
        if !in_cycle.is_empty() {
            return Err(format!("these steps wait for each other in a cycle: {}", list(in_cycle)));
        }
        Ok(())
    }

    /// Checks that every output that is read is there by then, and returns the task's fields that are read.
    fn check_reads(&self, steps: &[Step]) -> Result<Vec<String>, String> {
        // Each group of paths with the step that reads it. `output` has none: it sees every step.
        let mut reads: Vec<(Option<usize>, Vec<String>)> = Vec::new();
        for (position, node) in self.nodes.iter().enumerate() {
            reads.push((Some(position), node.paths()));
        }
        if let Some(repeat) = &self.repeat {
            reads.push((repeat.members.first().copied(), repeat.until.paths().collect()));
        }
        if let Some(output) = &self.output {
            reads.push((None, output.paths()));
        }

        let mut fields = BTreeSet::new();
        for (reader, paths) in reads {
            for path in paths {
                let mut parts = path.split('.');
                match (parts.next(), parts.next()) {
                    (Some("steps"), Some(name)) => self.check_step_read(steps, reader, name)?,
                    (Some("steps" | "item") | None, _) => {}
                    (Some(field), _) => {
                        fields.insert(field.to_owned());
                    }
                }
            }
        }
        Ok(fields.into_iter().collect())
    }

    fn check_step_read(&self, steps: &[Step], reader: Option<usize>, name: &str) -> Result<(), String> {
        let step = find_step(steps, name)?;
        if let Some(reader) = reader
            && !self.can_read(reader, step)
        {
            return Err(format!("step `{}` uses the output of `{name}`; add that to its `needs`", steps[reader].name));
        }
        Ok(())
    }

    /// Makes `after` hold indirect needs too. The repeated steps start and end as one.
    fn add_indirect_needs(&mut self) {
        let members = self.repeat.as_ref().map(|repeat| repeat.members.clone()).unwrap_or_default();
        // Each pass follows every chain of needs at least one step further, and none is longer than the workflow.
        for _ in 0..self.nodes.len() {
            let before_loop: BTreeSet<_> =
                members.iter().flat_map(|&member| &self.nodes[member].after - &members).collect();
            for position in 0..self.nodes.len() {
                let mut after = self.nodes[position].after.clone();
                after.extend(self.nodes[position].after.iter().flat_map(|&needed| &self.nodes[needed].after));
                if members.contains(&position) {
                    after.extend(&before_loop);
                } else if !after.is_disjoint(&members) {
                    after.extend(&members);
                }
                self.nodes[position].after = after;
            }
        }
    }

    fn is_repeated(&self, step: usize) -> bool {
        self.repeat.as_ref().is_some_and(|repeat| repeat.members.contains(&step))
    }

    fn can_read(&self, reader: usize, step: usize) -> bool {
        self.nodes[reader].after.contains(&step) || (self.is_repeated(reader) && self.is_repeated(step))
    }

    /// Checks `input` by filling in the steps that always run and read only the task's fields.
    pub(super) fn check_input(&self, input: &Value) -> Result<(), String> {
        for node in &self.nodes {
            let reads_only_fields =
                node.paths().iter().all(|path| !path.starts_with("steps") && !path.starts_with("item"));
            if node.when.is_none() && reads_only_fields {
                node.input.fill(input).map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }
}
