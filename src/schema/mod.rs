//! JSON Schema: derived from Rust types, compiled once, and explained to a model when broken.

pub(crate) mod repair;
mod size;

use jsonschema::{PatternOptions, Validator};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::text::excerpt;

/// A model corrects the first few mistakes; a longer list only costs tokens.
const MISTAKES_SHOWN: usize = 5;
/// Each long decimal costs a reading of the whole text.
const MAX_DECIMALS_CHECKED: usize = 256;

/// A compiled schema.
#[derive(Debug)]
pub(crate) struct Schema(Validator);

impl Schema {
    /// Schemas may come from third parties, so no `$ref` is fetched and no pattern backtracks.
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        size::check(schema)?;
        let mut schema = schema.clone();
        repair::allow_nullable(&mut schema);
        jsonschema::options()
            .offline()
            .with_pattern_options(PatternOptions::regex())
            .build(&schema)
            .map(Self)
            .map_err(|error| error.to_string())
    }

    /// Says where and how `value` breaks the schema.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        check_depth(value)?;
        if self.0.is_valid(value) {
            return Ok(());
        }
        let mistakes = self.0.iter_errors(value).take(MISTAKES_SHOWN).map(|error| {
            let mut what = error.to_string();
            if what.len() > 300 {
                what = excerpt(&error.masked().to_string(), 300).into_owned();
            }
            match error.instance_path().as_str() {
                "" => what,
                path => format!("at `{path}`: {what}"),
            }
        });
        Err(mistakes.collect::<Vec<_>>().join("; "))
    }

    /// Checks a model's `json`, which was read as `value`. It also refuses a decimal that was rounded where the schema
    /// offers a string to keep it in, as that of a `Decimal` does. Where only a number will do, a float is meant.
    pub(crate) fn check_written(&self, value: &Value, json: &str) -> Result<(), String> {
        self.check(value)?;
        if !crate::json::has_float(value, |_| true) {
            return Ok(());
        }
        for range in crate::json::rounded_decimals(json).take(MAX_DECIMALS_CHECKED) {
            let (before, number, after) = (&json[..range.start], &json[range.clone()], &json[range.end..]);
            let allows = |other: &str| {
                crate::json::parse_exact([before, other, after].concat()).is_ok_and(|value| self.0.is_valid(&value))
            };
            // A place that takes `true` as well has no type, and so says nothing.
            if allows(&format!("\"{number}\"")) && !allows("true") {
                return Err(format!("the number {} would be rounded; write it as a string", excerpt(number, 60)));
            }
        }
        Ok(())
    }
}

/// The schema of `T`, with its parts inlined, since several providers do not follow `$ref`.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// serde_json reads 128 levels. This leaves room for the records and results that wrap a value.
const MAX_DEPTH: usize = 100;

/// Refuses a value that could be written to a journal and never read back.
pub(crate) fn check_depth(value: &Value) -> Result<(), String> {
    fn fits(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room > 0 && items.iter().all(|item| fits(item, room - 1)),
            Value::Object(fields) => room > 0 && fields.values().all(|field| fits(field, room - 1)),
            _ => true,
        }
    }
    if fits(value, MAX_DEPTH) { Ok(()) } else { Err(too_deep()) }
}

/// The same for valid JSON text, which is parsed only if it has enough brackets to be too deep.
pub(crate) fn check_depth_of_text(json: &str) -> Result<(), String> {
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    check_depth(&crate::json::parse_data(json).map_err(|_| too_deep())?)
}

fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} levels deep")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rounded_decimal_is_refused_only_where_a_string_would_keep_it() {
        let decimal = json!({"anyOf": [{"type": "number"}, {"type": "string"}, {"type": "null"}]});
        let schema =
            Schema::compile(&json!({"properties": {"float": {"type": "number"}, "decimal": decimal}})).unwrap();
        let check = |json: &str| schema.check_written(&serde_json::from_str(json).unwrap(), json);
        let pi = "3.14159265358979323846";
        assert_eq!(check(&format!(r#"{{"float": {pi}, "untyped": {pi}, "decimal": 0.30000000000000004}}"#)), Ok(()));
        for long in ["1234567890.123456789012", "99999999999999.99"] {
            let refusal = check(&format!(r#"{{"float": {pi}, "decimal": {long}}}"#)).unwrap_err();
            assert!(refusal.contains(long), "{refusal}");
            assert_eq!(check(&format!(r#"{{"decimal": "{long}"}}"#)), Ok(()));
        }
    }
}
