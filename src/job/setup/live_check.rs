//! Tries each model of a job with one real request, within a small budget.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexMap;

use super::PreparedJob;
use crate::agent::{Agent, CompiledAgent, Role, Start};
use crate::job::data::tasks::Tasks;
use crate::job::{JobError, Result};
use crate::media::Attachment;
use crate::model::{Model, Tier};
use crate::runtime::{ModelTrial, Trial};
use crate::text::list;
use crate::transcript::{Message, UserInput};
use crate::usage::Usd;

const DEFAULT_BUDGET: f64 = 0.25;
/// For an agent that does not get a row's own prompt.
const SAMPLE_PROMPT: &str = "This request only tests the connection. Reply with a short example of an answer.";
const SAMPLE_IMAGE: &[u8] = include_bytes!("../../../config/scans/receipts/bakery.png");
const SAMPLE_PDF: &[u8] = include_bytes!("../../../config/scans/receipts/stationer.pdf");

/// A request that a model could be tried with.
struct Candidate<'a> {
    trial: Trial<'a>,
    description: String,
    /// Why it goes without the agent's attachments.
    refused_file: Option<String>,
}

impl PreparedJob {
    /// Sends one real request to each model that the job can use, with an agent's tools and schema. No tool runs and
    /// nothing is stored. The first of `tasks` gives the prompt and the attachments. The requests together cost at
    /// most `budget`, or else $0.25.
    ///
    /// # Errors
    ///
    /// If a row cannot be used. What a model refuses is in its [`ModelTrial`].
    pub async fn check_live(&self, tasks: Option<Tasks>, budget: Option<Usd>) -> Result<Vec<ModelTrial>> {
        let first_task = tasks.map(|tasks| self.measure_tasks(tasks)).transpose()?.map(|(_, first)| first);
        self.try_models(first_task.as_ref(), budget, None, |_| ()).await
    }

    /// The `chosen` agent makes the request to each of its models.
    pub(crate) async fn try_models(
        &self,
        first_task: Option<&Start>,
        budget: Option<Usd>,
        chosen: Option<&str>,
        mut on_outcome: impl FnMut(&ModelTrial),
    ) -> Result<Vec<ModelTrial>> {
        let mut left = budget.unwrap_or(Usd::new(DEFAULT_BUDGET).min(self.budget().unwrap_or(Usd::MAX)));
        let models = self.agents_by_model(chosen);
        let team: Vec<_> = self.builder.agents().cloned().collect();
        let compile = |(_, agents): &(_, Vec<&Agent>)| CompiledAgent::compile(agents[0], &team);
        let compiled: Vec<_> = models.values().map(compile).collect::<Result<_, _>>().map_err(JobError::new)?;
        let mut plans = Vec::new();
        for ((model, _), compiled) in models.values().zip(&compiled) {
            plans.push(self.candidates(compiled, model, first_task)?);
        }

        let mut outcomes = Vec::new();
        for (position, (model, agents)) in models.values().enumerate() {
            let later = &plans[position + 1..];
            let kept_for_later: Usd =
                later.iter().map(|candidates| least_cost(candidates)).filter(|&least| least <= left).sum();
            let own = (left - kept_for_later).max(least_cost(&plans[position])).min(left);
            let mut outcome = try_model(model, &plans[position], own, later.len() as u64).await;
            left -= outcome.spent;
            (outcome.model, outcome.agent) = (model.name().to_owned(), agents[0].name().to_owned());
            // A run passes over a fallback that cannot take a row's files, but refuses the row for a first model.
            if let Some(why) = plans[position][0].refused_file.clone() {
                if agents[0].models_as(Role::Member).any(|member| member.name == model.name) {
                    outcome.failure.get_or_insert(why);
                } else {
                    outcome.warnings.push(why);
                }
            }
            if agents[0].tier == Tier::Batch {
                outcome.findings.push("Not tried: batches, which may take a day".to_owned());
            }
            if agents.len() > 1 {
                let names = list(agents[1..].iter().map(|agent| agent.name()));
                outcome.findings.push(format!("Not tried: the requests of {names}; choose one with --agent"));
            }
            on_outcome(&outcome);
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    /// Each model with the agents that use it, of which the one that asks most of a provider comes first.
    fn agents_by_model(&self, chosen: Option<&str>) -> IndexMap<&str, (&Model, Vec<&Agent>)> {
        let mut models = IndexMap::<_, (_, Vec<&Agent>)>::new();
        for agent in self.builder.agents() {
            for model in agent.models() {
                models.entry(model.name()).or_insert((model, Vec::new())).1.push(agent);
            }
        }
        for (_, agents) in models.values_mut() {
            let mut names = HashSet::new();
            agents.retain(|agent| names.insert(agent.name()));
            agents.sort_by_key(|agent| {
                let is = |name: Option<&str>| name == Some(agent.name());
                let has_tools = !(agent.tools.is_empty() && agent.subagents.is_empty() && agent.handoffs.is_empty());
                let has_schema = agent.options.output_schema.is_some();
                Reverse((is(chosen), self.attaches_for(agent), has_tools, has_schema, is(self.spec.entry.as_deref())))
            });
        }
        models
    }

    /// Whether the agent attaches files itself, or is given them as a step of the job's workflow.
    fn attaches_for(&self, agent: &Agent) -> bool {
        let workflow = self.task_factory().ok().filter(|factory| factory.workflow.is_some());
        let mut readers = workflow.and_then(|factory| factory.attacher.as_ref()).into_iter().flat_map(|to| &to.models);
        self.task_factories.get(agent.name()).is_some_and(|factory| factory.attaches())
            || readers.any(|model| model.name == agent.model().name)
    }

    fn candidates<'a>(
        &self,
        compiled: &'a CompiledAgent,
        model: &'a Model,
        first_task: Option<&Start>,
    ) -> Result<Vec<Candidate<'a>>> {
        let candidate = |(source, input): (_, UserInput)| {
            let refused_file = input.attachments().iter().find_map(|file| model.check_attachment(file).err());
            let input = if refused_file.is_some() { UserInput::from(&*input) } else { input };
            let description = describe_request(compiled, source, input.attachments());
            Candidate { trial: Trial::new(compiled, model, Message::User(input)), description, refused_file }
        };
        Ok(self.inputs(&compiled.agent, first_task)?.into_iter().map(candidate).collect())
    }

    /// What to send: the first row if it is for this agent, and then a sample, in case that row costs too much.
    fn inputs(&self, agent: &Agent, first_task: Option<&Start>) -> Result<Vec<(&'static str, UserInput)>> {
        let attaches = self.attaches_for(agent);
        let files = first_task.filter(|_| attaches).map_or(&[][..], |task| &task.attachments);
        let sample = if files.iter().any(Attachment::is_pdf) { SAMPLE_PDF } else { SAMPLE_IMAGE };
        let sample = attaches.then(|| Attachment::from_bytes(sample)).transpose().map_err(JobError::new)?;
        let own = match first_task {
            Some(task) if *task.agent == *agent.name() && (!attaches || !files.is_empty()) => {
                Some(("the first row", UserInput::new(task.prompt.clone(), files)))
            }
            _ if !files.is_empty() => Some(("a sample prompt", UserInput::new(SAMPLE_PROMPT.into(), files))),
            _ => None,
        };
        Ok(own
            .into_iter()
            .chain([("a sample prompt", UserInput::new(SAMPLE_PROMPT.into(), sample.as_slice()))])
            .collect())
    }
}

fn least_cost(candidates: &[Candidate<'_>]) -> Usd {
    candidates.iter().map(|candidate| candidate.trial.least_worst_case()).min().unwrap_or_default()
}

/// Sends the first candidate that fits into `budget`, and shares what is spare with the `later` models.
async fn try_model(model: &Model, candidates: &[Candidate<'_>], budget: Usd, later: u64) -> ModelTrial {
    let mut outcome = ModelTrial::default();
    let Some(candidate) = candidates.iter().find(|candidate| candidate.trial.least_worst_case() <= budget) else {
        let remedy = if model.price.is_some() { "raise --budget" } else { "set its `price`, which may be 0" };
        let least = least_cost(candidates);
        outcome.failure = Some(format!("not tried, since a request may cost {least} and {budget} is left; {remedy}"));
        return outcome;
    };
    outcome.findings.push(candidate.description.clone());
    let least = candidate.trial.least_worst_case();
    candidate.trial.run(least + Usd::from_picos((budget - least).picos() / (later + 1)), &mut outcome).await;
    outcome
}

fn describe_request(compiled: &CompiledAgent, source: &str, files: &[Attachment]) -> String {
    let mut parts = vec![source.to_owned()];
    if !compiled.callables.is_empty() {
        parts.push("the tools".to_owned());
    }
    parts.extend(compiled.output.as_ref().map(|_| "the output schema".to_owned()));
    parts.extend(files.first().map(|file| match files.len() {
        1 => format!("an attachment ({})", file.media_type()),
        count => format!("{count} attachments"),
    }));
    format!("Sent: {}", list(parts))
}
