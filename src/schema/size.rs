//! Measures a schema as if its `$ref`s were written out. A few lines of references that each use the
//! next one twice would otherwise take for ever to check a value against.

use std::collections::HashMap;

use jsonschema::{Draft, Registry, Uri, uri};
use serde_json::Value;

/// A hundred times what providers accept in one schema.
const MAX_PARTS: usize = 100_000;
/// The validator follows references by recursion.
const MAX_LEVELS: usize = 250;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// Keywords whose subschemas check the same value as their parent.
pub(super) const ON_SAME_VALUE: [&str; 9] =
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"];
/// Keywords whose subschemas check something inside it.
pub(super) const ON_INNER_VALUES: [&str; 11] = [
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "contentSchema",
];
/// Of both, those that hold their subschemas by name.
pub(super) const BY_NAME: [&str; 4] = ["properties", "patternProperties", "dependentSchemas", "dependencies"];

/// Refuses a schema that is too large or too deep. Any other fault is left to the validator, which says it better.
pub(super) fn check(schema: &Value) -> Result<(), String> {
    let draft = Draft::default().detect(schema);
    let Ok(base) = uri::from_str("json-schema:///") else { return Ok(()) };
    let builder = Registry::new().draft(draft).retriever(NoDocuments);
    let registry = builder.add(base.as_str(), draft.create_resource_ref(schema)).and_then(|builder| builder.prepare());
    let registry = registry.ok();
    let mut walk = Walk { registry: registry.as_ref(), draft, sizes: HashMap::new() };
    let base = walk.base_within(schema, &base);
    walk.measure(schema, &base, 0)?;
    Ok(())
}

/// Fetches nothing. A document that is referred to counts as empty, so that the rest is still measured.
struct NoDocuments;

impl jsonschema::Retrieve for NoDocuments {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Value::Object(serde_json::Map::new()))
    }
}

#[derive(Clone, Copy)]
struct Size {
    parts: usize,
    levels: usize,
    /// Whether it leads back to a schema that it is part of.
    is_recursive: bool,
}

impl Size {
    const ONE: Self = Self { parts: 1, levels: 1, is_recursive: false };
    const RECURSION: Self = Self { is_recursive: true, ..Self::ONE };

    fn add(&mut self, part: Self) {
        self.parts = self.parts.saturating_add(part.parts);
        self.levels = self.levels.max(part.levels + 1);
        self.is_recursive |= part.is_recursive;
    }
}

struct Walk<'a> {
    registry: Option<&'a Registry<'a>>,
    draft: Draft,
    /// By the subschema's address. One that is still being measured has [`Size::RECURSION`].
    sizes: HashMap<*const Value, Size>,
}

impl Walk<'_> {
    fn measure(&mut self, schema: &Value, base: &Uri<String>, level: usize) -> Result<Size, String> {
        let known = self.sizes.get(&std::ptr::from_ref(schema)).copied();
        if level + known.unwrap_or(Size::ONE).levels > MAX_LEVELS {
            return Err(format!("with each `$ref` written out it is too deep: the limit is {MAX_LEVELS} levels"));
        }
        if let Some(size) = known {
            return Ok(size);
        }
        self.sizes.insert(schema, Size::RECURSION);
        let mut size = Size::ONE;
        for reference in REFERENCES.iter().filter_map(|keyword| schema.get(keyword)?.as_str()) {
            if let Some(registry) = self.registry
                && let Ok(target) = registry.resolver(base.clone()).lookup(reference)
            {
                size.add(self.measure(target.contents(), &target.resolver().base_uri(), level + 1)?);
            }
        }
        for part in subschemas(schema, &ON_SAME_VALUE) {
            size.add(self.measure(part, &self.base_within(part, base), level + 1)?);
        }
        for part in subschemas(schema, &ON_INNER_VALUES) {
            let inner = self.measure(part, &self.base_within(part, base), level + 1)?;
            // The schema of a tree is followed only as far as a value goes.
            size.add(if inner.is_recursive { Size::RECURSION } else { inner });
        }
        if size.parts > MAX_PARTS {
            return Err(format!("with each `$ref` written out it is too large: the limit is {MAX_PARTS} subschemas"));
        }
        self.sizes.insert(schema, size);
        Ok(size)
    }

    /// What references inside `schema` are relative to, which its `$id` changes.
    fn base_within(&self, schema: &Value, outer: &Uri<String>) -> Uri<String> {
        match self.draft.create_resource_ref(schema).id() {
            Some(id) => uri::resolve_against(&outer.borrow(), id).unwrap_or_else(|_| outer.clone()),
            None => outer.clone(),
        }
    }
}

fn subschemas<'a>(schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let mut found = Vec::new();
    for keyword in keywords {
        match schema.get(keyword) {
            Some(Value::Object(named)) if BY_NAME.contains(keyword) => found.extend(named.values()),
            Some(Value::Array(listed)) => found.extend(listed),
            Some(single) => found.push(single),
            None => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;
    use crate::schema::Schema;

    /// Definitions `d0` to `dN`, where `link` makes each from its number and the last is a string.
    fn chain(length: usize, link: impl Fn(usize) -> Value) -> Value {
        let mut definitions: Map<_, _> = (0..length).map(|n| (format!("d{n}"), link(n))).collect();
        let last = format!("d{length}");
        definitions.insert(last.clone(), json!({"$anchor": last, "type": "string"}));
        json!({"$ref": "#/$defs/d0", "$defs": definitions})
    }

    fn to(number: usize) -> Value {
        json!({"$ref": format!("#/$defs/d{number}")})
    }

    #[test]
    fn references_that_double_are_refused_however_they_are_written() {
        let by_anchor = |n: usize| json!({"$ref": format!("#d{n}")});
        let by_id = |n: usize| json!({"$ref": format!("d{n}")});
        let mut with_ids = chain(30, |n| json!({"$id": format!("d{n}"), "oneOf": [by_id(n + 1), by_id(n + 1)]}));
        with_ids["$id"] = json!("urn-like:/schemas/root");
        with_ids["$defs"]["d30"]["$id"] = json!("d30");
        for schema in [
            chain(30, |n| json!({"allOf": [to(n + 1), to(n + 1)]})),
            chain(30, |n| json!({"properties": {"a": to(n + 1), "b": to(n + 1)}})),
            chain(30, |n| json!({"anyOf": [to(n + 1), to(n + 1)], "items": to(0)})),
            chain(30, |n| json!({"$anchor": format!("d{n}"), "anyOf": [by_anchor(n + 1), by_anchor(n + 1)]})),
            with_ids,
        ] {
            let error = Schema::compile(&schema).unwrap_err();
            assert!(error.contains("the limit is 100000 subschemas"), "{error}");
        }
    }

    #[test]
    fn a_chain_of_references_works_up_to_the_limit() {
        let longest = Schema::compile(&chain(MAX_LEVELS - 2, |n| to(n + 1))).unwrap();
        assert!(longest.check(&json!("text")).is_ok() && longest.check(&json!(1)).is_err());
        let error = Schema::compile(&chain(20_000, |n| to(n + 1))).unwrap_err();
        assert!(error.contains("the limit is 250 levels"), "{error}");
    }

    #[test]
    fn kinds_of_node_that_all_hold_each_other_are_accepted() {
        let any_node = json!({"anyOf": (0..=25).map(to).collect::<Vec<_>>()});
        let tree = Schema::compile(&chain(25, |_| json!({"type": "object", "properties": {"child": any_node}})));
        assert_eq!(tree.unwrap().check(&json!({"child": {"child": "leaf"}})), Ok(()));
    }
}
