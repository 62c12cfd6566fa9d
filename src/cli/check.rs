//! `regie check`.

use super::Outcome;
use super::args::CheckArgs;
use super::terminal::{count, print, say};
use crate::job::{JobError, PreparedJob};
use crate::text::{excerpt, list};

pub(super) async fn check(args: CheckArgs) -> Outcome {
    let job = args.job.load()?.everything().prepare().await?;
    job.warnings().iter().for_each(|warning| say(format!("warning: {warning}")));
    let described = describe(&job, &args);
    job.close().await;
    print(described?)
}

fn describe(job: &PreparedJob, args: &CheckArgs) -> Result<String, JobError> {
    let tasks = args.tasks.tasks().map(|tasks| job.check_tasks(tasks)).transpose()?;
    if args.mermaid {
        let charts: Vec<_> = job.workflows.iter().map(|workflow| workflow.to_mermaid()).collect();
        return if charts.is_empty() {
            Err(JobError::new("the job has no workflow to draw"))
        } else {
            Ok(charts.join("\n"))
        };
    }
    let mut lines = Vec::new();
    for agent in &job.agents {
        let price = if agent.model.price.is_some() { "" } else { " (price unknown)" };
        let tools = agent.tools.iter().map(|tool| &tool.spec.name).chain(&agent.subagents).cloned();
        let tools = tools
            .chain(agent.handoffs.iter().map(|name| format!("transfer_to_{name}")))
            .chain(agent.ask_user.then(|| "ask_user".to_owned()));
        lines.push(format!("agent {}: {}{price}; tools: {}", agent.name(), agent.model.name(), list(tools)));
    }
    let is_workflow = |name: &&String| job.agents.iter().all(|agent| agent.name() != *name);
    lines.extend(job.task_factories.keys().filter(is_workflow).map(|name| format!("workflow {name}")));
    for tool in job.tools() {
        let parameters =
            tool.spec.input_schema["properties"].as_object().into_iter().flat_map(|all| all.keys().map(String::as_str));
        let notes = [(tool.policy.approval, " [needs approval]"), (tool.policy.idempotent, " [idempotent]")];
        let notes: String = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
        let description = excerpt(tool.spec.description.lines().next().unwrap_or_default(), 100);
        lines.push(format!(
            "tool {}({}){notes}: {description}",
            tool.spec.name,
            parameters.collect::<Vec<_>>().join(", ")
        ));
    }
    lines.push(match tasks {
        Some(tasks) => format!("The job and its {} are valid.", count(tasks, "task")),
        None => "The job is valid.".to_owned(),
    });
    Ok(lines.join("\n"))
}
