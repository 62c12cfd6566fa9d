//! Expressions over a result line: the conditions of a redo and an export, and scores.

use serde_json::{Value, json};

use super::unseen::Unseen;
use crate::agent::{BASE, TaskError, TaskKey, TaskResult};
use crate::job::error::{JobError, Result, unknown};
use crate::store::Archive;
use crate::template::{Data, Formula, Shape, Uses};

/// The names that an expression over a result line can use.
#[derive(Clone)]
pub(crate) struct LineNames {
    fields: Vec<(String, Shape)>,
    scores: Vec<String>,
}

impl LineNames {
    pub(crate) fn new(output: Shape, scores: &[&str]) -> Self {
        let blank = TaskResult::blank(&TaskKey::new(""), Err(TaskError::cancelled()));
        let sample = json!(TaskResult { variant: Some(String::new()), duplicate_of: Some(String::new()), ..blank });
        let fields = sample.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), shape_of(value)));
        let names = Self { fields: fields.collect(), scores: scores.iter().map(|&name| name.to_owned()).collect() };
        names.with("output", output).with("scores", Shape::object(scores.iter().map(|&name| (name, Shape::Any))))
    }

    pub(crate) fn with(mut self, name: &str, shape: Shape) -> Self {
        self.fields.retain(|(field, _)| field != name);
        self.fields.push((name.to_owned(), shape));
        self
    }

    /// Refuses a misspelt name, which would otherwise be false or null for every row. Only the rows can tell which
    /// fields `input` has.
    pub(crate) fn check(&self, uses: &Uses) -> Result<(), String> {
        let line = Shape::Object(self.fields.clone());
        for read in &uses.reads {
            let field = read.field();
            if !self.fields.iter().any(|(name, _)| name == field) {
                let message = unknown("name", field, self.fields.iter().map(|(name, _)| name));
                return Err(format!("{message} (a field of the row is written `input.{field}`)"));
            }
            line.check(read).map_err(|why| match (field, read.names().nth(1)) {
                ("scores", Some(score)) if !self.scores.iter().any(|name| name == score) => {
                    unknown("score", score, &self.scores)
                }
                _ => why,
            })?;
        }
        Ok(())
    }
}

fn shape_of(value: &Value) -> Shape {
    match value {
        Value::Object(fields) => Shape::object(fields.iter().map(|(name, field)| (name, shape_of(field)))),
        _ => Shape::Any,
    }
}

/// Which results to take.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    formula: Formula,
    source: String,
}

impl Condition {
    /// `output` is the shape of the job's answers, if that is known. A name is also valid if a result in the `archive`
    /// has it, since the job may have changed.
    pub(crate) fn new(source: &str, output: Option<&Shape>, scores: &[&str], archive: &Archive) -> Result<Self> {
        let formula = Formula::condition(source).map_err(|error| invalid(source, error))?;
        let names = LineNames::new(Shape::Any, scores).with("changed", Shape::Any);
        names.check(formula.uses()).map_err(|why| invalid(source, why))?;
        let line = output.map(|shape| Shape::object([("output", shape.clone())]));
        let mut unseen = Unseen::default();
        for read in formula.uses().required().filter(|read| read.within("output").is_some()) {
            match line.as_ref().map(|line| line.check(read)) {
                Some(Ok(())) => {}
                Some(Err(why)) => unseen.add(read.clone(), invalid(source, why).to_string()),
                None => unseen.add_field_of("result", read.clone(), &subject(source)),
            }
        }
        unseen.check_results(archive)?;
        Ok(Self { formula, source: source.to_owned() })
    }

    /// The fields of `input` that it needs, as a row has them.
    pub(crate) fn columns(&self) -> Unseen {
        Unseen::columns(self.formula.uses(), &subject(&self.source))
    }

    pub(crate) fn reads(&self, field: &str) -> bool {
        self.formula.uses().has(field)
    }

    pub(crate) fn reads_score(&self, name: &str) -> bool {
        let mut reads = self.formula.uses().reads.iter().filter(|read| read.field() == "scores");
        reads.any(|read| read.names().nth(1).is_none_or(|score| score == name))
    }

    /// `changed` says whether the row now differs from the line's input.
    pub(crate) fn holds(&self, mut line: Value, changed: bool) -> Result<bool, String> {
        line["changed"] = changed.into();
        if line["variant"].is_null() {
            line["variant"] = BASE.into();
        }
        self.formula
            .holds_in(&Data::line(&line))
            .map_err(|error| format!("the condition fails on task {}: {error}", line["id"]))
    }
}

fn subject(source: &str) -> String {
    format!("the condition `{source}` is not valid")
}

fn invalid(source: &str, why: impl std::fmt::Display) -> JobError {
    JobError::new(format!("{}: {why}", subject(source)))
}
