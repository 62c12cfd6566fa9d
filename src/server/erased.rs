//! Refuses the repeat of a request whose session has been erased. Its answer is gone, and it must not run twice.

use std::sync::Arc;

use axum::http::StatusCode;

use super::{ApiError, App, Result, User};
use crate::store::sqlite::MessageId;

impl App {
    /// Fails if `user` has sent an erased task as `id`, or an erased answer as `id` to `session`.
    pub(super) async fn check_not_erased(self: &Arc<Self>, user: &User, id: &str, session: Option<&str>) -> Result<()> {
        // An admin's name has either key, depending on what was free then. An admin also continues what has no owner.
        let keys = |name| [user.plain_key(name), user.private_key(name)];
        let mut messages = Vec::new();
        for owner in [user.name.clone()].into_iter().chain(user.is_admin.then_some(None)) {
            let message = |session, id| MessageId { owner: owner.clone(), session, id };
            messages.extend(keys(id).map(|key| message(None, key)));
            messages.extend(session.into_iter().flat_map(keys).map(|key| message(Some(key), id.to_owned())));
        }
        let is_erased = self.read(move |archive| {
            messages.iter().try_fold(false, |found, message| Ok(found || archive.was_erased(message)?))
        });
        if !is_erased.await? {
            return Ok(());
        }
        let why = "this `id` or `Idempotency-Key` was used in a session that has been erased, and does not run twice; \
                   send a new one to run the request again";
        Err(ApiError::new(StatusCode::GONE, why).with_code("erased"))
    }
}
