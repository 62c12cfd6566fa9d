//! Rewrites an output schema into the subset that a provider's strict mode takes.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::OutputFormat;
use super::members::Members;
use super::tool_schema::has_unicode_class;

/// OpenAI's limits. They also bound the work that references can multiply.
const MAX_PARTS: usize = 5000;
const MAX_DEPTH: usize = 10;
const MAX_ENUM_VALUES: usize = 1000;
/// Of references and combinators within one another.
const MAX_NESTING: usize = 64;
/// Anthropic's limits. It documents 16 unions, and has refused that many as too complex.
const MAX_OPTIONAL: usize = 24;
const MAX_UNIONS: usize = 12;

/// Those that both providers take.
const FORMATS: &[&str] = &["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
/// The keywords that demand something, besides those that give a value its shape.
#[rustfmt::skip]
const CONSTRAINTS: &[&str] = &[
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern",
    "minItems", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties", "propertyNames",
    "dependentRequired", "dependentSchemas", "dependencies", "not", "if", "allOf", "anyOf", "oneOf",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rules {
    /// Optional properties, but next to no constraints.
    Anthropic,
    /// Most constraints, but every property is required.
    OpenAi,
}

pub(super) struct Strict {
    pub(super) format: OutputFormat,
    /// The constraints that the provider does not take, each with its place.
    pub(super) left_out: Vec<String>,
}

/// The error says why the schema has no strict form.
pub(super) fn rewrite(schema: &Value, rules: Rules) -> Result<Strict, String> {
    let mut rewriter = Rewriter::new(schema, rules);
    let schema = rewriter.schema(schema)?;
    rewriter.check_totals()?;
    let format = OutputFormat { schema, is_strict: true, added_nulls: AddedNulls(rewriter.added_nulls) };
    Ok(Strict { format, left_out: rewriter.left_out })
}

/// A step from a value to one within it.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    Property(String),
    EachItem,
}

type Keywords = Map<String, Value>;

struct Rewriter<'a> {
    root: &'a Value,
    rules: Rules,
    /// The place in the answer that the schema at hand describes.
    path: Vec<Step>,
    nesting: usize,
    left_out: Vec<String>,
    added_nulls: Vec<Vec<Step>>,
    /// The properties that may be null as written.
    own_nulls: Vec<Vec<Step>>,
    parts: usize,
    optional: usize,
    unions: usize,
    enum_values: usize,
}

impl<'a> Rewriter<'a> {
    fn new(root: &'a Value, rules: Rules) -> Self {
        Self {
            root,
            rules,
            path: Vec::new(),
            nesting: 0,
            left_out: Vec::new(),
            added_nulls: Vec::new(),
            own_nulls: Vec::new(),
            parts: 0,
            optional: 0,
            unions: 0,
            enum_values: 0,
        }
    }

    fn check_totals(&self) -> Result<(), String> {
        let limits: &[(&str, usize, usize)] = match self.rules {
            Rules::Anthropic => {
                &[("optional properties", self.optional, MAX_OPTIONAL), ("unions", self.unions, MAX_UNIONS)]
            }
            Rules::OpenAi => &[("values in enums", self.enum_values, MAX_ENUM_VALUES)],
        };
        if let Some((what, _, limit)) = limits.iter().find(|(_, count, limit)| count > limit) {
            return Err(format!("it has more than {limit} {what}"));
        }
        match self.added_nulls.iter().find(|path| self.own_nulls.contains(path)) {
            Some(path) => Err(format!("{} is optional in one alternative and may be null in another", place(path))),
            None => Ok(()),
        }
    }

    fn obstacle(&self, what: &str) -> String {
        format!("{} {what}", place(&self.path))
    }

    fn schema(&mut self, schema: &Value) -> Result<Value, String> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(format!("it has more than {MAX_PARTS} parts"));
        }
        if self.path.len() > MAX_DEPTH || self.nesting > MAX_NESTING {
            return Err(format!("it refers to itself, or is nested more than {MAX_DEPTH} levels deep"));
        }
        let keywords = schema.as_object().ok_or_else(|| self.obstacle("has no type"))?;
        self.nesting += 1;
        let rewritten = match self.inlined(keywords)? {
            Some(inlined) => self.schema(&inlined)?,
            None => self.plain_schema(keywords)?,
        };
        self.nesting -= 1;
        Ok(rewritten)
    }

    /// The schema that a reference or a lone `allOf` wraps, with the wrapper's other keywords added.
    fn inlined(&self, keywords: &Keywords) -> Result<Option<Value>, String> {
        let (wrapper, inner) = if let Some(reference) = keywords.get("$ref") {
            let pointer = reference.as_str().and_then(|reference| reference.strip_prefix('#'));
            ("$ref", pointer.and_then(|pointer| self.root.pointer(pointer)))
        } else if let Some([only]) = keywords.get("allOf").and_then(Value::as_array).map(Vec::as_slice) {
            ("allOf", Some(only))
        } else {
            return Ok(None);
        };
        let mut merged = inner.and_then(Value::as_object).ok_or_else(|| self.obstacle("has no plain type"))?.clone();
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| *keyword != wrapper) {
            let replaced = merged.insert(keyword.clone(), value.clone());
            let is_annotation = matches!(keyword.as_str(), "description" | "title" | "default" | "examples");
            if !is_annotation && replaced.is_some_and(|replaced| replaced != *value) {
                return Err(self.obstacle(&format!("has two rules for `{keyword}`")));
            }
        }
        Ok(Some(merged.into()))
    }

    fn plain_schema(&mut self, keywords: &Keywords) -> Result<Value, String> {
        let mut rest = keywords.clone();
        let mut strict = if keywords.contains_key("enum") || keywords.contains_key("const") {
            self.literals(keywords)?
        } else if keywords.contains_key("type") || keywords.contains_key("properties") {
            self.typed(keywords)?
        } else {
            let choices = rest.shift_remove("anyOf").or_else(|| rest.shift_remove("oneOf"));
            let Some(Value::Array(choices)) = choices else { return Err(self.obstacle("has no type")) };
            let choices = choices.iter().map(|choice| self.schema(choice)).collect::<Result<Vec<_>, _>>()?;
            json!({"anyOf": choices})
        };
        let is_union = strict.get("anyOf").is_some();
        if is_union || strict["type"].is_array() {
            self.unions += 1;
        }
        for (keyword, value) in rest {
            let is_annotation = keyword == "description" || keyword == "title";
            if is_annotation || (!is_union && self.takes(&keyword, &value)) {
                strict[keyword] = value;
            } else if CONSTRAINTS.contains(&keyword.as_str()) {
                self.left_out.push(format!("`{keyword}` at {}", place(&self.path)));
            }
        }
        Ok(strict)
    }

    fn takes(&self, keyword: &str, value: &Value) -> bool {
        let text = value.as_str().unwrap_or_default();
        match (keyword, self.rules) {
            ("format", _) => FORMATS.contains(&text),
            ("minItems", Rules::Anthropic) => value.as_u64().is_some_and(|count| count <= 1),
            (_, Rules::Anthropic) => false,
            ("pattern", Rules::OpenAi) => !has_unicode_class(text) && !text.replace("(?:", "").contains("(?"),
            ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf", Rules::OpenAi) => {
                value.is_number()
            }
            (_, Rules::OpenAi) => keyword == "minItems" || keyword == "maxItems",
        }
    }

    /// An `enum` or a `const`. Each type among its values gets an alternative of its own.
    fn literals(&mut self, keywords: &Keywords) -> Result<Value, String> {
        let values = match (keywords.get("const"), keywords.get("enum")) {
            (Some(value), _) => std::slice::from_ref(value),
            (None, Some(Value::Array(values))) => values,
            _ => &[],
        };
        let mut choices: Vec<Value> = Vec::new();
        for value in values {
            let kind = match value {
                Value::Null => "null",
                Value::Bool(_) => "boolean",
                Value::Number(_) if values.iter().any(Value::is_f64) => "number",
                Value::Number(_) => "integer",
                Value::String(_) => "string",
                Value::Array(_) | Value::Object(_) => return Err(self.obstacle("lists arrays or objects as values")),
            };
            if keywords.get("type").is_some_and(|types| !has_type(types, kind) && !value.is_number()) {
                continue;
            }
            let known = choices.iter_mut().find(|choice| choice["type"] == kind);
            match known.and_then(|choice| choice.get_mut("enum")?.as_array_mut()) {
                Some(known) => known.push(value.clone()),
                None if value.is_null() => choices.push(json!({"type": "null"})),
                None => choices.push(json!({"type": kind, "enum": [value]})),
            }
        }
        self.enum_values += values.len();
        match choices.len() {
            0 => Err(self.obstacle("allows no value")),
            1 => Ok(choices.remove(0)),
            _ => Ok(json!({"anyOf": choices})),
        }
    }

    fn typed(&mut self, keywords: &Keywords) -> Result<Value, String> {
        let types = keywords.get("type").cloned().unwrap_or_else(|| "object".into());
        let mut strict = json!({"type": types});
        if has_type(&types, "array") {
            let items =
                keywords.get("items").filter(|items| items.is_object() && !keywords.contains_key("prefixItems"));
            let items = items.ok_or_else(|| self.obstacle("is an array without one type for its items"))?;
            self.path.push(Step::EachItem);
            strict["items"] = self.schema(items)?;
            self.path.pop();
        }
        if has_type(&types, "object") {
            self.close_object(keywords, &mut strict)?;
        }
        Ok(strict)
    }

    /// An object that says nothing of further properties gets none. One that asks for them cannot be closed.
    fn close_object(&mut self, keywords: &Keywords, strict: &mut Value) -> Result<(), String> {
        let written = keywords.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        let mut required = keywords.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        let is_open = match keywords.get("additionalProperties") {
            Some(further) => *further != false,
            None => written.is_empty() || adds_properties(keywords),
        };
        let is_declared = |name: &Value| name.as_str().is_some_and(|name| written.contains_key(name));
        if is_open || keywords.contains_key("patternProperties") || !required.iter().all(is_declared) {
            return Err(self.obstacle("is an object that does not list all its properties"));
        }

        let mut properties = Map::new();
        for (name, property) in &written {
            self.path.push(Step::Property(name.clone()));
            let mut property = self.schema(property)?;
            if accepts_null(&property) {
                self.own_nulls.push(self.path.clone());
            }
            if !required.iter().any(|known| known == name) {
                self.optional += 1;
                if self.rules == Rules::OpenAi {
                    required.push(name.as_str().into());
                    property = self.or_null(property);
                }
            }
            self.path.pop();
            properties.insert(name.clone(), property);
        }
        strict["properties"] = properties.into();
        strict["required"] = required.into();
        strict["additionalProperties"] = false.into();
        Ok(())
    }

    /// Null stands for a property that is left out.
    fn or_null(&mut self, property: Value) -> Value {
        if accepts_null(&property) {
            return property;
        }
        self.added_nulls.push(self.path.clone());
        json!({"anyOf": [property, {"type": "null"}]})
    }
}

fn has_type(types: &Value, kind: &str) -> bool {
    types == kind || types.as_array().is_some_and(|types| types.iter().any(|known| known == kind))
}

fn accepts_null(strict: &Value) -> bool {
    has_type(&strict["type"], "null") || strict["anyOf"].as_array().is_some_and(|all| all.iter().any(accepts_null))
}

/// Whether a combinator or a condition may call for properties that the object itself does not list.
fn adds_properties(keywords: &Keywords) -> bool {
    let branches =
        ["allOf", "anyOf", "oneOf"].iter().filter_map(|&keyword| keywords.get(keyword)?.as_array()).flatten();
    let mut branches = branches.chain(keywords.get("then")).chain(keywords.get("else"));
    branches.any(|branch| branch.get("properties").is_some() || branch.get("$ref").is_some())
}

fn place(path: &[Step]) -> String {
    let steps = path.iter().map(|step| match step {
        Step::Property(name) => format!("/{name}"),
        Step::EachItem => "/*".to_owned(),
    });
    if path.is_empty() { "the answer".to_owned() } else { format!("`{}`", steps.collect::<String>()) }
}

/// The optional properties for which the model has to write null if it leaves them out.
#[derive(Debug, Default)]
pub(super) struct AddedNulls(Vec<Vec<Step>>);

impl AddedNulls {
    pub(super) fn remove_from(&self, answer: &mut String) {
        if self.0.is_empty() || !answer.contains("null") {
            return;
        }
        if let Ok(value) = serde_json::from_str::<&RawValue>(answer)
            && let Some(cleaned) = self.cleaned(value, &mut Vec::new())
        {
            cleaned.get().clone_into(answer);
        }
    }

    /// `None` for a value that holds no such property.
    fn cleaned(&self, value: &RawValue, path: &mut Vec<Step>) -> Option<Box<RawValue>> {
        if !self.0.iter().any(|added| added.starts_with(path)) {
            return None;
        }
        if let Ok(items) = serde_json::from_str::<Vec<Box<RawValue>>>(value.get()) {
            path.push(Step::EachItem);
            let items: Vec<_> = items.into_iter().map(|item| self.cleaned(&item, path).unwrap_or(item)).collect();
            path.pop();
            return to_raw_value(&items).ok();
        }
        let members: Members = serde_json::from_str(value.get()).ok()?;
        let mut kept = Vec::new();
        for (name, member) in members.0 {
            path.push(Step::Property(name.clone()));
            if member.get() != "null" || !self.0.contains(path) {
                kept.push((name, self.cleaned(&member, path).unwrap_or(member)));
            }
            path.pop();
        }
        to_raw_value(&Members(kept)).ok()
    }
}
