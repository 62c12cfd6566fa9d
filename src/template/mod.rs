//! Jinja templates and expressions over JSON: prompts, URLs, previews, conditions and scores.

mod compare;
#[cfg(test)]
mod comparison_tests;
mod data;
mod documents;
mod environment;
mod json;
mod limits;
mod number;
mod reads;
mod rewrite;
mod row;
mod scoring;
mod shape;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::error::Error;
use std::sync::Arc;

use minijinja::{Environment, ErrorKind, Expression};
use serde_json::Value;

pub(crate) use self::data::{Data, Fields};
pub(crate) use self::documents::Files;
use self::environment::{FOR_EXPRESSIONS, FOR_TEMPLATES, FUNCTION_PREFIX};
pub(crate) use self::json::JsonTemplate;
pub(crate) use self::number::Marks;
pub(crate) use self::reads::{Outline, Read, Step};
use self::rewrite::{FileRead, Purpose};
pub(crate) use self::shape::Shape;

const NAME: &str = "template";
/// The field of a score's scope that holds what its judge said.
pub(crate) const VERDICT: &str = "verdict";

/// A template or expression that does not parse, or that fails on its data.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    /// With its dotted path.
    #[error("there is no field `{0}`")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
}

impl From<minijinja::Error> for TemplateError {
    fn from(error: minijinja::Error) -> Self {
        if let Some(own) = error.source().and_then(|source| source.downcast_ref::<Self>()) {
            return own.clone();
        }
        Self::Invalid(match error.detail() {
            Some(detail) => format!("{}: {detail}", error.kind()),
            None => error.kind().to_string(),
        })
    }
}

impl From<TemplateError> for minijinja::Error {
    fn from(error: TemplateError) -> Self {
        Self::from(ErrorKind::InvalidOperation).with_source(error)
    }
}

/// What a template or an expression uses.
#[derive(Clone, Debug, Default)]
pub(crate) struct Uses {
    pub(crate) reads: Vec<Read>,
    pub(crate) files: Vec<FileUse>,
}

/// One call of `read`, which can be made ahead of the rest of its template.
#[derive(Clone, Debug)]
pub(crate) struct FileUse {
    call: Arc<Environment<'static>>,
    /// Whether no condition in the template surrounds it.
    pub(crate) is_certain: bool,
}

impl Uses {
    fn new(reads: Vec<Read>, file_reads: Vec<FileRead>) -> Result<Self, TemplateError> {
        let mut files = Vec::new();
        for FileRead { source, is_certain } in file_reads {
            let mut call = FOR_EXPRESSIONS.clone();
            call.add_template_owned(NAME, source)?;
            files.push(FileUse { call: Arc::new(call), is_certain });
        }
        Ok(Self { reads, files })
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.reads.extend(other.reads.iter().cloned());
        self.files.extend(other.files.iter().cloned());
    }

    /// Whether it reads this top-level field.
    pub(crate) fn has(&self, field: &str) -> bool {
        self.reads.iter().any(|read| read.field() == field)
    }

    /// The names of what it reads, as dotted paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = String> {
        self.reads.iter().map(|read| read.names().collect::<Vec<_>>().join("."))
    }

    /// The reads that must find something. A field that is optional anywhere is so everywhere, as in
    /// `a is defined and a.b > 1`.
    pub(crate) fn required(&self) -> impl Iterator<Item = &Read> {
        let is_excused =
            |read: &Read| self.reads.iter().any(|other| other.is_optional && read.path.starts_with(&other.path));
        self.reads.iter().filter(move |read| !is_excused(read))
    }
}

impl FileUse {
    /// Asks the scope's [`Files`] for the file, unless the scope lacks what its path is made of.
    pub(crate) fn fetch(&self, scope: &Data) {
        let _ = self.call.get_template(NAME).and_then(|call| call.render(scope.0.clone()));
    }
}

/// Text with `{{ fields }}`. A field that is missing is an error, null is empty, and a list or an
/// object is JSON. What is put in is never read as a template again.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    environment: Arc<Environment<'static>>,
    uses: Uses,
}

impl Template {
    pub(crate) fn new(source: &str) -> Result<Self, TemplateError> {
        Self::escaping(source, |text| Cow::Borrowed(text))
    }

    /// A template that passes every value, but not its own text, through `escape`.
    pub(crate) fn escaping(source: &str, escape: fn(&str) -> Cow<'_, str>) -> Result<Self, TemplateError> {
        let rewritten = rewrite::template(source)?;
        let mut environment = FOR_TEMPLATES.clone();
        environment.set_formatter(move |out, _, value| Ok(out.write_str(&escape(&text::display(value)))?));
        let encodes_already = escape(" ") == "%20";
        if encodes_already {
            environment.add_filter("urlencode", |value: minijinja::Value| value);
        }
        environment.add_template_owned(NAME, rewritten.source)?;
        Ok(Self { environment: Arc::new(environment), uses: Uses::new(rewritten.reads, rewritten.file_reads)? })
    }

    pub(crate) fn uses(&self) -> &Uses {
        &self.uses
    }

    /// The top-level fields that the template mentions.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.uses.reads.iter().map(Read::field)
    }

    pub(crate) fn render(&self, data: &Value) -> Result<String, TemplateError> {
        self.render_in(&Data::new(data))
    }

    pub(crate) fn render_in(&self, data: &Data) -> Result<String, TemplateError> {
        let rendered = self.environment.get_template(NAME)?.render(data.0.clone());
        rendered.map_err(|error| self.uses.explain(error, data))
    }
}

impl Uses {
    /// The engine does not say which field it missed.
    fn explain(&self, error: minijinja::Error, data: &Data) -> TemplateError {
        let missing_part = |read: &Read| {
            read.miss_in(data).map(|(found, _)| read.names().take(found + 1).collect::<Vec<_>>().join("."))
        };
        let mut candidates = self.required().chain(&self.reads).filter(|_| error.source().is_none());
        candidates.find_map(missing_part).map_or_else(|| error.into(), TemplateError::Missing)
    }
}

/// An expression such as `data.status == "error"`.
#[derive(Clone, Debug)]
pub(crate) struct Formula {
    expression: Arc<Expression<'static, 'static>>,
    uses: Uses,
    outline: Outline,
}

impl Formula {
    /// One that gives data.
    pub(crate) fn new(source: &str) -> Result<Self, TemplateError> {
        Self::compile(source, Purpose::Fill)
    }

    /// One that [holds](Self::holds) or does not. A missing field is false, as is a comparison with one and an
    /// ordering that makes no sense.
    pub(crate) fn condition(source: &str) -> Result<Self, TemplateError> {
        Self::compile(source, Purpose::Condition)
    }

    /// One that gives a [number](Self::number_in). What is false in a condition for lack of sense is an error here.
    pub(crate) fn score(source: &str) -> Result<Self, TemplateError> {
        Self::compile(source, Purpose::Score)
    }

    fn compile(source: &str, purpose: Purpose) -> Result<Self, TemplateError> {
        let rewritten = rewrite::expression(Self::within(source).unwrap_or(source), purpose)?;
        Ok(Self {
            expression: Arc::new(FOR_EXPRESSIONS.compile_expression_owned(rewritten.source)?),
            uses: Uses::new(rewritten.reads, rewritten.file_reads)?,
            outline: rewritten.outline,
        })
    }

    /// The expression inside a text that is one `{{ ... }}` and nothing else.
    pub(crate) fn within(text: &str) -> Option<&str> {
        text.trim().strip_prefix("{{")?.strip_suffix("}}").filter(|inner| !inner.contains("{{"))
    }

    pub(crate) fn uses(&self) -> &Uses {
        &self.uses
    }

    pub(crate) fn holds(&self, data: &Value) -> Result<bool, TemplateError> {
        self.holds_in(&Data::new(data))
    }

    pub(crate) fn holds_in(&self, data: &Data) -> Result<bool, TemplateError> {
        let value = self.expression.eval(data.0.clone())?;
        Ok(value.is_true() && !compare::is_nan(&value))
    }

    /// The value of the expression, which must be defined.
    pub(crate) fn value_in(&self, data: &Data) -> Result<Value, TemplateError> {
        let value = self.expression.eval(data.0.clone()).map_err(|error| self.uses.explain(error, data))?;
        if value.is_undefined() {
            return Err(self.uses.explain(ErrorKind::UndefinedError.into(), data));
        }
        Data(value).to_json()
    }

    /// The same, but a cell that holds a list as text gives that list.
    pub(crate) fn list_in(&self, data: &Data) -> Result<Value, TemplateError> {
        let value = self.value_in(data)?;
        let list = value.as_str().and_then(|text| row::as_list(&text.into()));
        list.map_or(Ok(value), |list| Data(list).to_json())
    }

    /// The value as a number. True is 1, and false is 0, as is a search that found nothing. Text counts too, since
    /// that is how a judge without an output schema answers.
    pub(crate) fn number_in(&self, data: &Data) -> Result<Value, TemplateError> {
        let value = self.expression.eval(data.0.clone())?;
        let read = value
            .as_str()
            .and_then(|text| number::as_boolean(text).map(Into::into).or_else(|| number::as_number(text)));
        match Data(read.unwrap_or_else(|| value.clone())).to_json()? {
            // As 0, an answer without a number would have no error at all.
            _ if compare::is_nan(&value) => {
                Err(TemplateError::Invalid("the answer has no number to calculate with".to_owned()))
            }
            Value::Bool(holds) => Ok(u8::from(holds).into()),
            number @ Value::Number(_) => Ok(number),
            other => Err(TemplateError::Invalid(format!(
                "its value is neither a number, true nor false: {}",
                crate::text::excerpt(&other.to_string(), 60)
            ))),
        }
    }
}
