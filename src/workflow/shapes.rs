//! Which fields the steps' outputs can have, and so whether the names that a workflow reads of them exist.

use super::{Plan, Work, Workflow};
use crate::agent::{Agent, answer_shape};
use crate::template::Shape;

impl Workflow {
    /// The shape of a task's result.
    pub(crate) fn answer_shape(&self, team: &[Agent]) -> Shape {
        let Ok(plan) = Plan::compile(self) else { return Shape::Any };
        if let Some(template) = &plan.output {
            return self.scope_shape(team).of(&template.outline());
        }
        // The result is the output of the last step that ran.
        let last_sure = self.steps.iter().rposition(|step| step.when.is_none()).unwrap_or(0);
        Shape::Either((last_sure..self.steps.len()).map(|step| self.output_shape(step, team)).collect())
    }

    /// Refuses a field that a step's output cannot have.
    pub(super) fn check_names(&self, plan: &Plan, team: &[Agent]) -> Result<(), String> {
        let scope = self.scope_shape(team);
        for (reader, uses) in plan.readers() {
            // A condition would be false for every row without a word, even with a `default`.
            let in_condition = plan.condition_of(reader).into_iter().flat_map(|condition| &condition.uses().reads);
            for read in uses.required().chain(in_condition).filter(|read| read.field() == "steps") {
                scope.check(read).map_err(|why| format!("{}: {why}", plan.name_of(reader)))?;
            }
        }
        Ok(())
    }

    fn scope_shape(&self, team: &[Agent]) -> Shape {
        let entry = |position| Shape::object([("output", self.output_shape(position, team))]);
        let steps = self.steps.iter().enumerate().map(|(position, step)| (&step.name, entry(position)));
        Shape::object([("steps", Shape::object(steps))])
    }

    fn output_shape(&self, position: usize, team: &[Agent]) -> Shape {
        let step = &self.steps[position];
        let one = match &step.work {
            Work::Agent(agent) => answer_shape(agent, team),
            Work::Tool(tool) => tool.data_shape(),
        };
        if step.for_each.is_some() { Shape::List(Box::new(one)) } else { one }
    }
}
