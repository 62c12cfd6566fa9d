//! What callers call tasks and sessions, and the keys under which the store keeps them.
//!
//! A user's key is `USER/NAME`. An admin's key is the name itself, unless someone else has that or it starts with
//! another user's `USER/`: then it is `ADMIN/NAME`. A caller sees their own under the name, and an admin sees other
//! people's as `OWNER/NAME`. A name is looked up by finding the key that is shown as it, so it means one thing.

use std::sync::Arc;

use axum::http::StatusCode;

use super::{ApiError, App, Result, User};
use crate::store::{Archive, StoreError, TaskFilter, TaskSummary};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Task,
    Session,
}

/// A task or a session in the store.
pub(super) struct Found {
    pub(super) key: String,
    /// The task itself, or the session's first.
    pub(super) task: TaskSummary,
}

/// What follows `USER/` in `key`.
fn beneath<'a>(user: &str, key: &'a str) -> Option<&'a str> {
    key.strip_prefix(user)?.strip_prefix('/')
}

fn full_name(key: &str, owner: Option<&str>) -> String {
    match owner {
        Some(owner) if beneath(owner, key).is_none() => format!("{owner}/{key}"),
        _ => key.to_owned(),
    }
}

impl User {
    /// The key for `name` that nobody else can take.
    pub(super) fn private_key(&self, name: &str) -> String {
        match &self.name {
            Some(user) => format!("{user}/{name}"),
            None => name.to_owned(),
        }
    }

    /// The key for `name`, if nobody else has it.
    pub(super) fn plain_key(&self, name: &str) -> String {
        if self.is_admin { name.to_owned() } else { self.private_key(name) }
    }

    /// The user's name for the task or session of `owner` that the store calls `key`.
    pub(super) fn visible_name(&self, key: &str, owner: Option<&str>) -> String {
        let Some(user) = self.name.as_deref() else { return key.to_owned() };
        if owner != Some(user) {
            return full_name(key, owner);
        }
        // To an admin, a name with a slash could be another user's.
        beneath(user, key).filter(|name| !(self.is_admin && name.contains('/'))).unwrap_or(key).to_owned()
    }

    /// What the user means by `name`, if that exists and they may see it.
    fn find(&self, archive: &Archive, kind: Kind, name: &str) -> Result<Option<Found>, StoreError> {
        if !self.is_admin || self.name.is_none() {
            let found = look_up(archive, kind, &self.plain_key(name), None)?;
            return Ok(found.filter(|found| self.is_admin || found.task.owner == self.name));
        }
        for key in [&self.private_key(name), name] {
            if let Some(found) = look_up(archive, kind, key, None)? {
                let owner = found.task.owner.as_deref();
                if self.visible_name(key, owner) == name || full_name(key, owner) == name {
                    return Ok(Some(found));
                }
            }
        }
        match name.split_once('/') {
            Some((owner, key)) if full_name(key, Some(owner)) == name => look_up(archive, kind, key, Some(owner)),
            _ => Ok(None),
        }
    }
}

fn look_up(archive: &Archive, kind: Kind, key: &str, owner: Option<&str>) -> Result<Option<Found>, StoreError> {
    let mut filter = TaskFilter { owner: owner.map(str::to_owned), limit: Some(1), ..TaskFilter::default() };
    match kind {
        Kind::Task => filter.id = Some(key.to_owned()),
        Kind::Session => filter.session = Some(key.to_owned()),
    }
    Ok(archive.tasks(&filter)?.pop().map(|task| Found { key: key.to_owned(), task }))
}

impl Kind {
    fn not_found(self, name: &str) -> ApiError {
        ApiError::not_found(if matches!(self, Self::Task) { "task" } else { "session" }, name)
    }
}

impl App {
    /// The task or session that `user` calls `name`, to cancel or erase it.
    pub(super) async fn find_to_change(self: &Arc<Self>, user: &Arc<User>, kind: Kind, name: &str) -> Result<Found> {
        let (user, wanted) = (Arc::clone(user), name.to_owned());
        self.read(move |archive| user.find(archive, kind, &wanted)).await?.ok_or_else(|| kind.not_found(name))
    }

    /// The same, to read it. Failing that, an admin may give the store's key, as the report does.
    pub(super) async fn find_to_read(
        self: &Arc<Self>,
        user: &Arc<User>,
        kind: Kind,
        name: &str,
    ) -> Result<Option<Found>> {
        let (user, name) = (Arc::clone(user), name.to_owned());
        self.read(move |archive| match user.find(archive, kind, &name)? {
            None if user.is_admin => look_up(archive, kind, &name, None),
            found => Ok(found),
        })
        .await
    }

    pub(super) async fn find_task(self: &Arc<Self>, user: &Arc<User>, id: &str) -> Result<TaskSummary> {
        let found = self.find_to_read(user, Kind::Task, id).await?;
        found.map(|found| found.task).ok_or_else(|| Kind::Task.not_found(id))
    }

    /// The key under which `user` submits to `name`. It is never that of another user's task or session.
    pub(super) async fn key_to_submit(self: &Arc<Self>, user: &Arc<User>, kind: Kind, name: &str) -> Result<String> {
        if user.name.is_none() {
            return Ok(name.to_owned());
        }
        let prefix = name.split_once('/').map(|(prefix, _)| prefix);
        let is_reserved =
            prefix.is_some_and(|prefix| user.name.as_deref() != Some(prefix) && self.users.by_name(prefix).is_some());
        let (user, name) = (Arc::clone(user), name.to_owned());
        let key = self.read(move |archive| {
            // What has no owner was made without tokens, and is an admin's to continue.
            let may_join =
                |found: &Found| found.task.owner == user.name || (user.is_admin && found.task.owner.is_none());
            if let Some(found) = user.find(archive, kind, &name)?.filter(may_join) {
                return Ok(Some(found.key));
            }
            let private = user.private_key(&name);
            if let Some(found) = look_up(archive, kind, &private, None)? {
                return Ok(may_join(&found).then_some(private));
            }
            let is_free = user.is_admin
                && !is_reserved
                && look_up(archive, kind, &name, None)?.is_none()
                && user.find(archive, kind, &name)?.is_none();
            Ok(Some(if is_free { name } else { private }))
        });
        // It was made before the user was added to the job.
        key.await?.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "this `id` or `session` is taken; choose another"))
    }
}
