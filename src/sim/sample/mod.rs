//! Makes up a value that follows a JSON Schema.
//!
//! The common keywords are met by construction. Compiling a validator costs more than all the rest
//! of a request, so only a schema with other keywords has its value checked, and drawn again.

mod pattern;
mod rules;
mod scalar;

use fastrand::Rng;
use jsonschema::{PatternOptions, Validator};
use serde_json::{Map, Value};

use self::rules::{Kind, Rules};

/// Keywords that are met only in part or by luck.
const KEYWORDS_TO_CHECK: [&str; 17] = [
    "allOf",
    "oneOf",
    "not",
    "if",
    "pattern",
    "multipleOf",
    "uniqueItems",
    "contains",
    "maxProperties",
    "propertyNames",
    "patternProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedProperties",
    "examples",
    "default",
];
const ATTEMPTS: u32 = 32;
/// Deeper than this, only what is required is made, which ends most recursive schemas.
const FULL_DEPTH: usize = 4;
const MAX_DEPTH: usize = 24;
/// Bounds an attempt, in schemas visited and characters made.
const FUEL: usize = 1 << 16;

/// A value that follows `schema`, or the first try if none was found.
pub(crate) fn of(schema: &Value, rng: &mut Rng) -> Value {
    let mut first_sampler = Sampler::new(schema, rng, 0);
    let first = first_sampler.value(&[schema], 0);
    // A schema that used up the fuel would do so in every attempt.
    if !first_sampler.needs_check || first_sampler.fuel == 0 {
        return first;
    }
    let Some(validator) = compile(schema) else { return first };
    if validator.is_valid(&first) {
        return first;
    }
    for attempt in 1..ATTEMPTS {
        let value = Sampler::new(schema, rng, attempt).value(&[schema], 0);
        if validator.is_valid(&value) {
            return value;
        }
    }
    first
}

/// Whether `value` follows `schema`, as far as can be told.
pub(super) fn fits(schema: &Value, value: &Value) -> bool {
    compile(schema).is_none_or(|validator| validator.is_valid(value))
}

fn compile(schema: &Value) -> Option<Validator> {
    jsonschema::options().offline().with_pattern_options(PatternOptions::regex()).build(schema).ok()
}

struct Sampler<'s, 'r> {
    root: &'s Value,
    rng: &'r mut Rng,
    attempt: u32,
    fuel: usize,
    /// Whether the value may break the schema, and so has to be validated.
    needs_check: bool,
}

impl<'s, 'r> Sampler<'s, 'r> {
    fn new(root: &'s Value, rng: &'r mut Rng, attempt: u32) -> Self {
        Self { root, rng, attempt, fuel: FUEL, needs_check: false }
    }

    /// A value that follows all of `schemas`.
    fn value(&mut self, schemas: &[&'s Value], depth: usize) -> Value {
        if depth > MAX_DEPTH || !self.spend(1) {
            return Value::Null;
        }
        let mut rules = Rules::default();
        for schema in schemas {
            self.gather(schema, depth, 0, &mut rules);
        }
        if let Some(value) = self.named_value(&rules) {
            self.spend(value.to_string().len());
            return value.clone();
        }
        match rules.kind(depth > FULL_DEPTH) {
            Kind::Object => self.object(&rules, depth).into(),
            Kind::Array => self.array(&rules, depth).into(),
            Kind::String => {
                let text = scalar::string(&rules, self.attempt, self.fuel, self.rng);
                self.spend(text.len());
                text.into()
            }
            Kind::Integer => scalar::number(&rules, true, self.rng),
            Kind::Number => scalar::number(&rules, false, self.rng),
            Kind::Boolean => self.rng.bool().into(),
            Kind::Null => Value::Null,
        }
    }

    /// Adds `schema`, all that it refers to, and one alternative of each choice that it offers.
    fn gather(&mut self, schema: &'s Value, depth: usize, hops: usize, rules: &mut Rules<'s>) {
        let Some(keywords) = schema.as_object() else { return };
        if hops > MAX_DEPTH || !self.spend(1) {
            return;
        }
        self.needs_check |= keywords.keys().any(|keyword| KEYWORDS_TO_CHECK.contains(&keyword.as_str()));
        rules.add(keywords);

        let list = |keyword| schema[keyword].as_array().map_or(&[][..], Vec::as_slice);
        let target = schema["$ref"].as_str().and_then(|target| {
            let pointer = percent_encoding::percent_decode_str(target.strip_prefix('#')?).decode_utf8().ok()?;
            self.root.pointer(&pointer)
        });
        let alternatives = [self.alternative(list("anyOf"), depth), self.alternative(list("oneOf"), depth)];
        // An alternative may contradict the keywords beside it.
        self.needs_check |= alternatives[0].is_some() && keywords.contains_key("type");
        for part in target.into_iter().chain(list("allOf")).chain(alternatives.into_iter().flatten()) {
            self.gather(part, depth, hops + 1, rules);
        }
    }

    /// Picks an alternative: near the top one that is not null, and further down one that ends the recursion.
    fn alternative(&mut self, alternatives: &'s [Value], depth: usize) -> Option<&'s Value> {
        let is_leaf = |alternative: &Value| alternative["type"].as_str().is_some_and(|kind| kind != "object");
        let suits = |alternative: &&Value| {
            if depth > FULL_DEPTH { is_leaf(alternative) } else { alternative["type"] != "null" }
        };
        let suitable: Vec<_> = alternatives.iter().filter(suits).collect();
        self.rng.choice(suitable).or_else(|| self.rng.choice(alternatives))
    }

    /// A value that the schema names. Examples and defaults are the likeliest to mean something to a
    /// real tool, but nothing makes them valid, so later attempts do without.
    fn named_value(&mut self, rules: &Rules<'s>) -> Option<&'s Value> {
        let mut one_of = |keyword| self.rng.choice(rules.first(keyword)?.as_array()?);
        let default = || rules.first("default").filter(|default| !default.is_null());
        let hint = if self.attempt < ATTEMPTS / 4 { one_of("examples").or_else(default) } else { None };
        rules.first("const").or(hint).or_else(|| one_of("enum"))
    }

    fn object(&mut self, rules: &Rules<'s>, depth: usize) -> Map<String, Value> {
        let required: Vec<_> = rules.all("required").filter_map(Value::as_array).flatten().collect();
        let declared = rules.all("properties").filter_map(Value::as_object).flatten();
        let declared = declared.filter(|(_, schema)| **schema != false).map(|(name, _)| name.as_str());
        let fewest = rules.count("minProperties", f64::max).unwrap_or(0);

        let mut object = Map::new();
        for name in declared.chain(required.iter().filter_map(|name| name.as_str())) {
            // Leaving out optional fields is the main way in which later attempts differ.
            let wanted = depth < FULL_DEPTH && (self.attempt == 0 || self.rng.bool());
            let needed = || object.len() < fewest || required.iter().any(|required| *required == name);
            if self.spend(name.len()) && !object.contains_key(name) && (wanted || needed()) {
                object.insert(name.to_owned(), self.value(&rules.property(name), depth + 1));
            }
        }
        while object.len() < fewest && self.spend(1) {
            let name = format!("simulated_{}", self.rng.u16(..));
            let value = self.value(&rules.property(&name), depth + 1);
            object.insert(name, value);
        }
        object
    }

    fn array(&mut self, rules: &Rules<'s>, depth: usize) -> Vec<Value> {
        let wanted = if depth < FULL_DEPTH { self.rng.usize(1..=3).max(rules.tuple_len()) } else { 0 };
        let fewest = rules.count("minItems", f64::max).unwrap_or(0);
        let len = wanted.min(rules.count("maxItems", f64::min).unwrap_or(usize::MAX)).max(fewest);
        let unique = rules.all("uniqueItems").any(|unique| unique == true);

        let mut items = Vec::new();
        let mut repeats = 0;
        while items.len() < len && repeats < ATTEMPTS && self.fuel > 0 {
            let schemas = rules.item(items.len());
            if schemas.iter().any(|schema| **schema == false) {
                break;
            }
            match self.value(&schemas, depth + 1) {
                item if unique && items.contains(&item) => repeats += 1,
                item => items.push(item),
            }
        }
        items
    }

    /// Whether there is fuel left after this.
    fn spend(&mut self, fuel: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(fuel);
        self.fuel > 0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assert_followed(schema: &Value) {
        let validator = jsonschema::options().should_validate_formats(true).build(schema).unwrap();
        for seed in 0..40 {
            let value = of(schema, &mut Rng::with_seed(seed));
            assert!(validator.is_valid(&value), "{value} breaks {schema}");
        }
    }

    #[test]
    fn scalars_follow_their_schemas() {
        let schemas = json!([
            true,
            {"type": ["null", "boolean"]},
            {"enum": ["a", 2, null]},
            {"const": {"a": [1]}},
            {"type": "integer", "minimum": 1000},
            {"type": "integer", "exclusiveMinimum": -7, "exclusiveMaximum": -5},
            {"type": "integer", "multipleOf": 7, "maximum": 0},
            {"type": "integer", "minimum": 0, "maximum": u64::MAX},
            {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
            {"type": "number", "minimum": 0.25, "maximum": 0.3},
            {"type": "number", "multipleOf": 0.01, "maximum": 5},
            {"type": "string", "maxLength": 2},
            {"type": "string", "minLength": 200, "maxLength": 201},
            {"type": "string", "pattern": "^[A-Z]{3}-\\d{4}(x|yz)?$"},
            {"type": "string", "pattern": "^\\w+\\s[^a-zA-Z0-9]$", "minLength": 30, "maxLength": 40},
            {"type": "string", "pattern": "^[a-z]+$", "maxLength": 1},
            {"type": "string", "default": 5},
            {"type": "integer", "examples": ["five"]},
        ]);
        schemas.as_array().unwrap().iter().for_each(assert_followed);
        for format in "date-time date time duration email hostname ipv4 ipv6 uri uri-reference uuid".split(' ') {
            assert_followed(&json!({"type": "string", "format": format}));
        }
    }

    #[test]
    fn structures_follow_their_schemas() {
        let schemas = json!([
            {"properties": {"a": {"type": "integer"}, "no": false}, "required": ["a", "b"]},
            {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 2},
            {"type": "object", "properties": {"a": {}, "b": {}}, "maxProperties": 1},
            {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": true},
            {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}], "items": false},
            {"$schema": "http://json-schema.org/draft-07/schema#",
                "items": [{"type": "null"}], "additionalItems": false},
            {"type": "array", "contains": {"const": 7}},
            {"type": "array", "maxItems": 0},
            {"anyOf": [{"type": "null"}, {"type": "string", "minLength": 30}]},
            {"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 50}]},
            {"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            {"allOf": [{"type": "number", "minimum": 5}, {"type": "integer", "minimum": 500}]},
            {"allOf": [{"properties": {"a": {"minimum": 200}}},
                {"properties": {"a": {"maximum": 201}}, "required": ["a"]}]},
            {"properties": {"children": {"type": "array", "items": {"$ref": "#"}}}, "required": ["children"]},
            {"$ref": "#/$defs/a%20node", "$defs": {"a node": {
                "type": "object",
                "properties": {"next": {"anyOf": [{"$ref": "#/$defs/a%20node"}, {"type": "null"}]}},
                "required": ["next"],
            }}},
        ]);
        schemas.as_array().unwrap().iter().for_each(assert_followed);
    }

    #[test]
    fn examples_and_defaults_are_used_and_free_text_is_marked() {
        let schema = json!({"properties": {"a": {"examples": ["Bonn"]}, "b": {"default": 3}, "c": {"type": "string"}}});
        let value = of(&schema, &mut Rng::with_seed(0));
        assert_eq!((&value["a"], &value["b"]), (&json!("Bonn"), &json!(3)));
        assert!(value["c"].as_str().unwrap().starts_with("[simulated]"));
    }

    #[test]
    fn schemas_without_end_give_bounded_values() {
        let schemas = json!([
            {"allOf": [{"$ref": "#"}, {"$ref": "#"}]},
            {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}, "required": ["a", "b"]},
            {"type": "array", "minItems": 1e18, "items": {"type": "string", "minLength": 1e18}},
            {"type": "object", "minProperties": 1e18},
            {"type": "string", "pattern": "((a{1000}){1000}){1000}"},
            {"type": "integer", "minimum": 1e308, "maximum": -1e308, "multipleOf": 0},
            {"type": 5, "required": 5, "properties": 5, "enum": [], "$ref": "#/nowhere"},
        ]);
        for schema in schemas.as_array().unwrap() {
            assert!(of(schema, &mut Rng::with_seed(0)).to_string().len() < 1 << 20);
        }
    }
}
