//! What the user said.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::media::Attachment;

/// A user's text, which it dereferences to, and any images or PDFs that came with it.
#[derive(Clone, Debug, PartialEq)]
pub struct UserInput {
    text: Arc<str>,
    attachments: Option<Arc<[Attachment]>>,
}

impl UserInput {
    pub(crate) fn new(text: Arc<str>, attachments: &[Attachment]) -> Self {
        Self { text, attachments: (!attachments.is_empty()).then(|| attachments.into()) }
    }

    /// Only a client that [takes attachments](crate::model::ModelClient::takes_attachments) gets any.
    pub fn attachments(&self) -> &[Attachment] {
        self.attachments.as_deref().unwrap_or_default()
    }
}

impl<T: Into<Arc<str>>> From<T> for UserInput {
    fn from(text: T) -> Self {
        Self::new(text.into(), &[])
    }
}

impl Deref for UserInput {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for UserInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
