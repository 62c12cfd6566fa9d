//! A job's scores: expressions over a result line, with or without the verdict of a judge.

mod setup;

use async_trait::async_trait;
use serde_json::{Value, json};

pub(super) use self::setup::scores;
use crate::agent::{FailureKind, JUDGE_PREFIX, Scoring, TaskResult};
use crate::media::{AttachTemplates, Attachment, resolve};
use crate::runtime::{FlowNeeds, Halt, Scorer, StepRunner, Verdicts};
use crate::store::sqlite::format::fingerprint;
use crate::template::{Data, Formula, JsonTemplate};
use crate::text::{excerpt, list};
use crate::tool::Tool;
use crate::usage::Spend;

const MAX_VALUE_CHARS: usize = 60;
const FIELDS_IN_PROBLEM: usize = 20;

pub(crate) struct Scores {
    scores: Vec<Score>,
    version: i64,
}

struct Score {
    name: String,
    value: Formula,
    /// The fields of the row that `value` cannot do without.
    needed_inputs: Vec<String>,
    on_failure: f64,
    judge: Option<Judge>,
}

struct Judge {
    who: Who,
    /// The prompt or the arguments.
    question: JsonTemplate,
    /// A hash of what decides its verdict besides the question: its model, its system prompt and so on.
    version: i64,
}

enum Who {
    /// With its `attach`, which can name the attachments of the task.
    Agent(String, AttachTemplates),
    Tool(Box<Tool>),
}

impl Scores {
    pub(super) fn names(&self) -> Vec<&str> {
        self.scores.iter().map(|score| score.name.as_str()).collect()
    }

    pub(super) fn has_judges(&self) -> bool {
        self.scores.iter().any(|score| score.judge.is_some())
    }

    /// The scores of a stored line, unless a judge has to be asked.
    pub(super) fn without_judges(&self, line: Value) -> Option<Scoring> {
        if self.has_judges() && line["error"].is_null() {
            return None;
        }
        Some(self.score_line(line, &Verdicts::new()))
    }

    fn score_line(&self, mut line: Value, verdicts: &Verdicts) -> Scoring {
        let mut scoring = Scoring { version: self.version, ..Scoring::default() };
        let has_failed = !line["error"].is_null();
        // Each score sees those before it.
        line["scores"] = json!({});
        for score in &self.scores {
            let outcome = if has_failed {
                number(score.on_failure).ok_or_else(|| "the task failed".to_owned())
            } else if score.judge.is_none() {
                score.evaluate(&line)
            } else if let Some(verdict) = verdicts.get(&score.name) {
                verdict.clone().and_then(|verdict| {
                    line["verdict"] = verdict;
                    score.evaluate(&line)
                })
            } else {
                // The next run is to ask.
                scoring.version = 0;
                Err("its judge was cancelled".to_owned())
            };
            let value = outcome.unwrap_or_else(|problem| {
                scoring.problems.insert(score.name.clone(), problem);
                Value::Null
            });
            line["scores"][&score.name] = value.clone();
            scoring.scores.insert(score.name.clone(), value);
        }
        scoring
    }
}

impl Score {
    fn evaluate(&self, line: &Value) -> Result<Value, String> {
        let input = &line["input"];
        if let Some(field) = self.needed_inputs.iter().find(|&field| input.get(field).is_none()) {
            let fields = input.as_object().into_iter().flat_map(|fields| fields.keys()).take(FIELDS_IN_PROBLEM);
            return Err(format!("the row has no field `{field}`; its fields are: {}", list(fields)));
        }
        let value = self.value.value(line).map_err(|error| error.to_string())?;
        as_score(&value).ok_or_else(|| {
            format!("its value is neither a number, true nor false: {}", excerpt(&value.to_string(), MAX_VALUE_CHARS))
        })
    }
}

/// Text counts too, since that is how a judge without an output schema answers.
fn as_score(value: &Value) -> Option<Value> {
    match value {
        Value::Bool(holds) => Some(u8::from(*holds).into()),
        Value::Number(_) => Some(value.clone()),
        Value::String(text) => match text.trim().to_lowercase().as_str() {
            "true" => Some(1.into()),
            "false" => Some(0.into()),
            text => number(text.parse().ok()?),
        },
        _ => None,
    }
}

/// A whole number is written without a fraction.
fn number(value: f64) -> Option<Value> {
    let whole = value as i32;
    if f64::from(whole) == value { Some(whole.into()) } else { serde_json::Number::from_f64(value).map(Value::Number) }
}

impl Judge {
    async fn ask(&self, steps: &dyn StepRunner, score: &str, line: &Value) -> Result<Result<Value, String>, Halt> {
        let question = match self.question.fill(&Data::new(line)) {
            Ok(question) => question,
            Err(error) => return Ok(Err(format!("the question for its judge cannot be made: {error}"))),
        };
        if let Err(why) = crate::schema::check_depth(&question) {
            return Ok(Err(format!("the question for its judge cannot be kept: {why}")));
        }
        // The score's name is left out, so that renaming it, or sharing a verdict between scores, costs nothing.
        let step = format!("{JUDGE_PREFIX}{:016x}", fingerprint(&json!([self.version, question])));
        let verdict = match &self.who {
            Who::Agent(agent, attach) => match judges_attachments(attach, line, steps.attachments()) {
                Ok(attachments) => {
                    steps.agent_step(&step, agent, question.as_str().unwrap_or_default(), attachments).await
                }
                Err(why) => return Ok(Err(why)),
            },
            Who::Tool(tool) => steps.tool_step(&step, &tool.spec.name, &question).await,
        };
        match verdict {
            Ok(verdict) => Ok(Ok(verdict)),
            Err(Halt::Failed(error)) if error.kind != FailureKind::Cancelled => {
                Ok(Err(Scoring::judge_failure(score, &error)))
            }
            Err(halt) => Err(halt),
        }
    }
}

fn judges_attachments(attach: &AttachTemplates, line: &Value, known: &[Attachment]) -> Result<Vec<Attachment>, String> {
    if attach.is_empty() {
        return Ok(Vec::new());
    }
    let references = attach.references(&Data::new(line))?;
    references.iter().map(|reference| resolve(reference, known, None).map_err(|error| error.to_string())).collect()
}

#[async_trait]
impl Scorer for Scores {
    fn version(&self) -> i64 {
        self.version
    }

    fn needs(&self) -> FlowNeeds {
        let mut needs = FlowNeeds { agents: Vec::new(), tools: Vec::new(), cap: Spend::UNLIMITED };
        for judge in self.scores.iter().filter_map(|score| score.judge.as_ref()) {
            match &judge.who {
                Who::Agent(agent, _) => needs.agents.push((agent.clone(), 1)),
                Who::Tool(tool) => needs.tools.push((**tool).clone()),
            }
        }
        needs
    }

    async fn ask_judges(&self, steps: &dyn StepRunner, result: &TaskResult) -> Result<Verdicts, Halt> {
        let mut verdicts = Verdicts::new();
        if result.error.is_some() || !self.has_judges() {
            return Ok(verdicts);
        }
        let line = json!(result);
        for score in &self.scores {
            if let Some(judge) = &score.judge {
                verdicts.insert(score.name.clone(), judge.ask(steps, &score.name, &line).await?);
            }
        }
        Ok(verdicts)
    }

    fn score(&self, result: &TaskResult, verdicts: &Verdicts) -> Scoring {
        self.score_line(json!(result), verdicts)
    }
}
