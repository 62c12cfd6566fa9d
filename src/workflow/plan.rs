//! A workflow, checked and compiled: no cycle, no unknown name, and no step that reads the output
//! of one it does not wait for.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::definition::{Repeat, Step, Work, Workflow};
use super::graph::{Graph, StepSet};
use crate::media::AttachTemplates;
use crate::template::{Formula, JsonTemplate, Read, Template, TemplateError, Uses};
use crate::text::list;
use crate::transcript::ToolSpec;

/// Each step has a bit for every step before it, which at this many comes to about 6 MB.
const MAX_STEPS: usize = 10_000;

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) names: StepNames,
    /// One for each step, in the workflow's order. Steps are known by these positions.
    pub(super) nodes: Vec<Node>,
    /// The repeated steps start and end as one, so here the first of them stands for all.
    pub(super) graph: Graph,
    pub(super) repeat: Option<Loop>,
    pub(super) output: Option<JsonTemplate>,
    /// The task's fields that any template or condition mentions.
    pub(super) fields: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) input: JsonTemplate,
    pub(super) attach: AttachTemplates,
    pub(super) when: Option<Formula>,
    pub(super) for_each: Option<Formula>,
    /// The steps that must have ended first, directly or not.
    pub(super) after: StepSet,
    /// Of all its templates and conditions.
    pub(super) uses: Uses,
}

/// What a template or a condition belongs to.
#[derive(Clone, Copy, Debug)]
pub(super) enum ReaderId {
    Step(usize),
    Until,
    Output,
}

#[derive(Debug)]
pub(super) struct Loop {
    pub(super) members: BTreeSet<usize>,
    /// The member that stands for all of them in the plan's graph.
    pub(super) first: usize,
    /// The order of the members within a round.
    pub(super) graph: Graph,
    /// The members and all that they need, which is what `until` sees.
    pub(super) ended_with_round: StepSet,
    pub(super) until: Formula,
    pub(super) max: u32,
}

#[derive(Debug, Default)]
pub(super) struct StepNames {
    in_order: Vec<String>,
    positions: HashMap<String, usize>,
}

impl StepNames {
    fn new(steps: &[Step]) -> Result<Self, String> {
        let mut names = Self::default();
        for (position, Step { name, .. }) in steps.iter().enumerate() {
            if names.positions.contains_key(name) || !ToolSpec::is_valid_name(name) {
                return Err(format!(
                    "`{name}` cannot name a step: use letters, digits, `_` and `-`, and each name once"
                ));
            }
            names.positions.insert(name.clone(), position);
            names.in_order.push(name.clone());
        }
        Ok(names)
    }

    pub(super) fn name(&self, position: usize) -> &str {
        &self.in_order[position]
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        self.position(name).ok_or_else(|| format!("unknown step `{name}`; the steps are: {}", list(&self.in_order)))
    }
}

impl Node {
    fn compile(step: &Step) -> Result<Self, TemplateError> {
        let input = match (&step.work, &step.input) {
            // A prompt is always text, even if it is a single expression.
            (Work::Agent(_), Value::String(prompt)) => JsonTemplate::Text(Template::new(prompt)?),
            (_, arguments) => JsonTemplate::compile(arguments)?,
        };
        let when = step.when.as_deref().map(Formula::condition).transpose()?;
        let for_each = step.for_each.as_deref().map(Formula::new).transpose()?;
        let attach = AttachTemplates::compile(&step.attach)?;
        let mut uses = input.uses();
        uses.add(&attach.uses());
        for formula in [&when, &for_each].into_iter().flatten() {
            uses.add(formula.uses());
        }
        Ok(Self { input, attach, when, for_each, after: StepSet::default(), uses })
    }
}

impl Loop {
    fn compile(names: &StepNames, repeat: &Repeat) -> Result<Self, String> {
        let members = repeat.steps.iter().map(|name| names.find(name)).collect::<Result<BTreeSet<_>, _>>()?;
        let first = match members.first() {
            Some(&first) if repeat.max > 0 => first,
            _ => return Err("`repeat` needs at least one step and one round".to_owned()),
        };
        let until = Formula::condition(&repeat.until).map_err(|error| format!("`until`: {error}"))?;
        let mut graph = Graph::default();
        for &member in &members {
            graph.add_step(member);
        }
        Ok(Self { members, first, graph, ended_with_round: StepSet::default(), until, max: repeat.max })
    }
}

impl Plan {
    pub(super) fn compile(workflow: &Workflow) -> Result<Self, String> {
        let steps = &workflow.steps;
        if steps.is_empty() {
            return Err("a workflow needs a step".to_owned());
        }
        if steps.len() > MAX_STEPS {
            return Err(format!("it has {} steps, and the limit is {MAX_STEPS}", steps.len()));
        }
        let names = StepNames::new(steps)?;
        let mut nodes = Vec::new();
        for step in steps {
            nodes.push(Node::compile(step).map_err(|error| format!("step `{}`: {error}", step.name))?);
        }
        let output = match &workflow.output {
            Some(source) => {
                Some(JsonTemplate::compile(&source.as_str().into()).map_err(|error| format!("`output`: {error}"))?)
            }
            None => None,
        };
        let repeat = match &workflow.repeat {
            Some(repeat) => Some(Loop::compile(&names, repeat)?),
            None => None,
        };
        let mut plan = Self { names, nodes, graph: Graph::default(), repeat, output, fields: Vec::new() };
        plan.add_needs(steps)?;
        plan.add_indirect_needs()?;
        plan.fields = plan.check_reads()?;
        Ok(plan)
    }

    /// The repeat that `step` is a member of.
    pub(super) fn repeat_of(&self, step: usize) -> Option<&Loop> {
        self.repeat.as_ref().filter(|repeat| repeat.members.contains(&step))
    }

    /// The step that stands for `step` in the plan's graph.
    fn in_graph(&self, step: usize) -> usize {
        self.repeat_of(step).map_or(step, |repeat| repeat.first)
    }

    fn add_needs(&mut self, steps: &[Step]) -> Result<(), String> {
        for (position, step) in steps.iter().enumerate() {
            self.graph.add_step(self.in_graph(position));
            for name in &step.needs {
                let needed = self.names.find(name)?;
                if let Some(repeat) = &mut self.repeat
                    && repeat.members.contains(&position)
                    && repeat.members.contains(&needed)
                {
                    repeat.graph.add_need(position, needed);
                } else {
                    self.graph.add_need(self.in_graph(position), self.in_graph(needed));
                }
            }
        }
        Ok(())
    }

    /// Fills in each node's `after`, in an order in which those that it needs are already done.
    fn add_indirect_needs(&mut self) -> Result<(), String> {
        let order = self.graph.order().map_err(|mut cycle| {
            if let Some(repeat) = &self.repeat
                && cycle.contains(&repeat.first)
            {
                cycle.extend(&repeat.members);
            }
            cycle_error(&self.names, &cycle)
        })?;
        for step in order {
            let mut after = StepSet::default();
            for needed in self.graph.needs(step) {
                match self.repeat_of(needed) {
                    Some(repeat) => after.insert_all(&repeat.ended_with_round),
                    None => add_with_its_needs(&mut after, &self.nodes, needed),
                }
            }
            if self.repeat_of(step).is_some() {
                self.add_indirect_needs_of_members(&after)?;
            } else {
                self.nodes[step].after = after;
            }
        }
        Ok(())
    }

    fn add_indirect_needs_of_members(&mut self, before_repeat: &StepSet) -> Result<(), String> {
        let Some(repeat) = &mut self.repeat else { return Ok(()) };
        repeat.ended_with_round = before_repeat.clone();
        for member in repeat.graph.order().map_err(|cycle| cycle_error(&self.names, &cycle))? {
            let mut after = before_repeat.clone();
            for needed in repeat.graph.needs(member) {
                add_with_its_needs(&mut after, &self.nodes, needed);
            }
            self.nodes[member].after = after;
            repeat.ended_with_round.insert(member);
        }
        Ok(())
    }

    /// All that has templates or conditions, with what those use.
    pub(super) fn readers(&self) -> impl Iterator<Item = (ReaderId, Uses)> {
        let steps = self.nodes.iter().enumerate().map(|(position, node)| (ReaderId::Step(position), node.uses.clone()));
        let until = self.repeat.iter().map(|repeat| (ReaderId::Until, repeat.until.uses().clone()));
        steps.chain(until).chain(self.output.iter().map(|output| (ReaderId::Output, output.uses())))
    }

    pub(super) fn condition_of(&self, reader: ReaderId) -> Option<&Formula> {
        match reader {
            ReaderId::Step(position) => self.nodes[position].when.as_ref(),
            ReaderId::Until => self.repeat.as_ref().map(|repeat| &repeat.until),
            ReaderId::Output => None,
        }
    }

    pub(super) fn name_of(&self, reader: ReaderId) -> String {
        match reader {
            ReaderId::Step(position) => format!("step `{}`", self.names.name(position)),
            ReaderId::Until => "`until`".to_owned(),
            ReaderId::Output => "`output`".to_owned(),
        }
    }

    /// Checks that every output that is read is there by then, and returns the task's fields that are read.
    fn check_reads(&self) -> Result<Vec<String>, String> {
        let mut fields = BTreeSet::new();
        for (reader, uses) in self.readers() {
            // `output` sees every step.
            let step = match reader {
                ReaderId::Step(position) => Some(position),
                ReaderId::Until => self.repeat.as_ref().map(|repeat| repeat.first),
                ReaderId::Output => None,
            };
            for read in &uses.reads {
                match (read.field(), read.names().nth(1)) {
                    ("steps", Some(name)) => self.check_step_read(step, name)?,
                    _ if self.is_task_field(reader, read) => drop(fields.insert(read.field().to_owned())),
                    _ => {}
                }
            }
        }
        Ok(fields.into_iter().collect())
    }

    pub(super) fn is_task_field(&self, reader: ReaderId, read: &Read) -> bool {
        // A step's `when` and `for_each` come before its items.
        let is_item = |node: &Node| {
            node.for_each.as_ref().is_some_and(|list| {
                [list].into_iter().chain(&node.when).all(|early| !early.uses().reads.contains(read))
            })
        };
        match (read.field(), reader) {
            ("steps", _) => false,
            ("item", ReaderId::Step(position)) => !is_item(&self.nodes[position]),
            _ => true,
        }
    }

    fn check_step_read(&self, reader: Option<usize>, name: &str) -> Result<(), String> {
        let step = self.names.find(name)?;
        if let Some(reader) = reader
            && !self.can_read(reader, step)
        {
            let reader = self.names.name(reader);
            return Err(format!("step `{reader}` uses the output of `{name}`; add that to its `needs`"));
        }
        Ok(())
    }

    fn can_read(&self, reader: usize, step: usize) -> bool {
        let both_repeat = self.repeat_of(reader).is_some() && self.repeat_of(step).is_some();
        both_repeat || self.nodes[reader].after.contains(step)
    }
}

fn add_with_its_needs(set: &mut StepSet, nodes: &[Node], step: usize) {
    set.insert(step);
    set.insert_all(&nodes[step].after);
}

fn cycle_error(names: &StepNames, cycle: &BTreeSet<usize>) -> String {
    format!("these steps wait for each other in a cycle: {}", list(cycle.iter().map(|&step| names.name(step))))
}
