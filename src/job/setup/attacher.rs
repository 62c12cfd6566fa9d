//! Finds and checks the attachments of a row.

use std::sync::Arc;

use serde_json::Value;

use crate::media::{AttachRoot, Attachment, resolve};
use crate::model::Model;
use crate::template::Files;

/// Gives the references that a task's fields lead to, or says what is wrong with them.
pub(crate) type ReferencesFn = dyn Fn(&Value, &Files) -> Result<Vec<String>, String> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Attacher {
    pub(crate) references: Arc<ReferencesFn>,
    /// Those that are sure to be sent them.
    pub(crate) models: Vec<Model>,
    pub(crate) has_budget: bool,
}

impl Attacher {
    /// Bytes in `input` give way to their attachment's name, so that they are stored once. It blocks.
    pub(crate) fn attach(
        &self,
        input: &mut Value,
        root: Option<&AttachRoot>,
        files: &Files,
    ) -> Result<Vec<Attachment>, String> {
        let mut attachments: Vec<Attachment> = Vec::new();
        for reference in (self.references)(input, files)? {
            let attachment = resolve(&reference, &attachments, root).map_err(|error| error.to_string())?;
            self.check(&attachment)?;
            if reference.starts_with("data:") {
                replace_text(input, &reference, attachment.name());
            }
            attachments.push(attachment);
        }
        Ok(attachments)
    }

    fn check(&self, attachment: &Attachment) -> Result<(), String> {
        for model in &self.models {
            model.check_attachment(attachment)?;
            if self.has_budget {
                model.check_bound(attachment)?;
            }
        }
        Ok(())
    }
}

fn replace_text(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => *text = new.to_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_text(item, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_text(field, old, new)),
        _ => {}
    }
}
