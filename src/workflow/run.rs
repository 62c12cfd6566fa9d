//! Runs a workflow's steps. It keeps no state of its own: after a crash or a pause it runs again
//! from the top, and the steps that have ended answer from the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde_json::{Map, Value, json};

use super::definition::{Work, Workflow};
use super::plan::{Loop, Plan};
use crate::agent::{FailureKind, TaskError};
use crate::runtime::{Flow, FlowNeeds, Halt, Thread};

const MAX_ITEMS: usize = 1000;
const ITEMS_AT_ONCE: usize = 16;

/// By the step's position. `None` is a step that its condition skipped.
type Outputs = BTreeMap<usize, Option<Value>>;

pub(super) struct CompiledWorkflow {
    pub(super) workflow: Workflow,
    pub(super) plan: Result<Plan, String>,
}

#[async_trait]
impl Flow for CompiledWorkflow {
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

    async fn run(&self, branch: &Thread, input: &Value) -> Result<Value, Halt> {
        let plan = self.plan.as_ref().map_err(|why| failure("the workflow", why))?;
        let run = Run { workflow: &self.workflow, plan, branch, input };
        let outputs = run.run_graph((0..plan.nodes.len()).collect(), Outputs::new(), None).await?;
        match &plan.output {
            Some(output) => Ok(output.fill(&run.scope(&outputs)).map_err(|error| failure("`output`", error))?),
            None => Ok(outputs.into_values().flatten().next_back().unwrap_or_default()),
        }
    }
}

fn failure(what: &str, why: impl std::fmt::Display) -> TaskError {
    TaskError::new(FailureKind::Step, format!("{what}: {why}"))
}

/// Why steps that ran side by side did not all give an output: the most serious of their halts.
#[derive(Default)]
struct WorstHalt(Option<Halt>);

impl WorstHalt {
    fn add(&mut self, halt: Halt) {
        if self.0.as_ref().is_none_or(|worst| severity(&halt) > severity(worst)) {
            self.0 = Some(halt);
        }
    }

    /// After a failure or a stop no step starts, but those that have started run to their end.
    fn allows_new_steps(&self) -> bool {
        matches!(self.0, None | Some(Halt::Parked))
    }

    fn into_result(self) -> Result<(), Halt> {
        match self.0 {
            Some(halt) => Err(halt),
            None => Ok(()),
        }
    }
}

/// A stop outranks a failure, since the failure will be found again when the task goes on.
fn severity(halt: &Halt) -> u8 {
    match halt {
        Halt::Parked => 0,
        Halt::Failed(_) => 1,
        Halt::Stopped(_) | Halt::Cancelled => 2,
    }
}

#[derive(Clone, Copy)]
struct Run<'a> {
    workflow: &'a Workflow,
    plan: &'a Plan,
    branch: &'a Thread,
    input: &'a Value,
}

impl<'a> Run<'a> {
    /// Runs the `waiting` steps as their needs are met. Outside a `round`, the repeated steps count as one.
    async fn run_graph(
        self,
        mut waiting: BTreeSet<usize>,
        earlier: Outputs,
        round: Option<u32>,
    ) -> Result<Outputs, Halt> {
        let mut outputs = earlier.clone();
        let mut unfinished = waiting.clone();
        let mut running = FuturesUnordered::new();
        let mut worst_halt = WorstHalt::default();
        loop {
            let is_ready = |&step: &usize| self.plan.nodes[step].after.is_disjoint(&unfinished);
            while worst_halt.allows_new_steps()
                && let Some(step) = waiting.iter().copied().find(is_ready)
            {
                let visible = self.visible_outputs(step, &earlier, &outputs);
                match &self.plan.repeat {
                    Some(repeat) if round.is_none() && repeat.members.contains(&step) => {
                        waiting.retain(|step| !repeat.members.contains(step));
                        running.push(self.run_rounds(repeat, visible));
                    }
                    _ => {
                        waiting.remove(&step);
                        let run_step = async move {
                            let output = self.run_step(step, self.scope(&visible), round).await?;
                            Ok(Outputs::from([(step, output)]))
                        };
                        running.push(run_step.boxed());
                    }
                }
            }
            match running.next().await {
                Some(Ok(ended)) => {
                    unfinished.retain(|step| !ended.contains_key(step));
                    outputs.extend(ended);
                }
                Some(Err(halt)) => worst_halt.add(halt),
                None => break,
            }
        }
        worst_halt.into_result()?;
        Ok(outputs)
    }

    /// A step sees only the outputs that are sure to be there, so it reads the same after a crash.
    fn visible_outputs(self, step: usize, earlier: &Outputs, outputs: &Outputs) -> Outputs {
        let mut visible = earlier.clone();
        for needed in &self.plan.nodes[step].after {
            if let Some(output) = outputs.get(needed) {
                visible.insert(*needed, output.clone());
            }
        }
        visible
    }

    /// Boxed, because it and `run_graph` call each other.
    fn run_rounds(self, repeat: &'a Loop, mut outputs: Outputs) -> BoxFuture<'a, Result<Outputs, Halt>> {
        Box::pin(async move {
            outputs.extend(repeat.members.iter().map(|&member| (member, None)));
            for round in 1..=repeat.max {
                outputs = self.run_graph(repeat.members.clone(), outputs, Some(round)).await?;
                if repeat.until.holds(&self.scope(&outputs)).map_err(|error| failure("`until`", error))? {
                    break;
                }
            }
            Ok(outputs)
        })
    }

    /// What templates and conditions see: the task's fields, and `steps`.
    fn scope(self, outputs: &Outputs) -> Value {
        let mut steps = Map::new();
        for (&step, output) in outputs {
            steps.insert(self.workflow.steps[step].name.clone(), json!({"output": output}));
        }
        let mut scope = self.input.as_object().cloned().unwrap_or_default();
        scope.insert("steps".to_owned(), steps.into());
        scope.into()
    }

    /// The step's output, or `None` if its condition skips it.
    async fn run_step(self, position: usize, scope: Value, round: Option<u32>) -> Result<Option<Value>, Halt> {
        let name = &self.workflow.steps[position].name;
        let node = &self.plan.nodes[position];
        let invalid = |why: &dyn std::fmt::Display| failure(&format!("step `{name}`"), why);
        if let Some(when) = &node.when
            && !when.holds(&scope).map_err(|error| invalid(&error))?
        {
            return Ok(None);
        }
        let branch_name = match round {
            Some(round) => format!("{name}#{round}"),
            None => name.clone(),
        };
        let Some(list) = &node.for_each else { return self.run_branch(position, branch_name, scope).await.map(Some) };
        let items = match list.value(&scope).map_err(|error| invalid(&error))? {
            Value::Array(items) if items.len() <= MAX_ITEMS => items,
            _ => return Err(invalid(&format!("`for_each` must give a list of at most {MAX_ITEMS} items")).into()),
        };
        self.run_items(position, &branch_name, &scope, items).await.map(Some)
    }

    /// Runs a step once for each of `items`, and gives the list of their outputs.
    async fn run_items(self, position: usize, name: &str, scope: &Value, items: Vec<Value>) -> Result<Value, Halt> {
        let mut outputs = vec![Value::Null; items.len()];
        let mut waiting = items.into_iter().enumerate();
        let mut running = FuturesUnordered::new();
        let mut worst_halt = WorstHalt::default();
        loop {
            while worst_halt.allows_new_steps()
                && running.len() < ITEMS_AT_ONCE
                && let Some((index, item)) = waiting.next()
            {
                let mut scope = scope.clone();
                scope["item"] = item;
                let run_item = self.run_branch(position, format!("{name}[{index}]"), scope);
                running.push(run_item.map(move |output| (index, output)));
            }
            match running.next().await {
                Some((index, Ok(output))) => outputs[index] = output,
                Some((_, Err(halt))) => worst_halt.add(halt),
                None => break,
            }
        }
        worst_halt.into_result()?;
        Ok(outputs.into())
    }

    /// Runs a step's agent or tool once, in the branch `name`.
    async fn run_branch(self, position: usize, name: String, scope: Value) -> Result<Value, Halt> {
        let about = format!("step `{name}`");
        let input = self.plan.nodes[position].input.fill(&scope).map_err(|error| failure(&about, error))?;
        crate::schema::check_depth(&input).map_err(|why| failure(&about, why))?;
        let output = match &self.workflow.steps[position].work {
            Work::Agent(agent) => self.branch.agent_step(&name, agent, input.as_str().unwrap_or_default()).await,
            Work::Tool(tool) => self.branch.tool_step(&name, &tool.spec.name, &input).await,
        };
        output.map_err(|halt| match halt {
            Halt::Failed(error) => TaskError::new(error.kind, format!("{about}: {}", error.message)).into(),
            other => other,
        })
    }
}
