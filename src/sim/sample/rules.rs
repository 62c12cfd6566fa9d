//! Several schemas that one value must follow, read as one.

use serde_json::{Map, Value};

#[derive(Default)]
pub(super) struct Rules<'s>(Vec<&'s Map<String, Value>>);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Object,
    Array,
    String,
    Number,
    Integer,
    Boolean,
    Null,
}

/// Each type with its name and the keywords that suggest it, from the most wanted to the least.
const KINDS: [(Kind, &str, &[&str]); 7] = [
    (Kind::String, "string", &["minLength", "maxLength", "pattern"]),
    (Kind::Object, "object", &["properties", "required", "additionalProperties"]),
    (Kind::Array, "array", &["items", "prefixItems", "minItems"]),
    (Kind::Number, "number", &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
    (Kind::Integer, "integer", &[]),
    (Kind::Boolean, "boolean", &[]),
    (Kind::Null, "null", &[]),
];

impl<'s> Rules<'s> {
    pub(super) fn add(&mut self, keywords: &'s Map<String, Value>) {
        self.0.push(keywords);
    }

    pub(super) fn all(&self, keyword: &str) -> impl Iterator<Item = &'s Value> {
        self.0.iter().filter_map(move |keywords| keywords.get(keyword))
    }

    pub(super) fn first(&self, keyword: &str) -> Option<&'s Value> {
        self.all(keyword).next()
    }

    /// The strictest value of a numeric keyword, where `stricter` picks between two.
    pub(super) fn bound(&self, keyword: &str, stricter: fn(f64, f64) -> f64) -> Option<f64> {
        self.all(keyword).filter_map(Value::as_f64).reduce(stricter)
    }

    pub(super) fn count(&self, keyword: &str, stricter: fn(f64, f64) -> f64) -> Option<usize> {
        self.bound(keyword, stricter).map(|count| count as usize)
    }

    /// A type that all allow. Without `prefer_null`, null is the last resort.
    pub(super) fn kind(&self, prefer_null: bool) -> Kind {
        let is_allowed = |name: &str| {
            let covers = |kind: &Value| kind == name || (kind == "number" && name == "integer");
            self.all("type")
                .all(|kinds| covers(kinds) || kinds.as_array().is_some_and(|kinds| kinds.iter().any(covers)))
        };
        if prefer_null && is_allowed("null") {
            return Kind::Null;
        }
        let allowed = || KINDS.iter().filter(|(_, name, _)| is_allowed(name));
        let suggested = allowed().find(|(_, _, keywords)| keywords.iter().any(|keyword| self.first(keyword).is_some()));
        suggested.or_else(|| allowed().next()).map_or(Kind::Null, |&(kind, ..)| kind)
    }

    /// The schemas of an object's field.
    pub(super) fn property(&self, name: &str) -> Vec<&'s Value> {
        let schemas = self.0.iter().filter_map(|keywords| {
            let declared = keywords.get("properties").and_then(|properties| properties.get(name));
            declared.or_else(|| keywords.get("additionalProperties"))
        });
        schemas.collect()
    }

    /// The schemas of an array's item. Before draft 2020-12, a tuple was a list under `items`.
    pub(super) fn item(&self, index: usize) -> Vec<&'s Value> {
        let schemas = self.0.iter().filter_map(|keywords| match keywords.get("items") {
            Some(Value::Array(tuple)) => tuple.get(index).or_else(|| keywords.get("additionalItems")),
            rest => keywords.get("prefixItems").and_then(|tuple| tuple.get(index)).or(rest),
        });
        schemas.chain(self.all("contains")).collect()
    }

    pub(super) fn tuple_len(&self) -> usize {
        let tuples = self.all("prefixItems").chain(self.all("items")).filter_map(Value::as_array);
        tuples.map(Vec::len).max().unwrap_or(0)
    }
}
