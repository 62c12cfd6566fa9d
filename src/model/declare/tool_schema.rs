//! Rewrites what a provider refuses in a tool's schema. One such tool would make every request a 400.

use serde_json::{Map, Value, json};

use crate::model::Api;
use crate::transcript::ToolSpec;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

pub(super) fn rewrite(tool: &mut ToolSpec, api: Api) {
    put_top_rules_in_words(tool);
    if api != Api::Anthropic {
        rewrite_for_openai(&mut tool.input_schema);
    }
}

/// These keywords are refused at the top of a schema, so the model is told of them in words.
fn put_top_rules_in_words(tool: &mut ToolSpec) {
    let Value::Object(schema) = &mut tool.input_schema else { return };
    for keyword in COMBINATORS.into_iter().chain(["not", "enum"]) {
        let Some(rule) = schema.shift_remove(keyword) else { continue };
        if COMBINATORS.contains(&keyword) {
            declare_properties_of(&rule, schema);
        }
        tool.description += &format!("\nThe arguments must also match {}", json!({keyword: rule}));
    }
}

/// Declares the properties that only the branches of a combinator have, since a model seldom sends undeclared ones.
fn declare_properties_of(branches: &Value, schema: &mut Map<String, Value>) {
    let mut variants: Map<String, Value> = Map::new();
    for branch in branches.as_array().into_iter().flatten() {
        for (name, property) in branch["properties"].as_object().into_iter().flatten() {
            if let Value::Array(known) = variants.entry(name).or_insert(json!([]))
                && !known.contains(property)
            {
                known.push(property.clone());
            }
        }
    }
    if variants.is_empty() {
        return;
    }
    let Value::Object(properties) = schema.entry("properties").or_insert(json!({})) else { return };
    for (name, mut known) in variants {
        let property = if known.get(1).is_some() { json!({"anyOf": known}) } else { known[0].take() };
        properties.entry(name).or_insert(property);
    }
}

fn rewrite_for_openai(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    let is_array = match keywords.get("type") {
        Some(Value::Array(types)) => types.iter().any(|kind| kind == "array"),
        kind => kind.is_some_and(|kind| kind == "array"),
    };
    if is_array {
        keywords.entry("items").or_insert(json!({}));
    }
    if let Some(pattern) = keywords.get("pattern").and_then(Value::as_str)
        && has_unicode_class(pattern)
    {
        let description = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{description} Must match {pattern}");
        keywords.insert("description".to_owned(), description.trim_start().into());
        keywords.shift_remove("pattern");
    }
    if let Some(Value::Object(patterns)) = keywords.get_mut("patternProperties") {
        patterns.retain(|pattern, _| !has_unicode_class(pattern));
    }

    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas",
                Value::Object(named),
            ) => {
                named.values_mut().for_each(rewrite_for_openai);
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(rewrite_for_openai);
            }
            (
                "items" | "additionalProperties" | "propertyNames" | "contains" | "not" | "if" | "then" | "else",
                inner,
            ) => rewrite_for_openai(inner),
            _ => {}
        }
    }
}

/// OpenAI's regular expressions lack classes such as `\p{L}`.
pub(super) fn has_unicode_class(pattern: &str) -> bool {
    pattern.contains(r"\p") || pattern.contains(r"\P")
}
