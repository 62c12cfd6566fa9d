//! `read` and `chunks`, for texts that are too long for a row or for one request.

use std::fmt::{self, Debug};
use std::sync::Arc;

use minijinja::value::{Kwargs, Object};
use minijinja::{Environment, Error, State, Value};
use text_splitter::{ChunkConfig, TextSplitter};

use super::data::Data;
use super::text::{invalid, text_of};
use crate::text::prefix;

const PIECES_IN_PART: usize = 8;
/// The field of a scope that holds its [`Files`]. Data cannot stand in for it, since JSON has no such type.
const FILES: &str = "__files";
const UNAVAILABLE: &str = "`read` works only in prompts, workflows and scores";

/// Gives the text of the file at a path, or says why it cannot.
#[derive(Clone)]
pub(crate) struct Files(Option<Arc<ReadFn>>);

type ReadFn = dyn Fn(&str) -> Result<Arc<str>, String> + Send + Sync;

impl Files {
    /// For templates that do not call `read`.
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn new(read: impl Fn(&str) -> Result<Arc<str>, String> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(read)))
    }

    pub(crate) fn read(&self, path: &str) -> Result<Arc<str>, String> {
        self.0.as_ref().map_or_else(|| Err(UNAVAILABLE.to_owned()), |read| read(path))
    }
}

impl Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Files")
    }
}

impl Object for Files {}

impl Data {
    /// The same scope, in which `read` finds these files.
    pub(crate) fn with_files(self, files: &Files) -> Self {
        if files.0.is_some() { self.with(FILES, Self(Value::from_object(files.clone()))) } else { self }
    }
}

pub(super) fn add_to(environment: &mut Environment<'static>) {
    environment.add_function("read", read);
    environment.add_function("chunks", chunks);
    environment.add_filter("chunks", chunks);
}

/// A row without a path has no text, as it has no attachment.
fn read(state: &State, path: &Value) -> Result<Value, Error> {
    let Some(files) = state.lookup(FILES).and_then(|files| files.downcast_object::<Files>()) else {
        return Err(invalid(UNAVAILABLE));
    };
    if path.is_undefined() {
        return Err(minijinja::ErrorKind::UndefinedError.into());
    }
    match text_of(state, path)?.trim() {
        "" => Ok("".into()),
        path => files.read(path).map(Value::from).map_err(invalid),
    }
}

fn chunks(
    state: &State,
    text: &Value,
    size: Option<usize>,
    overlap: Option<usize>,
    named: Kwargs,
) -> Result<Value, Error> {
    let size = size.or(named.get("size")?).filter(|&size| size > 0);
    let size = size.ok_or_else(|| invalid("`chunks` needs a `size` of at least one character"))?;
    let overlap = overlap.or(named.get("overlap")?).unwrap_or(0);
    named.assert_all_used()?;
    if text.is_undefined() {
        return Err(minijinja::ErrorKind::UndefinedError.into());
    }
    let config = ChunkConfig::new(size).with_overlap(overlap);
    let splitter =
        TextSplitter::new(config.map_err(|_| invalid("the `overlap` of `chunks` must be less than its `size`"))?);
    let text = text_of(state, text)?;
    let mut pieces = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        // For each piece the splitter may search all that is left for a sentence's end, so it is given a part at a time.
        let part = prefix(rest, size.saturating_mul(PIECES_IN_PART));
        let is_near_end = |offset| part.len() < rest.len() && offset > size.saturating_mul(PIECES_IN_PART - 2);
        let mut taken = part.len();
        for piece in splitter.chunk_char_indices(part) {
            if is_near_end(piece.char_offset) {
                taken = piece.byte_offset;
                break;
            }
            // A large overlap multiplies the text.
            state.consume_fuel(1 + piece.chunk.len() as u64 / 16)?;
            pieces.push(Value::from(piece.chunk));
        }
        rest = &rest[taken..];
    }
    Ok(pieces.into())
}
