//! What the routes share.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::error::ApiError;
use super::service::Service;
use super::users::Users;
use crate::report::Report;
use crate::store::Archive;
use crate::store::StoreError;

/// Each has a connection and a thread to itself while it reads.
const READERS: usize = 4;

pub(super) type Shared = State<Arc<App>>;

pub(super) struct App {
    /// `None` when a store is only viewed.
    pub(super) service: Option<Arc<Service>>,
    pub(super) users: Users,
    pub(super) jaeger_url: String,
    /// Locked before a reader is taken, so that those who wait for it keep no reader from others.
    pub(super) report: Arc<tokio::sync::Mutex<Report>>,
    store: PathBuf,
    readers: Arc<Semaphore>,
    idle_readers: Mutex<Vec<Archive>>,
}

impl App {
    pub(super) fn new(store: PathBuf, service: Option<Arc<Service>>, users: Users, jaeger_url: String) -> Self {
        let readers = Arc::new(Semaphore::new(READERS));
        Self { service, users, jaeger_url, report: Arc::default(), store, readers, idle_readers: Mutex::default() }
    }

    pub(super) fn service(&self) -> Result<&Arc<Service>, ApiError> {
        self.service.as_ref().ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, "this server only views a store"))
    }

    /// Runs a query on the store, off the async threads.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Archive) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (app, permit) = (Arc::clone(self), Arc::clone(&self.readers).acquire_owned().await);
        let answer = tokio::task::spawn_blocking(move || {
            let idle = app.idle_readers.lock().pop();
            let archive = idle.map_or_else(|| Archive::open(&app.store), Ok)?;
            let answer = query(&archive);
            app.idle_readers.lock().push(archive);
            drop(permit);
            answer
        });
        answer
            .await
            .map_err(|error| StoreError::failed(&error))
            .flatten()
            .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    }
}
