//! From `attach` templates to attachments. A *reference* is a path, or bytes as a data URL.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Attachment, AttachmentError};
use crate::template::{Data, JsonTemplate, TemplateError, Uses};
use crate::text::excerpt;

/// More than any provider takes in one request.
const MAX_REFERENCES: usize = 2000;
pub(super) const MAX_PATH_CHARS: usize = 200;

/// Each gives a reference, a list of them, or nothing.
#[derive(Debug, Default)]
pub(crate) struct AttachTemplates(Vec<JsonTemplate>);

impl AttachTemplates {
    pub(crate) fn compile(sources: &[String]) -> Result<Self, TemplateError> {
        sources.iter().map(|source| JsonTemplate::compile(&source.as_str().into())).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        self.0.iter().for_each(|template| uses.add(&template.uses()));
        uses
    }

    pub(crate) fn references(&self, scope: &Data) -> Result<Vec<String>, String> {
        let mut references = Vec::new();
        for template in &self.0 {
            let value = template.fill(scope).map_err(|error| {
                format!("`attach` fails: {error}; it reads {}", crate::text::list(template.uses().paths()))
            })?;
            add_references(value, &mut references)?;
        }
        if references.len() > MAX_REFERENCES {
            return Err(format!("`attach` gives more than {MAX_REFERENCES} files"));
        }
        Ok(references)
    }
}

fn add_references(value: Value, references: &mut Vec<String>) -> Result<(), String> {
    match value {
        Value::Null => {}
        Value::String(text) if text.trim().is_empty() => {}
        Value::String(text) => references.push(text),
        Value::Array(items) => {
            for item in items {
                add_references(item, references)?;
            }
        }
        // As Hugging Face's data sets hold an image.
        Value::Object(mut image) if image.contains_key("bytes") && image.contains_key("path") => {
            let field = if image["bytes"].is_null() { "path" } else { "bytes" };
            add_references(image[field].take(), references)?;
        }
        other => {
            let found = other.to_string();
            return Err(format!("`attach` must give a path, bytes or a list, and not {}", excerpt(&found, 60)));
        }
    }
    Ok(())
}

/// Where the paths of attachments may lead.
#[derive(Clone, Debug)]
pub(crate) struct AttachRoot {
    /// Where a relative path starts.
    pub(crate) start: PathBuf,
    /// What every path must lie beneath, with links followed.
    pub(crate) folder: PathBuf,
}

impl AttachRoot {
    pub(crate) fn at(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { start: folder.clone(), folder }
    }

    /// Has relative paths start in the `folder` of the tasks, which is also their root unless the job has its `own`.
    pub(crate) fn for_tasks_in(folder: &Path, own: Option<Self>) -> Self {
        Self { start: folder.to_owned(), folder: own.map_or_else(|| folder.to_owned(), |own| own.folder) }
    }

    /// A missing file and one outside are not told apart, so that a caller learns nothing of the rest of the disk.
    fn find(&self, path: &Path) -> Option<PathBuf> {
        let found = self.start.join(path).canonicalize().ok()?;
        found.starts_with(self.folder.canonicalize().ok()?).then_some(found)
    }
}

/// The attachment among `known` that has this name, or else the reference's own content. It blocks.
pub(crate) fn resolve(
    reference: &str,
    known: &[Attachment],
    root: Option<&AttachRoot>,
) -> Result<Attachment, AttachmentError> {
    if reference.starts_with("data:") {
        return Attachment::from_data_url(reference);
    }
    let name = reference.trim();
    if let Some(attachment) = known.iter().find(|attachment| attachment.name() == name) {
        return Ok(attachment.clone());
    }
    match locate(name, root) {
        Ok(path) => Attachment::from_named_file(name, &path),
        Err(why) => Err(AttachmentError(format!("the attachment `{}` {why}", excerpt(name, MAX_PATH_CHARS)))),
    }
}

/// The file that a path leads to. An error completes "the file ...".
pub(super) fn locate(path: &str, root: Option<&AttachRoot>) -> Result<PathBuf, &'static str> {
    match root.map(|root| root.find(Path::new(path))) {
        Some(Some(found)) => Ok(found),
        _ if path.contains("://") => Err("is a URL, which is not fetched; give a path or the bytes"),
        Some(None) => Err("is missing, or lies outside `attach_root`, which by default is the tasks' folder"),
        None => Err("is a path, which is allowed here only beneath an `attach_root` that the job sets"),
    }
}
