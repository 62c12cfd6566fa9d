//! The store's names for the tasks and sessions of admins.
//!
//! An admin's names are kept as they are, so that an admin can read anyone's task. A name that belongs to
//! someone else is kept as `ADMIN/NAME`, so that nothing that an admin sends joins another's task or session.

use std::sync::Arc;

use super::app::App;
use super::error::ApiError;
use super::users::User;
use crate::store::{TaskFilter, TaskSummary};

/// A caller's name for something.
#[derive(Clone, Copy)]
pub(super) enum Name<'a> {
    Task(&'a str),
    Session(&'a str),
}

impl Name<'_> {
    fn text(&self) -> &str {
        let (Self::Task(text) | Self::Session(text)) = self;
        text
    }
}

impl App {
    pub(super) async fn key_to_read(self: &Arc<Self>, user: &User, name: Name<'_>) -> Result<String, ApiError> {
        if let Some(own) = user.admin_key(name.text())
            && self.first_task(name, &own).await?.is_some()
        {
            return Ok(own);
        }
        Ok(user.store_key(name.text()))
    }

    pub(super) async fn key_to_submit(self: &Arc<Self>, user: &User, name: Name<'_>) -> Result<String, ApiError> {
        let key = self.key_to_read(user, name).await?;
        let Some(own) = user.admin_key(name.text()) else { return Ok(key) };
        let owner = match self.first_task(name, &key).await? {
            Some(task) => task.owner,
            None => key.split_once('/').and_then(|(prefix, _)| self.users.by_name(prefix)?.name.clone()),
        };
        Ok(if owner.is_some() && owner != user.name { own } else { key })
    }

    async fn first_task(self: &Arc<Self>, kind: Name<'_>, key: &str) -> Result<Option<TaskSummary>, ApiError> {
        let mut filter = TaskFilter { limit: Some(1), ..TaskFilter::default() };
        match kind {
            Name::Task(_) => filter.id = Some(key.to_owned()),
            Name::Session(_) => filter.session = Some(key.to_owned()),
        }
        Ok(self.read(move |archive| archive.tasks(&filter)).await?.pop())
    }
}
