//! The state that the routes share, and their way to read the store.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{ApiError, Result, Service, User, Users};
use crate::report::Report;
use crate::store::{Archive, StoreError};

/// Queries on the store that may run at once. Each takes a connection and a thread.
const MAX_READERS: usize = 4;
const MAX_BODY_BYTES: usize = 2 << 20;
/// For a job that may be sent images and PDFs.
const MAX_BODY_BYTES_WITH_MEDIA: usize = 32 << 20;

pub(super) type AppState = State<Arc<App>>;
/// The user whom the request's token names.
pub(super) type Caller = Extension<Arc<User>>;

pub(super) struct App {
    /// `None` when a store is only viewed.
    pub(super) service: Option<Arc<Service>>,
    pub(super) users: Users,
    pub(super) jaeger_url: String,
    /// Locked before a reader is taken, so that those who wait for it keep no reader from others.
    pub(super) report: Arc<tokio::sync::Mutex<OfStore<Report>>>,
    /// Held while an admin's task is named and stored, so that two admins cannot take one name.
    pub(super) naming: tokio::sync::Mutex<()>,
    /// Held to erase a session, and shared while a request's id is looked up and used. An erasure in between would
    /// let a repeat run again.
    pub(super) erasing: Arc<tokio::sync::RwLock<()>>,
    pub(super) store_path: PathBuf,
    pub(super) compared_with: Option<PathBuf>,
    reader_permits: Arc<Semaphore>,
    idle_readers: Mutex<OfStore<Vec<Archive>>>,
}

/// What was read from the store's file. It is forgotten when another file takes that one's place.
#[derive(Default)]
pub(super) struct OfStore<T> {
    store_id: String,
    value: T,
}

impl<T: Default> OfStore<T> {
    pub(super) fn get(&mut self, store_id: &str) -> &mut T {
        if self.store_id != store_id {
            *self = Self { store_id: store_id.to_owned(), value: T::default() };
        }
        &mut self.value
    }
}

impl App {
    pub(super) fn new(store_path: PathBuf, service: Option<Arc<Service>>, users: Users, jaeger_url: String) -> Self {
        Self {
            service,
            users,
            jaeger_url,
            report: Arc::default(),
            naming: tokio::sync::Mutex::default(),
            erasing: Arc::default(),
            store_path,
            compared_with: None,
            reader_permits: Arc::new(Semaphore::new(MAX_READERS)),
            idle_readers: Mutex::default(),
        }
    }

    pub(super) fn service(&self) -> Result<&Arc<Service>> {
        self.service.as_ref().ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, "this server only views a store"))
    }

    pub(super) fn max_body_bytes(&self) -> usize {
        let takes_media = self.service.as_ref().is_some_and(|service| service.job.takes_media());
        if takes_media { MAX_BODY_BYTES_WITH_MEDIA } else { MAX_BODY_BYTES }
    }

    /// Tells the file at the store's path from one that `--fresh` has moved away.
    pub(super) fn store_id(&self) -> String {
        let Ok(file) = std::fs::metadata(&self.store_path) else { return String::new() };
        #[cfg(unix)]
        let id = std::os::unix::fs::MetadataExt::ino(&file);
        #[cfg(not(unix))]
        let id = 0;
        let created = file.created().ok().and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        format!("{id:x}-{:x}", created.unwrap_or_default().as_micros())
    }

    /// Runs a query on the store, off the async threads.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Archive) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T> {
        let app = Arc::clone(self);
        // The permit goes with the query, which runs on if the caller leaves.
        let permit = Arc::clone(&self.reader_permits).acquire_owned().await;
        let reading = crate::threads::blocking(move || {
            let _permit = permit;
            let store_id = app.store_id();
            let idle = app.idle_readers.lock().get(&store_id).pop();
            let archive = match idle {
                Some(archive) => archive,
                None => Archive::open(&app.store_path)?,
            };
            let answer = query(&archive);
            app.idle_readers.lock().get(&store_id).push(archive);
            answer
        });
        let answer = reading.await.unwrap_or_else(|panic| Err(StoreError::failed(&panic)));
        answer.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    }

    /// The agents and workflows that take tasks.
    pub(super) fn agent_names(&self) -> Vec<String> {
        match &self.service {
            Some(service) => service.job.task_factories.keys().cloned().collect(),
            None => Vec::new(),
        }
    }
}
