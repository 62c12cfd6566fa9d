//! What a function says of itself.

use serde::Deserialize;
use serde_json::Value;

use crate::tool::Secrets;

/// It may hold keys, so it is not `Debug`.
#[derive(Deserialize)]
pub(crate) struct Signature {
    description: String,
    schema: Value,
    #[serde(default, rename = "async")]
    pub(super) is_async: bool,
    /// The texts that its parameters are bound to or default to, each after the parameter's name.
    #[serde(default)]
    bound: Vec<(String, String)>,
}

impl Signature {
    /// Adds the function's own secrets to `secrets`, and gives its description and its schema without any of them.
    pub(super) fn declare(mut self, secrets: &mut Secrets) -> (String, Value) {
        for (name, value) in &self.bound {
            secrets.add_parameter(name, value);
        }
        // A model that saw a label as the default might pass that label.
        let parameters = self.schema.get_mut("properties").and_then(Value::as_object_mut);
        for parameter in parameters.into_iter().flat_map(|all| all.values_mut()).filter_map(Value::as_object_mut) {
            parameter.retain(|key, value| key != "default" || secrets.hide_in_data(value.clone()) == *value);
        }
        let description = secrets.hide_in_data(self.description.into());
        (description.as_str().unwrap_or_default().to_owned(), secrets.hide_in_data(self.schema))
    }
}
