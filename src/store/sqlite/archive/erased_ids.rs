//! The ids of erased messages. They stay used, so that a repeated request does not run a second time.

use sha2::{Digest, Sha256};

use super::Archive;
use crate::store::Result;
use crate::store::sqlite::{Db, FileError};

/// The id under which a message was sent.
pub(crate) struct MessageId {
    pub(crate) owner: Option<String>,
    /// Set for an answer to a question, whose id is unique only within its session.
    pub(crate) session: Option<String>,
    pub(crate) id: String,
}

impl MessageId {
    /// Only a digest is kept, since an id or a session's name may itself be personal.
    fn digest(&self) -> String {
        let digest = Sha256::digest(serde_json::json!([self.owner, self.session, self.id]).to_string());
        digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect()
    }

    pub(super) fn keep_as_erased(&self, db: &Db) -> Result<(), FileError> {
        db.run("REPLACE INTO erased_ids VALUES (?)", [self.digest()])
    }
}

impl Archive {
    pub(crate) fn was_erased(&self, message: &MessageId) -> Result<bool> {
        self.query(|db| db.exists("SELECT 1 FROM erased_ids WHERE digest = ?", [message.digest()]))
    }
}
