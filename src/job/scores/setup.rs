//! From `[scores]` to scores.

use std::fmt::Display;

use serde_json::json;

use super::{Judge, Score, Scores, Who};
use crate::agent::Agent;
use crate::job::agents::attach_templates;
use crate::job::condition::check_names;
use crate::job::error::JobError;
use crate::job::file::ScoreTable;
use crate::job::fingerprints::judge_parts;
use crate::job::load::Job;
use crate::job::tools::ToolSetup;
use crate::store::sqlite::format::fingerprint;
use crate::template::{Formula, JsonTemplate, Template};

/// `None` if the job has none. `team` holds every judge.
pub(in crate::job) async fn scores(
    job: &Job,
    team: &[Agent],
    tools: &mut ToolSetup<'_>,
) -> Result<Option<Scores>, JobError> {
    let mut scores: Vec<Score> = Vec::new();
    let mut definitions = Vec::new();
    for (name, table) in &job.file.scores {
        let judge = judge(job, name, table, team, tools).await?;
        let source = match (&table.value, &judge) {
            (Some(source), _) => source.as_str(),
            (None, Some(_)) => "verdict",
            (None, None) => return Err(invalid(job, name, "", "it needs a `value`, an `agent` or a `tool`")),
        };
        let value = Formula::comparing_loosely(source).map_err(|error| invalid(job, name, "value", error))?;
        let earlier: Vec<&str> = scores.iter().map(|score| score.name.as_str()).collect();
        let more: &[&str] = if judge.is_some() { &["verdict"] } else { &[] };
        check_names(value.paths(), more, &earlier).map_err(|why| invalid(job, name, "value", why))?;

        definitions.push(json!([name, table, judge.as_ref().map(|judge| judge.version)]));
        let needed_inputs = needed_inputs(source, &value);
        scores.push(Score { name: name.clone(), value, needed_inputs, on_failure: table.on_failure, judge });
    }
    Ok((!scores.is_empty()).then(|| Scores { scores, version: fingerprint(&definitions.into()) }))
}

fn invalid(job: &Job, name: &str, key: &str, why: impl Display) -> JobError {
    job.error(&["scores", name, key], format!("score `{name}`: {why}"))
}

/// A missing field equals nothing, so a misspelt one would score every row 0. An expression that asks whether
/// a field is there is trusted to know.
fn needed_inputs(source: &str, value: &Formula) -> Vec<String> {
    if source.contains("defined") || source.contains("default") {
        return Vec::new();
    }
    let field_of = |path: String| Some(path.strip_prefix("input.")?.split('.').next()?.to_owned());
    value.paths().filter_map(field_of).filter(|field| !source.contains(&format!("input.{field}("))).collect()
}

async fn judge(
    job: &Job,
    name: &str,
    table: &ScoreTable,
    team: &[Agent],
    tools: &mut ToolSetup<'_>,
) -> Result<Option<Judge>, JobError> {
    let (key, judge) = match (&table.agent, &table.tool) {
        (None, None) if table.prompt.is_none() && table.arguments.is_none() => return Ok(None),
        (Some(agent), None) if table.arguments.is_none() => ("prompt", agent_judge(job, name, table, agent, team)?),
        (None, Some(tool)) if table.prompt.is_none() && !tool.contains('*') => {
            // A name without `*` selects exactly one tool, or fails.
            let tool = tools.select(std::slice::from_ref(tool), &["scores", name, "tool"]).await?.remove(0);
            let arguments = table.arguments.clone().unwrap_or_default().into();
            let question = JsonTemplate::compile(&arguments).map_err(|error| invalid(job, name, "arguments", error))?;
            let version = fingerprint(&json!([tool.spec, tools.code_version(&tool.spec.name)]));
            ("arguments", Judge { who: Who::Tool(Box::new(tool)), question, version })
        }
        _ => {
            let why = "a judge is either an `agent` with a `prompt`, or one `tool` with `arguments`";
            return Err(invalid(job, name, "", why));
        }
    };
    check_names(judge.question.paths(), &[], &[]).map_err(|why| invalid(job, name, key, why))?;
    Ok(Some(judge))
}

fn agent_judge(job: &Job, name: &str, table: &ScoreTable, agent: &str, team: &[Agent]) -> Result<Judge, JobError> {
    let own_prompt = job.agent_table(agent, &["scores", name, "agent"])?.prompt.as_deref();
    let Some(prompt) = table.prompt.as_deref().or(own_prompt) else {
        return Err(invalid(job, name, "", "its judge needs a `prompt`, such as \"Is this polite? {{ output }}\""));
    };
    let question = JsonTemplate::Text(Template::new(prompt).map_err(|error| invalid(job, name, "prompt", error))?);
    let attach = attach_templates(job, agent)?;
    check_names(attach.paths(), &[], &[]).map_err(|why| job.error(&["agents", agent, "attach"], why))?;
    let members = job.reached_from([agent])?;
    let parts: Vec<_> =
        team.iter().filter(|member| members.contains(member.name())).map(|member| judge_parts(job, member)).collect();
    Ok(Judge { who: Who::Agent(agent.to_owned(), attach), question, version: fingerprint(&json!(parts)) })
}
