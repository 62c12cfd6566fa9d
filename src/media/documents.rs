//! Text files that templates `read`, under the rules for the paths of attachments.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use super::AttachRoot;
use super::references::{MAX_PATH_CHARS, locate};
use crate::template::Files;
use crate::text::{decode, excerpt};

/// As large as a row may be.
const MAX_BYTES: u64 = 8 << 20;

/// The texts that came with a task, by their paths as its fields spell them.
pub(crate) type Documents = BTreeMap<String, Arc<str>>;

/// What `read` finds: the `known` texts, and the files beneath `root`. Reading one of those blocks.
pub(crate) fn files(known: Documents, root: Option<AttachRoot>) -> Files {
    Files::new(move |path| match known.get(path) {
        Some(text) => Ok(Arc::clone(text)),
        None => read(path, root.as_ref()).map_err(|why| format!("the file `{}` {why}", excerpt(path, MAX_PATH_CHARS))),
    })
}

fn read(path: &str, root: Option<&AttachRoot>) -> Result<Arc<str>, String> {
    let path = locate(path, root)?;
    // Opening a pipe would wait for a writer.
    if !path.is_file() {
        return Err("is not a regular file".to_owned());
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > MAX_BYTES {
        return Err(format!("is larger than {} MiB", MAX_BYTES >> 20));
    }
    if super::is_media(&bytes) {
        return Err("is an image or a PDF; give it to a model with `attach`".to_owned());
    }
    decode(&bytes).map(Arc::from).map_err(|error| format!("is not text: {error}"))
}
