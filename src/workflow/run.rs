//! Runs a workflow's steps. It keeps no state of its own: after a crash or a pause it runs again
//! from the top, and the steps that have ended answer from the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde_json::{Map, Value, json};

use super::definition::{Work, Workflow};
use super::plan::{Loop, Plan};
use crate::agent::{FailureKind, TaskError};
use crate::runtime::{Flow, FlowNeeds, Halt, Thread};

const MAX_ITEMS: usize = 1000;
const ITEMS_AT_ONCE: usize = 16;

/// By step. `None` is a step that its condition skipped.
type Outputs = BTreeMap<usize, Option<Value>>;

pub(super) struct Compiled {
    pub(super) workflow: Workflow,
    pub(super) plan: Result<Plan, String>,
}

#[async_trait]
impl Flow for Compiled {
    fn name(&self) -> &Arc<str> {
        &self.workflow.name
    }

    fn needs(&self) -> Result<FlowNeeds, String> {
        self.plan.as_ref()?;
        let mut needs = FlowNeeds { agents: Vec::new(), tools: Vec::new(), cap: self.workflow.cap };
        for step in &self.workflow.steps {
            match &step.work {
                Work::Agent(agent) => needs.agents.push(agent.clone()),
                Work::Tool(tool) => needs.tools.push((**tool).clone()),
            }
        }
        Ok(needs)
    }

    async fn run(&self, thread: &Thread, input: &Value) -> Result<Value, Halt> {
        let plan = self.plan.as_ref().map_err(|why| failure("the workflow", why))?;
        let run = Run { workflow: &self.workflow, plan, thread, input };
        let outputs = run.graph((0..plan.nodes.len()).collect(), Outputs::new(), None).await?;
        match &plan.output {
            Some(output) => Ok(output.fill(&run.scope(&outputs)).map_err(|error| failure("`output`", error))?),
            None => Ok(outputs.into_values().flatten().next_back().unwrap_or_default()),
        }
    }
}

fn failure(what: &str, why: impl std::fmt::Display) -> TaskError {
    TaskError::new(FailureKind::Step, format!("{what}: {why}"))
}

/// A stop outranks a failure, since the failure will be found again when the task goes on.
fn keep_gravest(halt: &mut Option<Halt>, other: Halt) {
    let gravity = |halt: &Halt| match halt {
        Halt::Parked => 0,
        Halt::Failed(_) => 1,
        Halt::Stopped(_) | Halt::Cancelled => 2,
    };
    if halt.as_ref().is_none_or(|halt| gravity(&other) > gravity(halt)) {
        *halt = Some(other);
    }
}

#[derive(Clone, Copy)]
struct Run<'a> {
    workflow: &'a Workflow,
    plan: &'a Plan,
    thread: &'a Thread,
    input: &'a Value,
}

impl<'a> Run<'a> {
    /// Runs the `waiting` steps as their needs are met. Outside a `round`, the repeated steps count as one.
    async fn graph(self, mut waiting: BTreeSet<usize>, earlier: Outputs, round: Option<u32>) -> Result<Outputs, Halt> {
        let (mut outputs, mut unfinished) = (earlier.clone(), waiting.clone());
        let (mut running, mut halt) = (FuturesUnordered::new(), None);
        loop {
            let is_ready = |&step: &usize| self.plan.nodes[step].after.is_disjoint(&unfinished);
            // After a failure no step starts, but those that have started are seen to their end.
            while let Some(step) =
                waiting.iter().copied().find(is_ready).filter(|_| matches!(halt, None | Some(Halt::Parked)))
            {
                // A step sees only what is sure to be there, so it reads the same after a crash.
                let after = &self.plan.nodes[step].after;
                let mut seen = earlier.clone();
                seen.extend(
                    outputs
                        .iter()
                        .filter(|(other, _)| after.contains(other))
                        .map(|(&other, output)| (other, output.clone())),
                );
                running.push(
                    match self.plan.repeat.as_ref().filter(|repeat| round.is_none() && repeat.members.contains(&step)) {
                        Some(repeat) => {
                            waiting.retain(|step| !repeat.members.contains(step));
                            self.rounds(repeat, seen)
                        }
                        None => {
                            waiting.remove(&step);
                            async move { Ok(Outputs::from([(step, self.step(step, self.scope(&seen), round).await?)])) }
                                .boxed()
                        }
                    },
                );
            }
            match running.next().await {
                Some(Ok(ended)) => {
                    unfinished.retain(|step| !ended.contains_key(step));
                    outputs.extend(ended);
                }
                Some(Err(other)) => keep_gravest(&mut halt, other),
                None => return halt.map_or(Ok(outputs), Err),
            }
        }
    }

    fn rounds(self, repeat: &'a Loop, mut outputs: Outputs) -> futures::future::BoxFuture<'a, Result<Outputs, Halt>> {
        Box::pin(async move {
            outputs.extend(repeat.members.iter().map(|&member| (member, None)));
            for round in 1..=repeat.max {
                outputs = self.graph(repeat.members.clone(), outputs, Some(round)).await?;
                if repeat.until.holds(&self.scope(&outputs)).map_err(|error| failure("`until`", error))? {
                    break;
                }
            }
            Ok(outputs)
        })
    }

    fn scope(self, outputs: &Outputs) -> Value {
        let steps =
            outputs.iter().map(|(&step, output)| (self.workflow.steps[step].name.clone(), json!({"output": output})));
        let mut scope = self.input.as_object().cloned().unwrap_or_default();
        scope.insert("steps".to_owned(), steps.collect::<Map<_, _>>().into());
        scope.into()
    }

    async fn step(self, position: usize, scope: Value, round: Option<u32>) -> Result<Option<Value>, Halt> {
        let (name, node) = (&self.workflow.steps[position].name, &self.plan.nodes[position]);
        let invalid = |why: &dyn std::fmt::Display| failure(&format!("step `{name}`"), why);
        if !node.when.as_ref().map_or(Ok(true), |when| when.holds(&scope)).map_err(|error| invalid(&error))? {
            return Ok(None);
        }
        let thread = round.map_or_else(|| name.clone(), |round| format!("{name}#{round}"));
        let Some(list) = &node.for_each else { return self.perform(position, thread, scope).await.map(Some) };
        let items = match list.value(&scope).map_err(|error| invalid(&error))? {
            Value::Array(items) if items.len() <= MAX_ITEMS => items,
            _ => return Err(invalid(&format!("`for_each` must give a list of at most {MAX_ITEMS} items")).into()),
        };

        let mut outputs = vec![Value::Null; items.len()];
        let (mut items, mut running, mut halt) = (items.into_iter().enumerate(), FuturesUnordered::new(), None);
        loop {
            let room = if matches!(halt, None | Some(Halt::Parked)) { ITEMS_AT_ONCE - running.len() } else { 0 };
            for (index, item) in items.by_ref().take(room) {
                let mut scope = scope.clone();
                scope["item"] = item;
                running.push(
                    self.perform(position, format!("{thread}[{index}]"), scope).map(move |output| (index, output)),
                );
            }
            match running.next().await {
                Some((index, Ok(output))) => outputs[index] = output,
                Some((_, Err(other))) => keep_gravest(&mut halt, other),
                None => return halt.map_or(Ok(Some(outputs.into())), Err),
            }
        }
    }

    async fn perform(self, position: usize, thread: String, scope: Value) -> Result<Value, Halt> {
        let about = format!("step `{thread}`");
        let input = self.plan.nodes[position].input.fill(&scope).map_err(|error| failure(&about, error))?;
        crate::schema::check_depth(&input).map_err(|why| failure(&about, why))?;
        let output = match &self.workflow.steps[position].work {
            Work::Agent(agent) => self.thread.agent_step(&thread, agent, input.as_str().unwrap_or_default()).await,
            Work::Tool(tool) => self.thread.tool_step(&thread, &tool.spec.name, &input).await,
        };
        output.map_err(|halt| match halt {
            Halt::Failed(error) => TaskError::new(error.kind, format!("{about}: {}", error.message)).into(),
            other => other,
        })
    }
}
