//! A rough cost of a job, from its prompts alone.

use super::prepared::PreparedJob;
use crate::agent::{Agent, CompiledAgent, InputSize};
use crate::job::spec::JobSpec;
use crate::runtime::Scorer;
use crate::usage::{Usage, Usd};

/// What the cheap end takes a task to be: one short reply.
const SHORT_REPLY_TOKENS: u64 = 20;
/// What the expensive end takes it to be: several long replies, each with tool results.
const LONG_REPLY_TOKENS: u64 = 800;
const RESULT_TOKENS: u64 = 500;
const MANY_TURNS: u64 = 5;

/// The size of a task file.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TaskSizes {
    pub(crate) tasks: u64,
    /// Of all their prompts.
    pub(crate) bytes: u64,
    /// The rows that would send the same as an earlier one, and their part of the bytes.
    pub(crate) duplicates: u64,
    pub(crate) duplicate_bytes: u64,
}

impl TaskSizes {
    pub(crate) fn of_duplicates(self) -> Self {
        Self { tasks: self.duplicates, bytes: self.duplicate_bytes, ..Self::default() }
    }

    pub(crate) fn without_duplicates(self) -> Self {
        Self { tasks: self.tasks - self.duplicates, bytes: self.bytes - self.duplicate_bytes, ..Self::default() }
    }
}

pub(crate) struct Estimate {
    /// Of the first request of each agent and judge of every task.
    pub(crate) input_tokens: u64,
    /// The cheap and the expensive end. `None` if a model has no price.
    pub(crate) range: Option<(Usd, Usd)>,
}

impl PreparedJob {
    /// Of the chosen variants together, with the `sizes` of each. Each agent that a task is sure to use, as a step or
    /// a judge too, is taken to get the task's prompt.
    pub(crate) fn estimate(&self, sizes: impl IntoIterator<Item = TaskSizes>) -> Estimate {
        let mut estimate = Estimate { input_tokens: 0, range: Some((Usd::ZERO, Usd::ZERO)) };
        for (position, sizes) in sizes.into_iter().enumerate() {
            match self.chosen_variants.get(position).and_then(|name| self.variant(name)) {
                Some(variant) => self.add_to(&mut estimate, &variant.spec, &variant.agents, sizes),
                None => self.add_to(&mut estimate, &self.spec, &self.agents, sizes),
            }
        }
        estimate
    }

    fn add_to(&self, estimate: &mut Estimate, spec: &JobSpec, agents: &[Agent], sizes: TaskSizes) {
        let team = [agents, &self.judges].concat();
        for name in self.leading_agents(spec) {
            let Some(agent) = team.iter().find(|agent| agent.name() == name) else { continue };
            let Ok(compiled) = CompiledAgent::compile(agent, &team) else { continue };
            let input = InputSize::uncounted(&compiled, sizes.bytes / sizes.tasks.max(1)).likely;
            estimate.input_tokens += input * sizes.tasks;
            let turns = if compiled.callables.is_empty() { 1 } else { MANY_TURNS.min(agent.max_turns.into()) };
            let low = cost_of_turns(agent, input, 1, SHORT_REPLY_TOKENS);
            let high = cost_of_turns(agent, input, turns, LONG_REPLY_TOKENS);
            estimate.range = match (estimate.range, low.zip(high)) {
                (Some(sum), Some((low, high))) => Some((sum.0 + low * sizes.tasks, sum.1 + high * sizes.tasks)),
                _ => None,
            };
        }
    }

    fn leading_agents(&self, spec: &JobSpec) -> Vec<String> {
        let mut names = Vec::from_iter(spec.entry.clone());
        if let Some(workflow) = spec.entry.as_ref().and_then(|entry| spec.file.workflows.get(entry)) {
            names.extend(workflow.steps.values().filter_map(|step| step.agent.clone()));
        }
        if let Some(scores) = self.scores() {
            names.extend(scores.needs().agents.into_iter().map(|(name, _)| name));
        }
        names
    }
}

fn cost_of_turns(agent: &Agent, first_input: u64, turns: u64, reply_tokens: u64) -> Option<Usd> {
    let price = agent.model().price?;
    let output = reply_tokens.min(agent.max_output_tokens);
    let cost = (0..turns).map(|turn| price.of(&Usage::new(first_input + turn * (output + RESULT_TOKENS), output)));
    Some(cost.sum::<Usd>().min(agent.cap.usd))
}
