//! Text files that templates `read`, under the rules for the paths of attachments.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;

use super::AttachRoot;
use super::attachment::digest_of;
use super::references::{MAX_PATH_CHARS, locate};
use crate::template::Files;
use crate::text::{decode, excerpt};

/// As large as a row may be.
const MAX_BYTES: u64 = 8 << 20;
const MAX_TASK_BYTES: u64 = 32 << 20;

/// The texts that came with a task, by their paths as its fields spell them.
pub(crate) type Documents = BTreeMap<String, Arc<str>>;

pub(crate) type DocumentDigests = BTreeMap<String, String>;

pub(crate) fn digests_of(documents: &Documents) -> DocumentDigests {
    documents.iter().map(|(path, text)| (path.clone(), digest_of(text.as_bytes()))).collect()
}

/// The `files`, but for those that no longer have their digest.
pub(crate) fn unless_edited(files: &Files, digests: &DocumentDigests) -> Files {
    if digests.is_empty() {
        return files.clone();
    }
    let (files, digests) = (files.clone(), digests.clone());
    Files::new(move |path| match files.read(path)? {
        text if digests.get(path).is_none_or(|digest| *digest == digest_of(text.as_bytes())) => Ok(text),
        _ => Err("a file has changed since the answer was given; redo the row".to_owned()),
    })
}

/// What `read` finds: the `known` texts, and the files beneath `root`. Reading one of those blocks.
pub(crate) fn files(known: Documents, root: Option<AttachRoot>) -> Files {
    Files::new(move |path| match known.get(path) {
        Some(text) => Ok(Arc::clone(text)),
        None => read(path, root.as_ref()).map_err(|why| format!("the file `{}` {why}", excerpt(path, MAX_PATH_CHARS))),
    })
}

/// Reads each file once, and remembers what it gave.
pub(crate) struct FileLog {
    files: Files,
    entries: Arc<Mutex<Entries>>,
}

#[derive(Default)]
struct Entries {
    documents: Documents,
    last_failure: Option<String>,
}

impl FileLog {
    pub(crate) fn new(source: Files) -> Self {
        let entries = Arc::<Mutex<Entries>>::default();
        let shared = Arc::clone(&entries);
        let files = Files::new(move |path| {
            let mut entries = shared.lock();
            let text = entries.documents.get(path).cloned().map_or_else(|| source.read(path), Ok);
            let text = text.inspect_err(|why| entries.last_failure = Some(why.clone()))?;
            entries.documents.insert(path.to_owned(), Arc::clone(&text));
            if entries.documents.values().map(|text| text.len() as u64).sum::<u64>() > MAX_TASK_BYTES {
                entries.documents.remove(path);
                let why = format!("the files of one task are larger than {} MiB", MAX_TASK_BYTES >> 20);
                return Err(entries.last_failure.insert(why).clone());
            }
            Ok(text)
        });
        Self { files, entries }
    }

    pub(crate) fn files(&self) -> &Files {
        &self.files
    }

    /// Why a file could not be read since the last call.
    pub(crate) fn take_failure(&self) -> Option<String> {
        self.entries.lock().last_failure.take()
    }

    pub(crate) fn into_documents(self) -> Documents {
        std::mem::take(&mut self.entries.lock().documents)
    }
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
