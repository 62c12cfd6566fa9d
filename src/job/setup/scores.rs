//! From `[scores]` to scores.

use std::fmt::Display;

use serde_json::{Value, json};

use super::agents::attach_templates;
use super::older_stores::{FORMER_JUDGE_KEYS, former_judge_parts, former_spec};
use super::{ToolSetup, judge_code};
use crate::agent::{Agent, answer_shape};
use crate::job::eval::{Judge, LineNames, Score, Scores, ScratchUse, Unseen, Who};
use crate::job::spec::{Builtin, JobSpec, ScoreTable, ToolTable};
use crate::job::{JobError, Result};
use crate::media::{self, AttachRoot, Documents};
use crate::store::sqlite::format::fingerprint;
use crate::template::{Formula, JsonTemplate, Shape, Template, Uses, VERDICT};

/// Part of the scores' version. Raise it when an expression comes to give another value, so that stores are rescored.
const RULES: u32 = 2;

/// `None` if the job has none. `team` holds every judge, and `output` is the shape of the answers.
pub(crate) async fn scores(
    job: &JobSpec,
    team: &[Agent],
    output: &Shape,
    tools: &mut ToolSetup<'_>,
) -> Result<Option<Scores>> {
    let mut scores: Vec<Score> = Vec::new();
    let mut columns = Unseen::default();
    let mut all = Uses::default();
    for (name, table) in &job.file.scores {
        let setup = Setup { job, name, table, team };
        let judge = setup.judge(tools).await?;
        let earlier: Vec<&str> = scores.iter().map(|score| score.name.as_str()).collect();
        let (score, uses) = setup.score(judge, output, &earlier)?;
        columns.extend(Unseen::columns(&uses, &format!("score `{name}`")));
        all.add(&uses);
        scores.push(score);
    }
    let judges = || scores.iter().map(|score| score.judge.as_ref());
    let definitions = job.file.scores.iter().zip(judges());
    let definitions: Vec<_> = definitions
        .map(|((name, table), judge)| json!([name, table, judge.map(|judge| judge.former_version)]))
        .collect();
    let code: Vec<_> = judges().map(|judge| judge.map(|judge| (judge.version, judge.code))).collect();
    let root = job.attach_root().map(AttachRoot::at);
    Ok((!scores.is_empty()).then(|| Scores {
        scores: scores.into(),
        version: fingerprint(&json!([RULES, definitions, code])),
        former_version: fingerprint(&definitions.into()),
        columns,
        reads_files: !all.files.is_empty(),
        reads_spending: ["usage", "cost_usd", "cost_estimated", "judge_cost_usd"].iter().any(|field| all.has(field)),
        files: media::files(Documents::new(), root.clone()),
        root,
    }))
}

/// One `[scores.NAME]`.
struct Setup<'a> {
    job: &'a JobSpec,
    name: &'a str,
    table: &'a ScoreTable,
    team: &'a [Agent],
}

impl Setup<'_> {
    fn invalid(&self, key: &str, why: impl Display) -> JobError {
        self.job.error(&["scores", self.name, key], format!("score `{}`: {why}", self.name))
    }

    /// Also gives all that the score reads.
    fn score(&self, judge: Option<Judge>, output: &Shape, earlier: &[&str]) -> Result<(Score, Uses)> {
        let source = match (&self.table.value, &judge) {
            (Some(source), _) => source.as_str(),
            (None, Some(_)) => VERDICT,
            (None, None) => return Err(self.invalid("", "it needs a `value`, an `agent` or a `tool`")),
        };
        let value = Formula::score(source).map_err(|error| self.invalid("value", error))?;
        let when = self.table.when.as_deref().map(Formula::condition).transpose();
        let when = when.map_err(|error| self.invalid("when", error))?;

        let mut all = Uses::default();
        let mut check = |key, names: &LineNames, uses: &Uses| {
            all.add(uses);
            names.check(uses).map_err(|why| self.invalid(key, why))
        };
        let mut names = LineNames::new(output.clone(), earlier);
        if let Some(when) = &when {
            check("when", &names, when.uses())?;
        }
        if let Some(Judge { who, question, .. }) = &judge {
            let verdict = match who {
                Who::Agent(agent, attach) => {
                    check("prompt", &names, &question.uses())?;
                    check("agent", &names, &attach.uses())?;
                    answer_shape(agent, self.team)
                }
                Who::Tool(tool) => {
                    check("arguments", &names, &question.uses())?;
                    tool.data_shape()
                }
            };
            names = names.with(VERDICT, verdict);
        }
        check("value", &names, value.uses())?;
        Ok((Score { name: self.name.to_owned(), value, when, on_failure: self.table.on_failure, judge }, all))
    }

    async fn judge(&self, tools: &mut ToolSetup<'_>) -> Result<Option<Judge>> {
        let table = self.table;
        match (&table.agent, &table.tool) {
            (None, None) if table.prompt.is_none() && table.arguments.is_none() => Ok(None),
            (Some(agent), None) if table.arguments.is_none() => self.agent_judge(agent).map(Some),
            (None, Some(tool)) if table.prompt.is_none() && !tool.contains('*') => {
                self.tool_judge(tool, tools).await.map(Some)
            }
            _ => Err(self.invalid("", "a judge is either an `agent` with a `prompt`, or one `tool` with `arguments`")),
        }
    }

    async fn tool_judge(&self, name: &String, tools: &mut ToolSetup<'_>) -> Result<Judge> {
        // A name without `*` selects exactly one tool, or fails.
        let tool = tools.select(std::slice::from_ref(name), &["scores", self.name, "tool"]).await?.remove(0);
        let arguments = self.table.arguments.clone().unwrap_or_default().into();
        let question = JsonTemplate::compile(&arguments).map_err(|error| self.invalid("arguments", error))?;
        let (table, code) = (self.job.file.tools.get(name), tools.code_version(name));
        let settings = table.map(|table| json!([table.select, table.error_when, table.root]));
        let versions = [json!([name, code, settings]), json!([former_spec(self.job, &tool), code])];
        Ok(self.with_tools(Who::Tool(Box::new(tool)), question, versions, table.as_slice()))
    }

    fn agent_judge(&self, agent: &str) -> Result<Judge> {
        let job = self.job;
        let own_prompt = job.agent_table(agent, &["scores", self.name, "agent"])?.prompt.as_deref();
        let Some(prompt) = self.table.prompt.as_deref().or(own_prompt) else {
            return Err(self.invalid("", "its judge needs a `prompt`, such as \"Is this polite? {{ output }}\""));
        };
        let question = JsonTemplate::Text(Template::new(prompt).map_err(|error| self.invalid("prompt", error))?);
        let who = Who::Agent(agent.to_owned(), attach_templates(job, agent)?);
        let names = job.reached_from([agent])?;
        let members = || self.team.iter().filter(|member| names.contains(member.name()));
        let former: Vec<_> = members().map(|member| former_judge_parts(job, member)).collect();
        let keys = members().flat_map(|member| job.keys_of_agent(member));
        let later = keys.filter(|(key, _)| !FORMER_JUDGE_KEYS.split(' ').any(|former| former == key));
        let current = former.iter().map(|parts| json!(parts)).chain(later.map(|key| json!(key))).collect();
        let tools: Vec<_> = self.tools_of(members()).collect();
        Ok(self.with_tools(who, question, [current, json!(former)], &tools))
    }

    /// `versions` are what the judge's version and its former one are hashes of.
    fn with_tools(&self, who: Who, question: JsonTemplate, versions: [Value; 2], tools: &[&ToolTable]) -> Judge {
        let file = &self.job.file;
        let workers = self.team.iter().filter(|agent| !self.job.judges.contains(agent.name()));
        let steps = file.workflows.values().flat_map(|workflow| workflow.steps.values());
        let of_steps = steps.filter_map(|step| file.tools.get(step.tool.as_ref()?));
        let is_written_to = self.tools_of(workers).chain(of_steps).any(ToolTable::is_for_writing_scratch);
        let scratch = if is_written_to { ScratchUse::Always } else { ScratchUse::IfFilesWereLeft };
        Judge {
            is_hosted: matches!((&who, tools), (Who::Tool(_), [tool]) if tool.hosted.is_some()),
            who,
            question,
            version: fingerprint(&versions[0]),
            former_version: fingerprint(&versions[1]),
            code: judge_code::digest(tools.iter().copied(), &self.job.folder),
            scratch: tools.iter().any(|tool| tool.sees_scratch()).then_some(scratch),
        }
    }

    fn tools_of<'t>(&'t self, agents: impl Iterator<Item = &'t Agent>) -> impl Iterator<Item = &'t ToolTable> {
        agents.flat_map(|agent| &agent.tools).filter_map(|tool| self.job.file.tools.get(&tool.spec.name))
    }
}

impl ToolTable {
    fn sees_scratch(&self) -> bool {
        match self.builtin {
            Some(Builtin::Fetch) => false,
            Some(_) => self.root.is_none(),
            None => self.command.is_some() && self.sandbox.is_some(),
        }
    }

    fn is_for_writing_scratch(&self) -> bool {
        matches!(self.builtin, Some(Builtin::Shell | Builtin::WriteFile | Builtin::EditFile)) && self.root.is_none()
    }
}
