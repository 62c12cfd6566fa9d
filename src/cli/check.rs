//! `regie check`.

use super::args::CheckArgs;
use super::format::{count, indent};
use super::scores::points;
use super::terminal::{print, say, warn};
use super::{Exit, Outcome};
use crate::agent::{Agent, Role};
use crate::job::{JobError, ModelTrial, PreparedJob, Result, TaskSizes};
use crate::text::{excerpt, list};
use crate::tool::Tool;
use crate::usage::Usd;

const MAX_DESCRIPTION_CHARS: usize = 100;

pub(super) async fn check(args: CheckArgs) -> Outcome {
    let job = args.experiment.apply(args.job.load()?).everything();
    let job = if args.experiment.has_variants() { job } else { job.variants(["all"]) }.prepare().await?;
    for warning in job.warnings() {
        warn(warning);
    }
    let outcome = check_prepared(&job, &args).await;
    job.close().await;
    outcome
}

async fn check_prepared(job: &PreparedJob, args: &CheckArgs) -> Outcome {
    let (sizes, first_task) = args.tasks.tasks().map(|tasks| job.measure_tasks(tasks)).transpose()?.unzip();
    // All variants are validated, but the cost is that of the run with the same options.
    let sizes = sizes.as_deref().map(|sizes| if args.experiment.has_variants() { sizes } else { &sizes[..1] });
    print(if args.mermaid { flowcharts(job)? } else { describe(job, sizes) })?;
    if !args.live {
        return Ok(Exit::Done);
    }
    say("Sending one request to each model...");
    // If the output is lost, the last line says so.
    let show = |trial: &ModelTrial| drop(print(describe_trial(trial)));
    let trials = job.try_models(first_task.as_ref(), args.job.budget, args.job.agent.as_deref(), show).await?;
    print(summarize(&trials))?;
    Ok(if trials.iter().all(|trial| trial.failure.is_none()) { Exit::Done } else { Exit::SomeFailed })
}

fn describe_trial(ModelTrial { model, agent, failure, findings, warnings, .. }: &ModelTrial) -> String {
    let verdict = match failure {
        Some(_) => "FAILED",
        None if warnings.is_empty() => "works",
        None => "works, with warnings",
    };
    let mut lines = Vec::from_iter(failure.iter().map(|why| format!("Cause: {why}")));
    lines.extend_from_slice(findings);
    lines.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    format!("\n{model}, for agent {agent}: {verdict}\n{}", indent(&lines.join("\n"), "  "))
}

fn summarize(trials: &[ModelTrial]) -> String {
    let working = trials.iter().filter(|trial| trial.failure.is_none()).count();
    let cost: Usd = trials.iter().filter_map(|trial| trial.cost_usd).sum();
    let has_unpriced = trials.iter().any(|trial| trial.failure.is_none() && trial.cost_usd.is_none());
    let besides = if has_unpriced { ", besides the models without a price" } else { "" };
    let models = count(trials.len() as u64, "model");
    format!("\n{working} of {models} worked. The check cost {cost}{besides}.")
}

fn describe(job: &PreparedJob, sizes: Option<&[TaskSizes]>) -> String {
    let mut lines: Vec<String> = job.team().iter().map(describe_agent).collect();
    for name in job.task_factories.keys() {
        let is_agent = job.agents.iter().any(|agent| agent.name() == name);
        if !is_agent {
            lines.push(format!("workflow {name}"));
        }
    }
    lines.extend(job.tools().iter().map(describe_tool));
    if !job.variants.is_empty() {
        lines.push(format!("variants: {}", list(&job.chosen_variants)));
    }
    if let Some(sizes) = sizes {
        let dedupes = job.spec.file.job.dedupe;
        let estimate = job.estimate(sizes.iter().map(|&all| if dedupes { all.without_duplicates() } else { all }));
        let cost = match estimate.range {
            Some((low, high)) => format!("roughly {low} with short answers, to {high} with long ones and tool calls"),
            None => "unknown, since a model has no price".to_owned(),
        };
        let of_several = if sizes.len() > 1 { format!(" of {} variants", sizes.len()) } else { String::new() };
        lines.push(format!("Input: about {} in the first requests", count(estimate.input_tokens, "token")));
        lines.push(format!("Cost{of_several}: {cost}; `regie run --sample 200` measures it"));
        lines.extend(describe_duplicates(job, sizes));
    }
    lines.push(match sizes {
        Some(sizes) => format!("The job and its {} are valid.", count(sizes[0].tasks, "task")),
        None => "The job is valid.".to_owned(),
    });
    lines.join("\n")
}

fn describe_duplicates(job: &PreparedJob, sizes: &[TaskSizes]) -> Option<String> {
    let duplicates = Some(sizes[0].of_duplicates()).filter(|duplicates| duplicates.tasks > 0)?;
    let share = points(duplicates.bytes as f64 / sizes[0].bytes.max(1) as f64);
    let saved = job.estimate(sizes.iter().map(|all| all.of_duplicates()));
    let range = saved.range.map(|(low, high)| format!(", or roughly {low} to {high}"));
    let saves = if job.spec.file.job.dedupe { "`dedupe` saves" } else { "--dedupe would save" };
    Some(format!(
        "Duplicates: {} would send the same as an earlier one; {saves} {share}% of the input{}",
        count(duplicates.tasks, "row"),
        range.unwrap_or_default()
    ))
}

fn flowcharts(job: &PreparedJob) -> Result<String> {
    if job.workflows.is_empty() {
        return Err(JobError::new("the job has no workflow to draw"));
    }
    let charts: Vec<_> = job.workflows.iter().map(|workflow| workflow.to_mermaid()).collect();
    Ok(charts.join("\n"))
}

fn describe_agent(agent: &Agent) -> String {
    let mut tools: Vec<String> = agent.tools.iter().map(|tool| tool.spec.name.clone()).collect();
    tools.extend(agent.subagents.iter().cloned());
    tools.extend(agent.handoffs.iter().map(|name| format!("transfer_to_{name}")));
    if agent.ask_user {
        tools.push("ask_user".to_owned());
    }
    let price = if agent.model().price.is_some() { "" } else { " (price unknown)" };
    let models = list(agent.models_as(Role::Member).map(|model| model.name()));
    let mut text = format!("agent {}: {models}{price}; tools: {}", agent.name(), list(&tools));
    for model in agent.models_as(Role::Member).chain(agent.models_as(Role::Fallback)) {
        let gaps = model.not_enforced(&agent.options, !tools.is_empty());
        if !gaps.is_empty() {
            let (name, gaps) = (model.name(), list(gaps));
            text += &format!("\n  Of its output schema, {name} does not enforce {gaps}. Regie checks each answer.");
        }
    }
    text
}

fn describe_tool(tool: &Tool) -> String {
    let parameters: Vec<&str> = match tool.spec.input_schema["properties"].as_object() {
        Some(properties) => properties.keys().map(String::as_str).collect(),
        None => Vec::new(),
    };
    let approval = if tool.policy.approval { " [needs approval]" } else { "" };
    let idempotent = if tool.policy.idempotent { " [idempotent]" } else { "" };
    let description = excerpt(tool.spec.description.lines().next().unwrap_or_default(), MAX_DESCRIPTION_CHARS);
    format!("tool {}({}){approval}{idempotent}: {description}", tool.spec.name, parameters.join(", "))
}
