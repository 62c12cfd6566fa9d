//! How a Parquet file's flat columns nest into lists, maps and structs.
//!
//! Each stored value has two levels. Its definition level counts the optional and repeated fields
//! above it that are present. Its repetition level says which of the lists above it continues.

use std::io;
use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::unreadable;

/// Bounds the recursion, here and for each row.
pub(super) const MAX_DEPTH: usize = 100;

pub(super) struct Node {
    /// The columns beneath it. There is at least one.
    pub(super) columns: Range<usize>,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    Leaf,
    Struct(Vec<(String, Node)>),
    /// Null below this definition level.
    Optional {
        definition: i16,
        inner: Box<Node>,
    },
    /// Empty below this definition level. It continues while values have this repetition level.
    List {
        definition: i16,
        repetition: i16,
        element: Box<Node>,
    },
    /// A list of keys and values.
    Map(Box<Node>),
}

/// Where a field stands in the schema.
#[derive(Clone, Copy, Default)]
struct Place {
    definition: i16,
    repetition: i16,
    depth: usize,
    first_column: usize,
}

impl Place {
    fn within_list(self) -> Self {
        Self { definition: self.definition + 1, repetition: self.repetition + 1, ..self }
    }
}

pub(super) fn fields(root: &Type) -> io::Result<Vec<(String, Node)>> {
    members(root, Place::default())
}

fn members(group: &Type, mut place: Place) -> io::Result<Vec<(String, Node)>> {
    let mut members = Vec::new();
    if group.is_group() {
        for member in group.get_fields() {
            let node = field(member, place)?;
            place.first_column = node.columns.end;
            members.push((member.name().to_owned(), node));
        }
    }
    if members.is_empty() {
        return Err(unreadable(format!("`{}` has no columns", group.name())));
    }
    Ok(members)
}

fn field(field: &Type, mut place: Place) -> io::Result<Node> {
    place.depth += 1;
    if place.depth > MAX_DEPTH {
        return Err(unreadable(format!("it is nested more than {MAX_DEPTH} levels deep")));
    }
    match repetition(field) {
        Repetition::REQUIRED => content(field, place),
        Repetition::OPTIONAL => {
            place.definition += 1;
            let inner = Box::new(content(field, place)?);
            Ok(Node { columns: inner.columns.clone(), shape: Shape::Optional { definition: place.definition, inner } })
        }
        Repetition::REPEATED => Ok(list(content(field, place.within_list())?, place.within_list())),
    }
}

fn repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

fn list(element: Node, Place { definition, repetition, .. }: Place) -> Node {
    Node { columns: element.columns.clone(), shape: Shape::List { definition, repetition, element: Box::new(element) } }
}

/// One value of a field, leaving aside whether the field is optional or repeated.
fn content(of: &Type, place: Place) -> io::Result<Node> {
    if of.is_primitive() {
        return Ok(Node { columns: place.first_column..place.first_column + 1, shape: Shape::Leaf });
    }
    if let [repeated] = of.get_fields()
        && repetition(repeated) == Repetition::REPEATED
    {
        match (of.get_basic_info().converted_type(), wrapped_element(repeated)) {
            (ConvertedType::LIST, Some(element)) => {
                return Ok(list(field(element, place.within_list())?, place.within_list()));
            }
            (ConvertedType::LIST, None) => return field(repeated, place),
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, _) if repeated.is_group() => {
                let entries = Box::new(field(repeated, place)?);
                return Ok(Node { columns: entries.columns.clone(), shape: Shape::Map(entries) });
            }
            _ => {}
        }
    }
    let members = members(of, place)?;
    let end = members.last().map_or(place.first_column, |(_, node)| node.columns.end);
    Ok(Node { columns: place.first_column..end, shape: Shape::Struct(members) })
}

/// A list's repeated field wraps its element, except in the forms of older writers, where it is the element.
fn wrapped_element(repeated: &Type) -> Option<&Type> {
    if repeated.is_primitive() || repeated.name() == "array" || repeated.name().ends_with("_tuple") {
        return None;
    }
    match repeated.get_fields() {
        [element] if repetition(element) != Repetition::REPEATED => Some(element),
        _ => None,
    }
}
