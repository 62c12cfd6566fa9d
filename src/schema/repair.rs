//! Reads schemas that were written for older drafts, for OpenAPI or for JavaScript's patterns.

use serde_json::{Map, Value, json};

use super::Schema;
use super::size::{BY_NAME, ON_INNER_VALUES, ON_SAME_VALUE};

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// OpenAPI's way to allow null.
pub(super) fn allow_nullable(schema: &mut Value) {
    visit(schema, &mut |keywords| {
        if keywords.get("nullable") == Some(&Value::Bool(true))
            && let Some(kind @ Value::String(_)) = keywords.get_mut("type")
            && kind != "null"
        {
            *kind = json!([kind, "null"]);
        }
    });
}

/// Rewrites what the validator refuses. A pattern that needs backtracking is left to the tool itself.
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
pub(crate) fn repair(schema: &mut Value) {
    if let Some(keywords) = schema.as_object_mut() {
        keywords.shift_remove("$schema");
    }
    visit(schema, &mut |keywords| {
        if keywords.get("pattern").is_some_and(|pattern| Schema::compile(&json!({"pattern": pattern})).is_err()) {
            keywords.shift_remove("pattern");
        }
        if keywords.get("required").is_some_and(|required| !required.is_array()) {
            keywords.shift_remove("required");
        }
        require_marked_properties(keywords);
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(is_exclusive) = keywords.get(flag).and_then(Value::as_bool) {
                keywords.shift_remove(flag);
                if is_exclusive && let Some(bound) = keywords.shift_remove(bound) {
                    keywords.insert(flag.to_owned(), bound);
                }
            }
        }
        if let Some(items @ Value::Array(_)) = keywords.get_mut("items") {
            let tuple = std::mem::replace(items, json!({}));
            keywords.insert("prefixItems".to_owned(), tuple);
        }
    });
}

fn require_marked_properties(keywords: &mut Map<String, Value>) {
    let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
    let marked: Vec<Value> = properties.filter(|(_, of)| of["required"] == true).map(|(name, _)| json!(name)).collect();
    for name in marked {
        if let Value::Array(required) = keywords.entry("required").or_insert(json!([]))
            && !required.contains(&name)
        {
            required.push(name);
        }
    }
}

/// Changes a schema, and then each of its subschemas.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => return schemas.iter_mut().for_each(|schema| visit(schema, change)),
        _ => return,
    };
    change(keywords);
    for (keyword, value) in keywords {
        let keyword = keyword.as_str();
        if BY_NAME.contains(&keyword) || DEFINITIONS.contains(&keyword) {
            value.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(|schema| visit(schema, change));
        } else if ON_SAME_VALUE.contains(&keyword) || ON_INNER_VALUES.contains(&keyword) {
            visit(value, change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_keywords_keep_their_meaning_and_a_look_ahead_is_skipped() {
        let mut schema = json!({"type": "object", "required": null, "properties": {
            "email": {"type": "string", "pattern": "^(?!\\.)[a-z.]+@x$", "required": true},
            "pattern": {"type": "string", "pattern": "^a"},
            "age": {"type": "integer", "minimum": 0, "exclusiveMinimum": true, "nullable": true},
            "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
        }});
        assert!(Schema::compile(&schema).is_err());
        repair(&mut schema);
        let schema = Schema::compile(&schema).unwrap();
        assert_eq!(schema.check(&json!({"email": ".", "pattern": "a", "age": null, "pair": ["a", 1]})), Ok(()));
        for (field, wrong) in [("pattern", json!("b")), ("age", json!(0)), ("pair", json!([1, 1]))] {
            assert!(schema.check(&json!({"email": "a@x", field: wrong})).is_err(), "{field}");
        }
        assert!(schema.check(&json!({})).is_err());
    }
}
