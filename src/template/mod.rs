//! Jinja templates and expressions over JSON: prompts, URLs, previews and conditions.

mod data;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Expression, UndefinedBehavior};
use serde_json::Value;

pub(crate) use self::data::{Data, Fields};

const NAME: &str = "template";
/// Bounds the work of one rendering, so that a loop over a model's data cannot run away.
const FUEL: u64 = 10_000_000;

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
        let mut environment = environment();
        environment.set_formatter(move |out, _, value| {
            let text = match value.kind() {
                ValueKind::None | ValueKind::Undefined => String::new(),
                ValueKind::String => value.to_string(),
                _ => serde_json::to_string(value).unwrap_or_else(|_| value.to_string()),
            };
            Ok(out.write_str(&escape(&text))?)
        });
        environment.add_template_owned(NAME, source.to_owned())?;
        let mut paths: BTreeSet<_> = environment.get_template(NAME)?.undeclared_variables(true).into_iter().collect();
        paths.retain(|path| environment.globals().all(|(global, _)| global != path));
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
pub(crate) struct Formula(Arc<Expression<'static, 'static>>);

impl Formula {
    pub(crate) fn new(source: &str) -> Result<Self, TemplateError> {
        static SHARED: std::sync::LazyLock<Environment<'static>> = std::sync::LazyLock::new(|| {
            let mut environment = environment();
            environment.set_undefined_behavior(UndefinedBehavior::Chainable);
            environment
        });
        let source = Self::within(source).unwrap_or(source);
        Ok(Self(Arc::new(SHARED.compile_expression_owned(source.to_owned())?)))
    }

    /// The expression inside a text that is one `{{ ... }}` and nothing else.
    pub(crate) fn within(text: &str) -> Option<&str> {
        text.trim().strip_prefix("{{")?.strip_suffix("}}").filter(|inner| !inner.contains("{{"))
    }

    pub(crate) fn holds(&self, data: &Value) -> Result<bool, TemplateError> {
        self.holds_in(&Data::new(data))
    }

    pub(crate) fn holds_in(&self, data: &Data) -> Result<bool, TemplateError> {
        Ok(self.0.eval(data.0.clone())?.is_true())
    }

    /// What the expression mentions, as dotted paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = String> {
        self.0.undeclared_variables(true).into_iter()
    }

    /// The value of the expression, which must be defined.
    pub(crate) fn value(&self, data: &Value) -> Result<Value, TemplateError> {
        self.value_in(&Data::new(data))
    }

    pub(crate) fn value_in(&self, data: &Data) -> Result<Value, TemplateError> {
        let value = self.0.eval(data.0.clone())?;
        if value.is_undefined() {
            return Err(TemplateError("the expression names something that is not there".to_owned()));
        }
        Data(value).to_json()
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_text_or_json_and_never_templates() {
        let template = Template::new("{{ a }}|{{ b }}|{{ c }}|{{ d }}").unwrap();
        let data = json!({"a": "{{ 7 * 7 }} <&>", "b": [1, "x"], "c": null, "d": true});
        assert_eq!(template.render(&data).unwrap(), r#"{{ 7 * 7 }} <&>|[1,"x"]||true"#);
    }

    #[test]
    fn a_missing_field_is_named_unless_the_template_allows_for_it() {
        let error = Template::new("Visit {{ city }}").unwrap().render(&json!({})).unwrap_err();
        assert_eq!(error.to_string(), "there is no field `city`");
        let lenient = Template::new("{% if a %}x{% endif %}{{ b | default('y') }}").unwrap();
        assert_eq!(lenient.render(&json!({})).unwrap(), "y");
    }
}
