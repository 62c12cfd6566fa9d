//! JSON with templates in its strings.

use serde_json::{Map, Value};

use super::{Data, Formula, Outline, Template, TemplateError, Uses};

#[derive(Debug)]
pub(crate) enum JsonTemplate {
    Text(Template),
    /// A string that is a single expression, whose value keeps its type.
    Typed(Formula),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
    Fixed(Value),
}

impl JsonTemplate {
    pub(crate) fn compile(value: &Value) -> Result<Self, TemplateError> {
        Ok(match value {
            Value::String(text) if Formula::within(text).is_some() => Self::Typed(Formula::new(text)?),
            Value::String(text) => Self::Text(Template::new(text)?),
            Value::Array(items) => Self::List(items.iter().map(Self::compile).collect::<Result<_, _>>()?),
            Value::Object(fields) => {
                let mut compiled = Vec::new();
                for (key, field) in fields {
                    compiled.push((key.clone(), Self::compile(field)?));
                }
                Self::Object(compiled)
            }
            other => Self::Fixed(other.clone()),
        })
    }

    pub(crate) fn fill(&self, scope: &Data) -> Result<Value, TemplateError> {
        match self {
            Self::Text(template) => template.render_in(scope).map(Value::from),
            Self::Typed(formula) => formula.value_in(scope),
            Self::List(items) => items.iter().map(|item| item.fill(scope)).collect(),
            Self::Object(fields) => {
                let mut filled = Map::new();
                for (key, field) in fields {
                    filled.insert(key.clone(), field.fill(scope)?);
                }
                Ok(filled.into())
            }
            Self::Fixed(value) => Ok(value.clone()),
        }
    }

    pub(crate) fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        match self {
            Self::Text(template) => uses.add(template.uses()),
            Self::Typed(formula) => uses.add(formula.uses()),
            Self::List(items) => items.iter().for_each(|item| uses.add(&item.uses())),
            Self::Object(fields) => fields.iter().for_each(|(_, field)| uses.add(&field.uses())),
            Self::Fixed(_) => {}
        }
        uses
    }

    pub(crate) fn outline(&self) -> Outline {
        match self {
            Self::Text(_) => Outline::Text,
            Self::Typed(formula) => formula.outline.clone(),
            _ => Outline::Unknown,
        }
    }
}
