//! A workflow, checked and compiled: no cycle, no unknown name, and no step that reads the output
//! of one it does not wait for.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::definition::{Work, Workflow};
use crate::template::{Formula, Template, TemplateError};
use crate::text::list;

pub(super) struct Plan {
    pub(super) nodes: Vec<Node>,
    pub(super) repeat: Option<Loop>,
    pub(super) output: Option<Filler>,
    #[cfg_attr(not(feature = "job"), allow(dead_code))]
    pub(super) fields: Vec<String>,
}

pub(super) struct Node {
    pub(super) input: Filler,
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

/// JSON with templates in its strings.
pub(super) enum Filler {
    Text(Template),
    Typed(Formula),
    List(Vec<Filler>),
    Object(Vec<(String, Filler)>),
    Fixed(Value),
}

impl Filler {
    fn compile(value: &Value) -> Result<Self, TemplateError> {
        Ok(match value {
            Value::String(text) if Formula::within(text).is_some() => Self::Typed(Formula::new(text)?),
            Value::String(text) => Self::Text(Template::new(text)?),
            Value::Array(items) => Self::List(items.iter().map(Self::compile).collect::<Result<_, _>>()?),
            Value::Object(fields) => Self::Object(
                fields
                    .iter()
                    .map(|(key, value)| Ok((key.clone(), Self::compile(value)?)))
                    .collect::<Result<_, TemplateError>>()?,
            ),
            other => Self::Fixed(other.clone()),
        })
    }

    pub(super) fn fill(&self, scope: &Value) -> Result<Value, TemplateError> {
        match self {
            Self::Text(template) => template.render(scope).map(Value::from),
            Self::Typed(formula) => formula.value(scope),
            Self::List(items) => items.iter().map(|item| item.fill(scope)).collect(),
            Self::Object(fields) => fields
                .iter()
                .map(|(key, field)| Ok((key.clone(), field.fill(scope)?)))
                .collect::<Result<Map<_, _>, _>>()
                .map(Value::from),
            Self::Fixed(value) => Ok(value.clone()),
        }
    }

    fn paths(&self) -> Vec<String> {
        match self {
            Self::Text(template) => template.paths().map(str::to_owned).collect(),
            Self::Typed(formula) => formula.paths().collect(),
            Self::List(items) => items.iter().flat_map(Self::paths).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, field)| field.paths()).collect(),
            Self::Fixed(_) => Vec::new(),
        }
    }
}

impl Node {
    fn paths(&self) -> impl Iterator<Item = String> {
        self.input.paths().into_iter().chain(self.when.iter().chain(&self.for_each).flat_map(Formula::paths))
    }
}

impl Plan {
    pub(super) fn compile(workflow: &Workflow) -> Result<Self, String> {
        let steps = &workflow.steps;
        let find = |name: &str| {
            let unknown =
                || format!("unknown step `{name}`; the steps are: {}", list(steps.iter().map(|step| &step.name)));
            steps.iter().position(|step| step.name == name).ok_or_else(unknown)
        };
        let formula = |source: &String| Formula::new(source);
        let mut nodes = Vec::new();
        for (position, step) in steps.iter().enumerate() {
            let invalid = |error: TemplateError| format!("step `{}`: {error}", step.name);
            if find(&step.name)? != position || !crate::transcript::ToolSpec::is_valid_name(&step.name) {
                return Err(format!(
                    "`{}` cannot name a step: use letters, digits, `_` and `-`, and each name once",
                    step.name
                ));
            }
            let input = match (&step.work, &step.input) {
                (Work::Agent(_), Value::String(prompt)) => Template::new(prompt).map(Filler::Text),
                (_, arguments) => Filler::compile(arguments),
            };
            nodes.push(Node {
                input: input.map_err(invalid)?,
                when: step.when.as_ref().map(formula).transpose().map_err(invalid)?,
                for_each: step.for_each.as_ref().map(formula).transpose().map_err(invalid)?,
                after: step.needs.iter().map(|name| find(name)).collect::<Result<_, _>>()?,
            });
        }
        let repeat = workflow.repeat.as_ref().map(|repeat| {
            let members = repeat.steps.iter().map(|name| find(name)).collect::<Result<BTreeSet<_>, _>>()?;
            if members.is_empty() || repeat.max == 0 {
                return Err("`repeat` needs at least one step and one round".to_owned());
            }
            Ok(Loop {
                members,
                until: formula(&repeat.until).map_err(|error| format!("`until`: {error}"))?,
                max: repeat.max,
            })
        });
        let output = workflow.output.as_ref().map(|output| Filler::compile(&output.as_str().into())).transpose();
        let output = output.map_err(|error| format!("`output`: {error}"))?;
        let mut plan = Self { nodes, repeat: repeat.transpose()?, output, fields: Vec::new() };

        plan.close_over_needs();
        let in_cycle = steps.iter().enumerate().filter(|(position, _)| plan.nodes[*position].after.contains(position));
        match in_cycle.map(|(_, step)| &step.name).collect::<Vec<_>>() {
            _ if steps.is_empty() => return Err("a workflow needs a step".to_owned()),
            names if names.is_empty() => {}
            names => return Err(format!("these steps wait for each other in a cycle: {}", list(names))),
        }

        let readers =
            (0..steps.len()).map(|position| (Some(position), plan.nodes[position].paths().collect::<Vec<_>>()));
        let until = plan.repeat.iter().map(|repeat| (repeat.members.first().copied(), repeat.until.paths().collect()));
        let mut fields = BTreeSet::new();
        for (reader, paths) in readers.chain(until).chain(plan.output.iter().map(|output| (None, output.paths()))) {
            for path in paths {
                let mut parts = path.split('.');
                match (parts.next(), parts.next().map(|name| (name, find(name))), reader) {
                    (Some("steps"), Some((_, Err(unknown))), _) => return Err(unknown),
                    (Some("steps"), Some((name, Ok(read))), Some(reader)) if !plan.sees(reader, read) => {
                        return Err(format!(
                            "step `{}` uses the output of `{name}`; add that to its `needs`",
                            steps[reader].name
                        ));
                    }
                    (Some("steps" | "item") | None, ..) => {}
                    (Some(field), ..) => drop(fields.insert(field.to_owned())),
                }
            }
        }
        plan.fields = fields.into_iter().collect();
        Ok(plan)
    }

    /// Makes `after` hold indirect needs too. The repeated steps start and end as one.
    fn close_over_needs(&mut self) {
        let members = self.repeat.as_ref().map(|repeat| repeat.members.clone()).unwrap_or_default();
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

    pub(super) fn is_repeated(&self, step: usize) -> bool {
        self.repeat.as_ref().is_some_and(|repeat| repeat.members.contains(&step))
    }

    pub(super) fn sees(&self, reader: usize, step: usize) -> bool {
        self.nodes[reader].after.contains(&step) || (self.is_repeated(reader) && self.is_repeated(step))
    }

    /// Fills the steps that depend on the task's fields alone.
    #[cfg(feature = "job")]
    pub(super) fn check_input(&self, input: &Value) -> Result<(), String> {
        let is_plain = |node: &&Node| {
            node.when.is_none() && node.paths().all(|path| !path.starts_with("steps") && !path.starts_with("item"))
        };
        self.nodes
            .iter()
            .filter(is_plain)
            .try_for_each(|node| node.input.fill(input).map(drop).map_err(|error| error.to_string()))
    }
}
