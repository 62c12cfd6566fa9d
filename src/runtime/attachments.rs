//! Moves the contents of attachments into the store, and out of it for a request.

use super::{Journal, Result};
use crate::agent::TaskError;
use crate::limit::StopReason;
use crate::media::{Attachment, Contents};
use crate::transcript::Message;

impl Journal {
    /// To be called before a record refers to `attachments`. With a store, they then hold no content of their own.
    pub(super) async fn keep_attachments(&self, attachments: &mut [Attachment]) -> Result<()> {
        let Some(store) = &self.shared.store else { return Ok(()) };
        for attachment in attachments {
            if let Some(content) = attachment.read().await.map_err(TaskError::bad_task)? {
                let kept = store.keep_attachment(&self.task, attachment.digest(), &content).await;
                kept.map_err(|error| self.failed(&error))?;
                *attachment = attachment.stored();
            }
        }
        Ok(())
    }

    pub(super) async fn read_attachments(&self, messages: &[Message]) -> Result<Contents> {
        let mut contents = Contents::new();
        for attachment in messages.iter().flat_map(Message::attachments) {
            if contents.contains_key(attachment.digest()) {
                continue;
            }
            let mut content = attachment.read().await.map_err(TaskError::bad_task)?;
            if content.is_none()
                && let Some(store) = &self.shared.store
            {
                let stored = store.attachment(&self.task, attachment.digest()).await;
                content = stored.map_err(|error| self.failed(&error))?.map(Into::into);
            }
            let lost = || StopReason::Store(format!("the store has lost the attachment {attachment}"));
            contents.insert(attachment.key(), content.ok_or_else(lost)?);
        }
        Ok(contents)
    }
}
