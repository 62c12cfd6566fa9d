//! The Arrow schema that pandas, polars and pyarrow add to a file. Only it tells a duration from an integer.

use std::io;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use polars_arrow_format::ipc::planus::{self, ReadAsRoot};
use polars_arrow_format::ipc::{FieldRef, MessageHeaderRef, MessageRef, TimeUnit, TypeRef};

use super::schema::{MAX_DEPTH, Node};
use super::unreadable;
use super::value::Meaning;

pub(super) const KEY: &str = "ARROW:schema";

/// Marks the columns that hold durations, at any depth. `meanings` has a place for each column.
pub(super) fn mark_durations(note: &str, fields: &[(String, Node)], meanings: &mut [Meaning]) -> io::Result<()> {
    let damaged = || unreadable("its Arrow schema is damaged");
    let bytes = BASE64_STANDARD_NO_PAD.decode(note.trim_end_matches('=')).map_err(|_| damaged())?;
    // A marker and a length precede the message.
    let message = if bytes.starts_with(&[0xff; 4]) { bytes.get(8..).ok_or_else(damaged)? } else { &bytes };
    mark_fields(message, fields, meanings).map_err(|_| damaged())
}

fn mark_fields(message: &[u8], fields: &[(String, Node)], meanings: &mut [Meaning]) -> planus::Result<()> {
    let Some(MessageHeaderRef::Schema(schema)) = MessageRef::read_as_root(message)?.header()? else { return Ok(()) };
    for (field, (name, node)) in schema.fields()?.into_iter().flatten().zip(fields) {
        let field = field?;
        // A program may have changed the columns, and copied the schema as it was.
        if field.name()? == Some(name) {
            mark_leaves(field, &mut meanings[node.columns.clone()].iter_mut(), 0)?;
        }
    }
    Ok(())
}

/// Both schemas have their leaves in the same order. Each leaf takes one of `columns`, which bounds the walk.
fn mark_leaves(
    field: FieldRef<'_>,
    columns: &mut std::slice::IterMut<'_, Meaning>,
    depth: usize,
) -> planus::Result<()> {
    match field.children()?.filter(|children| !children.is_empty() && depth < MAX_DEPTH) {
        Some(children) => {
            for child in children {
                if columns.len() == 0 {
                    break;
                }
                mark_leaves(child?, columns, depth + 1)?;
            }
        }
        None => {
            // A type that is newer than the crate is an error here, and is no duration.
            if let (Some(meaning), Ok(Some(TypeRef::Duration(duration)))) = (columns.next(), field.type_()) {
                *meaning = Meaning::Duration { nanos_in_unit: nanos_in(duration.unit()?) };
            }
        }
    }
    Ok(())
}

fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}
