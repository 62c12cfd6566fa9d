//! Which fields a value can have, so that a misspelt name is refused before anything is spent.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::reads::{Outline, Read, Step};
use crate::text::list;

/// More than a schema needs between two levels of its data. It ends a `$ref` that leads to itself.
const MAX_HOPS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shape {
    Any,
    /// An answer without an output schema.
    Text,
    Schema(Value),
    Object(Vec<(String, Shape)>),
    List(Box<Shape>),
    Either(Vec<Shape>),
}

/// Where a path leaves a shape.
struct Miss {
    /// How many of the path's steps are left, the unknown one included.
    steps_left: usize,
    known: Vec<String>,
    is_text: bool,
}

impl Miss {
    fn at<'a>(path: &[Step], known: impl IntoIterator<Item = &'a String>) -> Self {
        Self { steps_left: path.len(), known: known.into_iter().cloned().collect(), is_text: false }
    }
}

/// Finds a path if any of the alternatives does. Otherwise the one that came furthest is the one that was meant.
fn in_any(alternatives: impl IntoIterator<Item = Result<(), Miss>>) -> Result<(), Miss> {
    let mut furthest: Option<Miss> = None;
    for alternative in alternatives {
        let Err(miss) = alternative else { return Ok(()) };
        match &mut furthest {
            Some(other) if other.steps_left < miss.steps_left => {}
            Some(other) if other.steps_left == miss.steps_left => {
                let new: Vec<_> = miss.known.into_iter().filter(|name| !other.known.contains(name)).collect();
                other.known.extend(new);
            }
            _ => furthest = Some(miss),
        }
    }
    furthest.map_or(Ok(()), Err)
}

impl Shape {
    pub(crate) fn object<S: Into<String>>(fields: impl IntoIterator<Item = (S, Shape)>) -> Self {
        Self::Object(fields.into_iter().map(|(name, shape)| (name.into(), shape)).collect())
    }

    /// The shape of an expression's value, if its scope has this shape.
    pub(crate) fn of(&self, outline: &Outline) -> Self {
        match outline {
            Outline::Unknown => Self::Any,
            Outline::Text => Self::Text,
            Outline::Field(read) => self.at(&read.path),
            Outline::Object(fields) => Self::object(fields.iter().map(|(name, field)| (name, self.of(field)))),
            Outline::Either(outlines) => Self::Either(outlines.iter().map(|outline| self.of(outline)).collect()),
        }
    }

    fn at(&self, path: &[Step]) -> Self {
        match (self, path) {
            (_, []) => self.clone(),
            (Self::Object(fields), [Step::Name(name), rest @ ..]) => {
                fields.iter().find(|(field, _)| field == name).map_or(Self::Any, |(_, shape)| shape.at(rest))
            }
            _ => Self::Any,
        }
    }

    /// Fails if what `read` names cannot exist.
    pub(crate) fn check(&self, read: &Read) -> Result<(), String> {
        let Err(miss) = self.find(&read.path) else { return Ok(()) };
        let (found, unknown) = read.path.split_at(read.path.len() - miss.steps_left);
        let owner = Read { path: found.to_vec(), is_optional: false };
        let name = Read { path: unknown[..1].to_vec(), is_optional: false };
        Err(match miss.known.as_slice() {
            [] if miss.is_text => {
                format!("`{owner}` is plain text, and has no field `{name}`; give its agent an `output_schema`")
            }
            [] => format!("`{owner}` has no fields, so there is no `{read}`"),
            known => format!("`{owner}` has no field `{name}`; its fields are: {}", list(known)),
        })
    }

    fn find(&self, path: &[Step]) -> Result<(), Miss> {
        match (self, path) {
            (_, []) | (Self::Any, _) => Ok(()),
            (Self::Either(shapes), _) => in_any(shapes.iter().map(|shape| shape.find(path))),
            (Self::Schema(schema), _) => find_in_schema(schema, schema, path, MAX_HOPS).unwrap_or(Ok(())),
            (Self::Object(fields), [Step::Name(name), rest @ ..]) => {
                match fields.iter().find(|(field, _)| field == name) {
                    Some((_, shape)) => shape.find(rest),
                    None => Err(Miss::at(path, fields.iter().map(|(field, _)| field))),
                }
            }
            (Self::List(item), [Step::Item, rest @ ..]) => item.find(rest),
            (_, [Step::Item, ..]) => Ok(()),
            (Self::List(_) | Self::Text, _) => Err(Miss { is_text: matches!(self, Self::Text), ..Miss::at(path, []) }),
        }
    }
}

/// `None` if the schema says nothing about it.
fn find_in_schema(root: &Value, schema: &Value, path: &[Step], hops: usize) -> Option<Result<(), Miss>> {
    let (step, rest) = path.split_first()?;
    let hops = hops.checked_sub(1)?;
    let inside = |inner: &Value| find_in_schema(root, inner, rest, MAX_HOPS).unwrap_or(Ok(()));
    let subschemas = |key: &str| schema[key].as_array().into_iter().flatten();
    let allows_others = ["additionalProperties", "unevaluatedProperties", "patternProperties"]
        .iter()
        .any(|key| !matches!(schema[key], Value::Null | Value::Bool(false)));
    let own = match (step, schema["properties"].as_object().filter(|listed| !listed.is_empty())) {
        (Step::Item, _) => schema.get("items").filter(|_| schema["prefixItems"].is_null()).map(inside),
        (Step::Name(name), Some(listed)) if listed.contains_key(name) => Some(inside(&listed[name])),
        (Step::Name(_), _) if allows_others => Some(Ok(())),
        (Step::Name(name), listed) if subschemas("required").any(|required| required == name) => listed.map(|_| Ok(())),
        (Step::Name(_), Some(listed)) => Some(Err(Miss::at(path, listed.keys()))),
        (Step::Name(_), None) => {
            let kinds = subschemas("type").chain(schema.get("type").filter(|kind| kind.is_string()));
            kinds.map(|kind| kind != "object").min().unwrap_or(false).then(|| Err(Miss::at(path, [])))
        }
    };
    let find = |other: &Value| find_in_schema(root, other, path, hops);
    let referred = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    let additions =
        subschemas("allOf").chain(referred).chain(["then", "else"].iter().filter_map(|key| schema.get(key)));
    let mut findings: Vec<_> = own.into_iter().chain(additions.filter_map(find)).collect();
    // An alternative that lists nothing allows anything, unless it only adds a rule to fields that are listed above.
    let if_silent = || if findings.is_empty() { Some(Ok(())) } else { None };
    let alternatives: Vec<_> =
        subschemas("anyOf").chain(subschemas("oneOf")).filter_map(|other| find(other).or_else(if_silent)).collect();
    findings.extend(alternatives);
    (!findings.is_empty()).then(|| in_any(findings))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::template::Formula;

    fn allows(schema: &Value, source: &str) -> bool {
        let line = Shape::object([("o", Shape::Schema(schema.clone()))]);
        Formula::condition(source).unwrap().uses().reads.iter().all(|read| line.check(read).is_ok())
    }

    #[test]
    fn a_name_must_be_listed_unless_the_schema_is_open() {
        let point =
            json!({"type": "object", "properties": {"x": {"type": "number"}, "next": {"$ref": "#/$defs/point"}}});
        let schema = json!({
            "$defs": {"point": point, "loop": {"$ref": "#/$defs/loop"}},
            "anyOf": [{"required": ["name"]}, {"required": ["path"]}],
            "properties": {
                "name": {"type": ["string", "null"]},
                "path": {"type": "array", "items": {"$ref": "#/$defs/point"}},
                "maybe": {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]},
                "either": {"oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]},
                "free": {"type": "object"},
                "open": {"properties": {"a": {}}, "additionalProperties": true},
                "odd": {"$ref": "#/$defs/loop"},
            },
        });
        for source in [
            "o.name.strip()",
            "o.name[0]",
            "o.path[0].next.x",
            "o.maybe.x",
            "o.either.b",
            "o.free.a.b",
            "o.open.z",
            "o.odd.a",
        ] {
            assert!(allows(&schema, source), "{source}");
        }
        for source in [
            "o.nmae",
            "o['nmae']",
            "o.get('nmae')",
            "o.name.first",
            "o.path.x",
            "o.path[0].y",
            "o.path | map(attribute='y')",
            "o.maybe.y",
            "o.either.c",
        ] {
            assert!(!allows(&schema, source), "{source}");
        }
    }
}
