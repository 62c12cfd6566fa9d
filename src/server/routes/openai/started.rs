//! Starts the task of an OpenAI request, or finds the one that its `Idempotency-Key` has started.

use std::sync::Arc;

use axum::http::HeaderMap;
use tokio_util::sync::DropGuard;

use super::request::ChatRequest;
use crate::clock::unix_millis;
use crate::server::idempotency::{IdPrefix, IdempotencyKey};
use crate::server::new_task::{new_task_id, with_new_key, with_traceparent};
use crate::server::{App, Feed, Result, User};

pub(super) struct Started {
    pub(super) id: String,
    /// Seconds since the Unix epoch.
    pub(super) created: u64,
    pub(super) feed: Arc<Feed>,
    /// `None` for a request with a key, whose caller may come back for the answer.
    pub(super) cancel_on_drop: Option<DropGuard>,
}

impl Started {
    pub(super) async fn by(
        request: &ChatRequest,
        app: &Arc<App>,
        user: &User,
        headers: &HeaderMap,
        key: Option<IdempotencyKey>,
        prefix: IdPrefix,
    ) -> Result<Self> {
        let service = app.service()?;
        let new_task = async || request.to_task(service).await.map(|task| with_traceparent(task, headers));
        let Some(key) = key else {
            let id = prefix.before(&new_task_id());
            let feed = service.submit(user, with_new_key(new_task().await?, &user.plain_key(&id))).await?;
            let cancel_on_drop = Some(feed.cancel.clone().drop_guard());
            return Ok(Self { id, created: unix_millis() / 1000, feed, cancel_on_drop });
        };

        // Only the tasks of `/v1/tasks` have sessions, but a key counts as used on every route.
        app.check_not_erased(user, &key.task_id(IdPrefix::Task), None).await?;
        let id = key.task_id(prefix);
        // The feed first: if the task ends in between, the store then has its result.
        let open = service.feed(&user.plain_key(&id));
        let mut task = key.task(app, user).await?;
        let feed = match (task.as_mut().map(|task| task.result.take()), open) {
            (Some(Some(result)), _) => service.ended_feed(result),
            (Some(None), Some(feed)) => feed,
            _ => {
                let feed = service.submit(user, key.name(new_task().await?, user, prefix)).await?;
                // Another request with the key may have come first meanwhile.
                task = key.task(app, user).await?;
                feed
            }
        };
        let created = task.map_or_else(unix_millis, |task| task.started_at) / 1000;
        Ok(Self { id, created, feed, cancel_on_drop: None })
    }
}
