//! The values that templates and expressions read, in a form that is shared and never copied.

use std::fmt::Debug;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, Serde, ValueKind};
use serde_json::{Map, Value};

use super::TemplateError;

/// JSON that is converted once and then read by any number of templates. A clone is cheap.
#[derive(Clone, Debug)]
pub(crate) struct Data(pub(super) minijinja::Value);

/// An object whose fields are looked up only when a template reads them.
pub(crate) trait Fields: Debug + Send + Sync + 'static {
    fn get(&self, name: &str) -> Option<Data>;
    fn names(&self) -> Vec<String>;
}

impl Data {
    pub(crate) fn new(json: &Value) -> Self {
        Self(Serde(json).into())
    }

    pub(crate) fn lazy(fields: impl Fields) -> Self {
        Self(minijinja::Value::from_object(LazyObject(fields)))
    }

    pub(crate) fn object(fields: impl IntoIterator<Item = (&'static str, Data)>) -> Self {
        Self(minijinja::Value::from_pairs(fields.into_iter().map(|(name, field)| (name, field.0))))
    }

    /// The same object with another field, which hides any of that name.
    pub(crate) fn with(self, name: &'static str, field: Data) -> Self {
        Self::lazy(Extended { object: self, name, field })
    }

    /// An integer beyond 64 bits becomes text, so that it keeps its digits.
    pub(crate) fn to_json(&self) -> Result<Value, TemplateError> {
        to_json(&self.0)
    }
}

impl Fields for Data {
    fn get(&self, name: &str) -> Option<Data> {
        self.0.get_attr(name).ok().filter(|field| !field.is_undefined()).map(Self)
    }

    fn names(&self) -> Vec<String> {
        match self.0.try_iter() {
            Ok(keys) if self.0.kind() == ValueKind::Map => keys.map(|key| key.to_string()).collect(),
            _ => Vec::new(),
        }
    }
}

fn to_json(value: &minijinja::Value) -> Result<Value, TemplateError> {
    let error = match serde_json::to_value(value) {
        Ok(json) => return Ok(json),
        Err(error) => error,
    };
    match value.kind() {
        ValueKind::Number => Ok(value.to_string().into()),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(|item| to_json(&item)).collect(),
        ValueKind::Map => {
            let mut fields = Map::new();
            for key in value.try_iter()? {
                fields.insert(key.to_string(), to_json(&value.get_item(&key)?)?);
            }
            Ok(fields.into())
        }
        _ => Err(TemplateError::Invalid(error.to_string())),
    }
}

#[derive(Debug)]
struct Extended {
    object: Data,
    name: &'static str,
    field: Data,
}

impl Fields for Extended {
    fn get(&self, name: &str) -> Option<Data> {
        if name == self.name { Some(self.field.clone()) } else { self.object.get(name) }
    }

    fn names(&self) -> Vec<String> {
        let mut names = self.object.names();
        names.retain(|name| name != self.name);
        names.push(self.name.to_owned());
        names
    }
}

#[derive(Debug)]
struct LazyObject<F>(F);

impl<F: Fields> Object for LazyObject<F> {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.0.get(key.as_str()?).map(|field| field.0)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.names().into_iter().map(Into::into).collect())
    }
}
