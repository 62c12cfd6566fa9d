//! Jinja templates and expressions over JSON: prompts, URLs, previews and conditions.

mod data;
mod environment;
mod equality;
mod json;
mod scoring;
mod source;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use minijinja::{Environment, Expression};
use serde_json::Value;

pub(crate) use self::data::{Data, Fields};
use self::environment::{FOR_EXPRESSIONS, FOR_TEMPLATES, FUNCTION_PREFIX};
pub(crate) use self::json::JsonTemplate;
use self::source::Source;

const NAME: &str = "template";

/// A template or expression that does not parse, or that fails on its data.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TemplateError(String);

impl From<minijinja::Error> for TemplateError {
    fn from(error: minijinja::Error) -> Self {
        Self(match error.detail() {
            Some(detail) => format!("{}: {detail}", error.kind()),
            None => error.kind().to_string(),
        })
    }
}

/// Text with `{{ fields }}`. A field that is missing is an error, null is empty, and a list or an
/// object is JSON. What is put in is never read as a template again.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    environment: Arc<Environment<'static>>,
    paths: BTreeSet<String>,
}

impl Template {
    pub(crate) fn new(source: &str) -> Result<Self, TemplateError> {
        Self::escaping(source, |text| Cow::Borrowed(text))
    }

    /// A template that passes every value, but not its own text, through `escape`.
    pub(crate) fn escaping(source: &str, escape: fn(&str) -> Cow<'_, str>) -> Result<Self, TemplateError> {
        let source = Source::template(source)?;
        let mut environment = FOR_TEMPLATES.clone();
        environment.set_formatter(move |out, _, value| Ok(out.write_str(&escape(&text::display(value)))?));
        let encodes_already = escape(" ") == "%20";
        if encodes_already {
            environment.add_filter("urlencode", |value: minijinja::Value| value);
        }
        environment.add_template_owned(NAME, source.runnable.clone())?;
        let variables = match environment.template_from_str(&source.searchable) {
            Ok(searchable) => searchable.undeclared_variables(true),
            Err(_) => environment.get_template(NAME)?.undeclared_variables(true),
        };
        let paths = paths_among(variables, &source);
        Ok(Self { environment: Arc::new(environment), paths })
    }

    /// What the template mentions, as dotted paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// The top-level fields that the template mentions.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.paths().filter_map(|path| path.split('.').next())
    }

    pub(crate) fn render(&self, data: &Value) -> Result<String, TemplateError> {
        self.render_in(&Data::new(data))
    }

    pub(crate) fn render_in(&self, data: &Data) -> Result<String, TemplateError> {
        let rendered = self.environment.get_template(NAME)?.render(data.0.clone());
        rendered.map_err(|error| match self.fields().find(|&field| data.get(field).is_none()) {
            Some(field) => TemplateError(format!("there is no field `{field}`")),
            None => error.into(),
        })
    }
}

/// An expression such as `data.status == "error"`. A missing field is false, not an error.
#[derive(Clone, Debug)]
pub(crate) struct Formula {
    expression: Arc<Expression<'static, 'static>>,
    paths: BTreeSet<String>,
}

impl Formula {
    pub(crate) fn new(source: &str) -> Result<Self, TemplateError> {
        let source = Source::expression(Self::within(source).unwrap_or(source))?;
        let expression = FOR_EXPRESSIONS.compile_expression_owned(source.runnable.clone())?;
        let variables = match FOR_EXPRESSIONS.compile_expression_owned(source.searchable.clone()) {
            Ok(searchable) => searchable.undeclared_variables(true),
            Err(_) => expression.undeclared_variables(true),
        };
        Ok(Self { expression: Arc::new(expression), paths: paths_among(variables, &source) })
    }

    /// A formula in which a number equals the text that spells it.
    pub(crate) fn comparing_loosely(source: &str) -> Result<Self, TemplateError> {
        // So that a mistake is reported as it was written.
        Self::new(source)?;
        Self::new(&equality::rewrite(Self::within(source).unwrap_or(source)))
    }

    /// The expression inside a text that is one `{{ ... }}` and nothing else.
    pub(crate) fn within(text: &str) -> Option<&str> {
        text.trim().strip_prefix("{{")?.strip_suffix("}}").filter(|inner| !inner.contains("{{"))
    }

    pub(crate) fn holds(&self, data: &Value) -> Result<bool, TemplateError> {
        self.holds_in(&Data::new(data))
    }

    pub(crate) fn holds_in(&self, data: &Data) -> Result<bool, TemplateError> {
        Ok(self.expression.eval(data.0.clone())?.is_true())
    }

    /// What the expression mentions, as dotted paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = String> {
        self.paths.iter().cloned()
    }

    /// The value of the expression, which must be defined.
    pub(crate) fn value(&self, data: &Value) -> Result<Value, TemplateError> {
        self.value_in(&Data::new(data))
    }

    pub(crate) fn value_in(&self, data: &Data) -> Result<Value, TemplateError> {
        let value = self.expression.eval(data.0.clone())?;
        if value.is_undefined() {
            return Err(TemplateError("the expression names something that is not there".to_owned()));
        }
        Data(value).to_json()
    }
}

/// Those of the `variables` that the engine found in `source` which are read from the data.
fn paths_among(variables: HashSet<String>, source: &Source) -> BTreeSet<String> {
    let mut paths: BTreeSet<_> = variables.into_iter().filter(|path| !path.starts_with(FUNCTION_PREFIX)).collect();
    if source.reads_self {
        paths.insert("self".to_owned());
    }
    paths
}
