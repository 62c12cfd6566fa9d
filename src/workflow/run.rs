//! Runs a workflow's steps. It keeps no state of its own: after a crash or a pause it runs again
//! from the top, and the steps that have ended answer from the journal.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;

use super::definition::{Work, Workflow};
use super::graph::Graph;
use super::plan::{Loop, Plan};
use super::scope::{Reader, Round, Values};
use crate::agent::{Agent, FailureKind, Start, TaskError};
use crate::media::{self, Attachment, Documents, resolve};
use crate::runtime::{Attempted, Flow, FlowNeeds, Halt, Siblings, StepRunner, WorstHalt};
use crate::template::{Data, Formula};

const MAX_ITEMS: usize = 1000;
const ITEMS_AT_ONCE: usize = 16;
/// A guess at the length of a `for_each` list, for the budget to go by until a task has ended.
const LIKELY_ITEMS: u64 = 8;

pub(super) struct CompiledWorkflow {
    pub(super) workflow: Workflow,
    pub(super) plan: Result<Arc<Plan>, String>,
}

#[async_trait]
impl Flow for CompiledWorkflow {
    fn name(&self) -> &Arc<str> {
        &self.workflow.name
    }

    fn needs(&self, team: &[Agent]) -> Result<FlowNeeds, String> {
        let plan = self.plan.as_ref()?;
        self.workflow.check_names(plan, team)?;
        let mut needs = FlowNeeds { agents: Vec::new(), tools: Vec::new(), cap: self.workflow.cap };
        for (position, step) in self.workflow.steps.iter().enumerate() {
            let items = if plan.nodes[position].for_each.is_some() { LIKELY_ITEMS } else { 1 };
            let rounds = plan.repeat_of(position).map_or(1, |repeat| u64::from(repeat.max));
            match &step.work {
                Work::Agent(agent) => needs.agents.push((agent.clone(), items * rounds)),
                Work::Tool(tool) => needs.tools.push((**tool).clone()),
            }
        }
        Ok(needs)
    }

    async fn run(&self, branch: &dyn StepRunner, input: &Value, documents: &Documents) -> Result<Value, Halt> {
        let plan = self.plan.as_ref().map_err(|why| failure("the workflow", why))?;
        let files = media::files(documents.clone(), self.workflow.attach_root.clone());
        let values = Values::new(plan, Data::row(input).with_files(&files));
        let run = Run { workflow: &self.workflow, plan, branch, values: &values };
        run.run_graph(&plan.graph, None).await?;
        let output = match (&plan.output, values.last_output()) {
            (Some(template), _) => template.fill(&values.scope(Reader::Output, None)),
            (None, Some(last)) => last.to_json(),
            (None, None) => Ok(Value::Null),
        };
        Ok(output.map_err(|error| failure("`output`", error))?)
    }
}

/// The list that a `for_each` gives.
pub(super) fn items_of(list: &Formula, scope: &Data) -> Result<Vec<Value>, String> {
    match list.list_in(scope).map_err(|error| error.to_string())? {
        Value::Array(items) if items.len() <= MAX_ITEMS => Ok(items),
        Value::Array(items) => {
            Err(format!("`for_each` must give a list of at most {MAX_ITEMS} items, and gives {}", items.len()))
        }
        _ => Err(format!("`for_each` must give a list of at most {MAX_ITEMS} items")),
    }
}

fn failure(what: &str, why: impl std::fmt::Display) -> TaskError {
    TaskError::new(FailureKind::Step, format!("{what}: {why}"))
}

/// A step or an item that is parked is run again from its position.
fn attempted<T>(position: usize, outcome: Result<T, Halt>) -> Attempted<usize, (usize, Result<T, Halt>)> {
    match outcome {
        Err(Halt::Parked) => Attempted::Parked(position),
        outcome => Attempted::Done((position, outcome)),
    }
}

#[derive(Clone, Copy)]
struct Run<'a> {
    workflow: &'a Workflow,
    plan: &'a Plan,
    branch: &'a dyn StepRunner,
    values: &'a Values,
}

impl<'a> Run<'a> {
    /// Runs the steps of `graph` as their needs are met.
    async fn run_graph(self, graph: &Graph, round: Option<&Round>) -> Result<(), Halt> {
        let start = |step: usize| self.run_member(step, round).map(move |outcome| attempted(step, outcome));
        let mut schedule = graph.schedule();
        let mut steps = Siblings::new(self.branch.wake_ups(), usize::MAX, start);
        let mut worst_halt = WorstHalt::default();
        loop {
            while let Some(step) = schedule.take_ready() {
                steps.add(step);
            }
            match steps.next().await {
                Some((step, Ok(()))) => schedule.mark_ended(step),
                Some((_, Err(halt))) => {
                    // After a failure or a stop no step starts, but those that have started run to their end.
                    steps.close();
                    worst_halt.add(halt);
                }
                None => break,
            }
        }
        if steps.has_parked() {
            worst_halt.add(Halt::Parked);
        }
        worst_halt.into_result()
    }

    /// Runs one member of a graph. Outside a `round`, the repeated steps count as one.
    async fn run_member(self, step: usize, round: Option<&Round>) -> Result<(), Halt> {
        if round.is_none()
            && let Some(repeat) = self.plan.repeat_of(step)
        {
            return self.run_rounds(repeat).await;
        }
        let output = match self.run_step(step, round).await {
            Err(halt) if self.tolerates(step, &halt) => Some(Value::Null),
            outcome => outcome?,
        };
        self.values.set_output(step, output.as_ref());
        Ok(())
    }

    /// Boxed, because it and `run_graph` call each other.
    fn run_rounds(self, repeat: &'a Loop) -> BoxFuture<'a, Result<(), Halt>> {
        Box::pin(async move {
            for number in 1..=repeat.max {
                let round = self.values.start_round(number);
                self.run_graph(&repeat.graph, Some(&round)).await?;
                let scope = self.values.scope(Reader::Until, None);
                if repeat.until.holds_in(&scope).map_err(|error| failure("`until`", error))? {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Whether the step gives null in place of this halt.
    fn tolerates(self, position: usize, halt: &Halt) -> bool {
        let is_failure = matches!(halt, Halt::Failed(error) if error.kind != FailureKind::Cancelled);
        is_failure && self.workflow.steps[position].is_optional
    }

    /// The step's output, or `None` if its condition skips it.
    async fn run_step(self, position: usize, round: Option<&Round>) -> Result<Option<Value>, Halt> {
        let name = &self.workflow.steps[position].name;
        let node = &self.plan.nodes[position];
        let reader = Reader::Step(position, round.cloned());
        let scope = self.values.scope(reader.clone(), None);
        let invalid = |why: &dyn std::fmt::Display| failure(&format!("step `{name}`"), why);
        if let Some(when) = &node.when
            && !when.holds_in(&scope).map_err(|error| invalid(&error))?
        {
            return Ok(None);
        }
        let branch_name = match round {
            Some(round) => format!("{name}#{}", round.number),
            None => name.clone(),
        };
        let Some(list) = &node.for_each else { return self.run_branch(position, branch_name, scope).await.map(Some) };
        let items = items_of(list, &scope).map_err(|why| invalid(&why))?;
        self.run_items(position, &branch_name, &reader, &items).await.map(Some)
    }

    /// Runs a step once for each of `items`, and gives the list of their outputs.
    async fn run_items(self, position: usize, name: &str, reader: &Reader, items: &[Value]) -> Result<Value, Halt> {
        let start = |index: usize| {
            let scope = self.values.scope(reader.clone(), Some(&items[index]));
            self.run_branch(position, format!("{name}[{index}]"), scope).map(move |outcome| attempted(index, outcome))
        };
        let mut outputs = vec![Value::Null; items.len()];
        let mut running = Siblings::new(self.branch.wake_ups(), ITEMS_AT_ONCE, start);
        for index in 0..items.len() {
            running.add(index);
        }
        let mut worst_halt = WorstHalt::default();
        while let Some((index, outcome)) = running.next().await {
            match outcome {
                Ok(output) => outputs[index] = output,
                // The item's output stays null.
                Err(halt) if self.tolerates(position, &halt) => {}
                Err(halt) => {
                    running.close();
                    worst_halt.add(halt);
                }
            }
        }
        if running.has_parked() {
            worst_halt.add(Halt::Parked);
        }
        worst_halt.into_result()?;
        Ok(outputs.into())
    }

    async fn attachments(self, position: usize, scope: &Data) -> Result<Vec<Attachment>, String> {
        let references = self.plan.nodes[position].attach.references(scope)?;
        if references.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.branch.attachments().to_vec();
        let root = self.workflow.attach_root.clone();
        let resolve_all = move || -> Result<Vec<_>, _> {
            references.iter().map(|reference| resolve(reference, &known, root.as_ref())).collect()
        };
        let resolved = tokio::task::spawn_blocking(resolve_all).await.map_err(|error| error.to_string())?;
        resolved.map_err(|error| error.to_string())
    }

    /// Runs a step's agent or tool once, in the branch `name`.
    async fn run_branch(self, position: usize, name: String, scope: Data) -> Result<Value, Halt> {
        let about = format!("step `{name}`");
        let input = self.plan.nodes[position].input.fill(&scope).map_err(|error| failure(&about, error))?;
        crate::schema::check_depth(&input).map_err(|why| failure(&about, why))?;
        let output = match &self.workflow.steps[position].work {
            Work::Agent(agent) => {
                let attachments = self.attachments(position, &scope).await.map_err(|why| failure(&about, why))?;
                let start = Start::conversation(agent, input.as_str().unwrap_or_default(), attachments);
                self.branch.run_step(&name, start).await
            }
            Work::Tool(tool) => self.branch.run_step(&name, Start::call(&tool.spec.name, &input)).await,
        };
        output.map_err(|halt| match halt {
            Halt::Failed(error) => TaskError::new(error.kind, format!("{about}: {}", error.message)).into(),
            other => other,
        })
    }
}
