//! A job's scores: expressions over a result line, with or without the verdict of a judge.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use serde_json::{Map, Value, json};

use super::{Judge, Unseen};
use crate::agent::{Scoring, TaskResult};
use crate::media::{self, AttachRoot, Documents};
use crate::runtime::{FlowNeeds, Halt, JudgeRunner, Scorer, Verdicts};
use crate::template::{Data, Files, Formula, TemplateError, VERDICT};
use crate::usage::Spend;

#[derive(Clone)]
pub(crate) struct Scores {
    pub(crate) scores: Arc<[Score]>,
    pub(crate) version: i64,
    /// What the same definitions had as their version in the release that scored by other rules.
    pub(crate) former_version: i64,
    /// The fields that some row must have.
    pub(crate) columns: Unseen,
    pub(crate) reads_files: bool,
    pub(crate) reads_spending: bool,
    pub(crate) root: Option<AttachRoot>,
    pub(crate) files: Files,
}

pub(crate) struct Score {
    pub(crate) name: String,
    pub(crate) value: Formula,
    pub(crate) when: Option<Formula>,
    pub(crate) on_failure: f64,
    pub(crate) judge: Option<Judge>,
}

/// Why a score is null.
enum Gap {
    /// Its `when` is false, or that of a score which it needs. That is no problem.
    Skipped,
    Problem(String),
    /// Its judge has not answered.
    Unasked,
}

impl Scores {
    pub(crate) fn names(&self) -> Vec<&str> {
        self.scores.iter().map(|score| score.name.as_str()).collect()
    }

    pub(crate) fn has_judges(&self) -> bool {
        self.judges().next().is_some()
    }

    /// Whether they depend on more than a result line: on verdicts, on a task's spending before its judges, or on files.
    pub(crate) fn need_journal(&self) -> bool {
        self.has_judges() || self.reads_spending || self.reads_files
    }

    /// Whether scores of this `version` are to be renewed before a run chooses its rows. A file that they read may have
    /// been edited at any time. Only the run can ask a host's function, and a redo chooses by its last values.
    pub(crate) fn may_be_outdated(&self, version: i64, is_row_changed: bool) -> bool {
        let is_outdated = version != self.version || (self.reads_files && !is_row_changed);
        is_outdated && !self.judges().any(|judge| judge.is_hosted)
    }

    /// Has the paths that scores `read` start in the `folder` of the tasks.
    pub(crate) fn for_tasks_in(&self, folder: &Path) -> Self {
        let root = Some(AttachRoot::for_tasks_in(folder, self.root.clone()));
        Self { files: media::files(Documents::new(), root.clone()), root, ..self.clone() }
    }

    /// Scores a result with the verdicts that `past` gives at once. A judge without one leaves its score null, unless
    /// it is a host's function and `stand_ins` has its last value.
    pub(crate) fn replay(
        &self,
        past: &dyn JudgeRunner,
        result: &TaskResult,
        stand_ins: &Map<String, Value>,
    ) -> Scoring {
        let mut sheet = self.sheet_for(result);
        let mut verdicts = Verdicts::new();
        for score in self.scores.iter() {
            let mut outcome = sheet.evaluate(score, &verdicts);
            if let (Err(Gap::Unasked), Some(judge)) = (&outcome, &score.judge) {
                if let Some(Ok(verdict)) = judge.ask(past, &score.name, &sheet.scope()).now_or_never() {
                    verdicts.insert(score.name.clone(), verdict);
                    outcome = sheet.evaluate(score, &verdicts);
                } else if let Some(last) = stand_ins.get(&score.name).filter(|_| judge.is_hosted) {
                    outcome = Ok(last.clone());
                }
            }
            sheet.note(&score.name, outcome);
        }
        sheet.scoring
    }

    /// For scores that do not [need the journal](Self::need_journal).
    pub(crate) fn of_line(&self, line: &Value) -> Scoring {
        self.complete(Sheet::new(self, line, &self.files), &Verdicts::new())
    }

    fn judges(&self) -> impl Iterator<Item = &Judge> {
        self.scores.iter().filter_map(|score| score.judge.as_ref())
    }

    fn sheet_for(&self, result: &TaskResult) -> Sheet {
        Sheet::new(self, &json!(result), &media::unless_edited(&self.files, &result.document_digests))
    }

    fn complete(&self, mut sheet: Sheet, verdicts: &Verdicts) -> Scoring {
        for score in self.scores.iter() {
            sheet.add(score, verdicts);
        }
        sheet.scoring
    }
}

/// One line's scores so far. Each score sees those before it.
struct Sheet {
    line: Data,
    has_failed: bool,
    scoring: Scoring,
}

impl Sheet {
    fn new(scores: &Scores, line: &Value, files: &Files) -> Self {
        let code = scores.judges().filter_map(|judge| Some((judge.former_version, judge.code?))).collect();
        let scoring = Scoring { version: scores.version, code, ..Scoring::default() };
        Self { line: Data::line(line).with_files(files), has_failed: !line["error"].is_null(), scoring }
    }

    /// A null score is left out, so that one which needs it is null too.
    fn scope(&self) -> Data {
        let numbers = self.scoring.scores.iter().filter(|(_, value)| !value.is_null());
        let numbers: Map<_, _> = numbers.map(|(name, value)| (name.clone(), value.clone())).collect();
        self.line.clone().with("scores", Data::new(&numbers.into()))
    }

    fn add(&mut self, score: &Score, verdicts: &Verdicts) {
        let outcome = self.evaluate(score, verdicts);
        self.note(&score.name, outcome);
    }

    fn note(&mut self, name: &str, outcome: Result<Value, Gap>) {
        let problem = match &outcome {
            Ok(_) | Err(Gap::Skipped) => None,
            Err(Gap::Problem(why)) => Some(why.clone()),
            Err(Gap::Unasked) => {
                // The next run is to ask.
                self.scoring.version = 0;
                Some("its judge has yet to answer; the next run over this row asks it".to_owned())
            }
        };
        self.scoring.problems.extend(problem.map(|problem| (name.to_owned(), problem)));
        self.scoring.scores.insert(name.to_owned(), outcome.unwrap_or(Value::Null));
    }

    fn evaluate(&self, score: &Score, verdicts: &Verdicts) -> Result<Value, Gap> {
        let mut scope = self.scope();
        if let Some(when) = &score.when
            && !when.holds_in(&scope).map_err(|error| Gap::Problem(format!("its `when` fails: {error}")))?
        {
            return Err(Gap::Skipped);
        }
        if self.has_failed {
            return number(score.on_failure).ok_or_else(|| Gap::Problem("the task failed".to_owned()));
        }
        if score.judge.is_some() {
            let verdict = verdicts.get(&score.name).ok_or(Gap::Unasked)?;
            scope = scope.with(VERDICT, Data::new(verdict.as_ref().map_err(|why| Gap::Problem(why.clone()))?));
        }
        score.value.number_in(&scope).map_err(|error| self.gap_for(error))
    }

    fn gap_for(&self, error: TemplateError) -> Gap {
        let needed = if let TemplateError::Missing(path) = &error { path.strip_prefix("scores.") } else { None };
        match needed {
            Some(other) if self.scoring.problems.contains_key(other) => {
                Gap::Problem(format!("score `{other}` is null"))
            }
            Some(_) => Gap::Skipped,
            None => Gap::Problem(error.to_string()),
        }
    }
}

/// A whole number is written without a fraction.
fn number(value: f64) -> Option<Value> {
    let whole = value as i32;
    if f64::from(whole) == value { Some(whole.into()) } else { serde_json::Number::from_f64(value).map(Value::Number) }
}

#[async_trait]
impl Scorer for Scores {
    fn version(&self) -> i64 {
        self.version
    }

    fn needs(&self) -> FlowNeeds {
        let mut needs = FlowNeeds { agents: Vec::new(), tools: Vec::new(), cap: Spend::UNLIMITED };
        for judge in self.judges() {
            judge.add_to(&mut needs);
        }
        needs
    }

    fn needs_scratch(&self) -> bool {
        self.judges().any(|judge| judge.scratch.is_some())
    }

    async fn ask_judges(&self, runner: &dyn JudgeRunner, result: &TaskResult) -> Result<Verdicts, Halt> {
        let mut verdicts = Verdicts::new();
        if result.error.is_some() || !self.has_judges() {
            return Ok(verdicts);
        }
        let mut sheet = self.sheet_for(result);
        for score in self.scores.iter() {
            if let Some(judge) = &score.judge
                && let Err(Gap::Unasked) = sheet.evaluate(score, &verdicts)
            {
                verdicts.insert(score.name.clone(), judge.ask(runner, &score.name, &sheet.scope()).await?);
            }
            sheet.add(score, &verdicts);
        }
        Ok(verdicts)
    }

    fn score(&self, result: &TaskResult, verdicts: &Verdicts) -> Scoring {
        self.complete(self.sheet_for(result), verdicts)
    }
}
