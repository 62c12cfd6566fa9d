//! What a workflow's templates and conditions see. Making a scope copies no field and no output.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::plan::Plan;
use crate::template::{Data, Fields};

/// By the step's position. `None` is a step that its condition skipped.
type Outputs = BTreeMap<usize, Option<Data>>;

/// The fields of one task, and the outputs of its steps so far.
pub(super) struct Values {
    plan: Arc<Plan>,
    input: Data,
    outputs: Arc<Mutex<Outputs>>,
}

/// One round of the repeated steps.
#[derive(Clone, Debug)]
pub(super) struct Round {
    pub(super) number: u32,
    /// The outputs of the repeated steps in the round before.
    previous: Arc<Outputs>,
}

/// Whose template is filled in.
#[derive(Clone, Debug)]
pub(super) enum Reader {
    Step(usize, Option<Round>),
    Until,
    Output,
}

impl Values {
    pub(super) fn new(plan: &Arc<Plan>, input: Data) -> Self {
        Self { plan: Arc::clone(plan), input, outputs: Arc::default() }
    }

    pub(super) fn set_output(&self, step: usize, output: Option<&Value>) {
        self.outputs.lock().insert(step, output.map(Data::new));
    }

    /// The output of the last step that ran.
    pub(super) fn last_output(&self) -> Option<Data> {
        self.outputs.lock().values().flatten().next_back().cloned()
    }

    pub(super) fn start_round(&self, number: u32) -> Round {
        let outputs = self.outputs.lock();
        let mut previous = Outputs::new();
        for &member in self.plan.repeat.iter().flat_map(|repeat| &repeat.members) {
            // Rounds that start again from the first must not see what later ones gave.
            let output = if number == 1 { None } else { outputs.get(&member).cloned().flatten() };
            previous.insert(member, output);
        }
        Round { number, previous: Arc::new(previous) }
    }

    /// The task's fields, `steps`, and the `item` if there is one.
    pub(super) fn scope(&self, reader: Reader, item: Option<&Value>) -> Data {
        let steps = VisibleSteps { plan: Arc::clone(&self.plan), outputs: Arc::clone(&self.outputs), reader };
        let scope = self.input.clone().with("steps", Data::lazy(steps));
        match item {
            Some(item) => scope.with("item", Data::new(item)),
            None => scope,
        }
    }
}

/// A reader sees only the outputs that are sure to be there, so it reads the same after a crash.
#[derive(Debug)]
struct VisibleSteps {
    plan: Arc<Plan>,
    outputs: Arc<Mutex<Outputs>>,
    reader: Reader,
}

impl VisibleSteps {
    /// What `steps.NAME` is, unless the step is hidden from the reader.
    fn entry(&self, step: usize) -> Option<Data> {
        let has_ended = match &self.reader {
            Reader::Step(reader, _) => self.plan.nodes[*reader].after.contains(step),
            Reader::Until => self.plan.repeat.as_ref()?.ended_with_round.contains(step),
            Reader::Output => true,
        };
        let output = match &self.reader {
            _ if has_ended => self.outputs.lock().get(&step)?.clone(),
            Reader::Step(_, Some(round)) => round.previous.get(&step)?.clone(),
            _ => return None,
        };
        Some(Data::object([("output", output.unwrap_or_else(|| Data::new(&Value::Null)))]))
    }
}

impl Fields for VisibleSteps {
    fn get(&self, name: &str) -> Option<Data> {
        self.entry(self.plan.names.position(name)?)
    }

    fn names(&self) -> Vec<String> {
        let visible = (0..self.plan.nodes.len()).filter(|&step| self.entry(step).is_some());
        visible.map(|step| self.plan.names.name(step).to_owned()).collect()
    }
}
