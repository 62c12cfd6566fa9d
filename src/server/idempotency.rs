//! The `Idempotency-Key` header: a request that is repeated with its key runs once.
//!
//! The task's id comes from the key, and its nonce from the key and the request. So its journal shows both that a key
//! is used and what for, also after a restart.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{ApiError, App, Result, User};
use crate::agent::Record;
use crate::runtime::Task;
use crate::store::{TaskFilter, TaskSummary};

const MAX_KEY_BYTES: usize = 255;

/// What the ids start with that a route makes up.
#[derive(Clone, Copy)]
pub(super) enum IdPrefix {
    Task,
    Chat,
    Response,
}

impl IdPrefix {
    const ALL: [Self; 3] = [Self::Task, Self::Chat, Self::Response];

    pub(super) fn before(self, id: &str) -> String {
        match self {
            Self::Task => id.to_owned(),
            Self::Chat => format!("chatcmpl-{id}"),
            Self::Response => format!("resp_{id}"),
        }
    }
}

/// A JSON body, and the request's key if it has one.
pub(super) struct Keyed<T>(pub(super) T, pub(super) Option<IdempotencyKey>);

#[derive(Clone)]
pub(super) struct IdempotencyKey {
    /// A digest of the user and the key.
    id: String,
    /// A digest of those, the route and the body.
    nonce: u64,
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Keyed<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let Some(key) = request.headers().get("idempotency-key").cloned() else {
            let Json(body) = Json::from_request(request, state).await.map_err(IntoResponse::into_response)?;
            return Ok(Self(body, None));
        };
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            let why = format!("`Idempotency-Key` must have 1 to {MAX_KEY_BYTES} bytes");
            return Err(ApiError::invalid(why).into_response());
        }
        let user = request.extensions().get::<Arc<User>>().and_then(|user| user.name.clone()).unwrap_or_default();
        let route = request.uri().path().to_owned();
        let Json(body) = Json::<Value>::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        let parsed = T::deserialize(&body)
            .map_err(|error| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error).into_response())?;
        Ok(Self(parsed, Some(IdempotencyKey::new(&user, &key, &route, body))))
    }
}

/// None of the parts holds a line break.
fn digest(parts: &[&[u8]]) -> u128 {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update(b"\n")).finalize();
    hash.iter().take(16).fold(0, |digest, &byte| (digest << 8) | u128::from(byte))
}

impl IdempotencyKey {
    fn new(user: &str, key: &HeaderValue, route: &str, mut body: Value) -> Self {
        body.sort_all_objects();
        let id = format!("{:032x}", digest(&[user.as_bytes(), key.as_bytes()]));
        let nonce = digest(&[id.as_bytes(), route.as_bytes(), body.to_string().as_bytes()]) as u64;
        Self { id, nonce }
    }

    pub(super) fn task_id(&self, prefix: IdPrefix) -> String {
        prefix.before(&self.id)
    }

    /// Makes `task` the one that this key stands for.
    pub(super) fn name(&self, task: Task, user: &User, prefix: IdPrefix) -> Task {
        task.id(user.plain_key(&self.task_id(prefix))).nonce(self.nonce)
    }

    /// The task that the key has started, if it has. Fails if that was for another request, on any route.
    pub(super) async fn task(&self, app: &Arc<App>, user: &User) -> Result<Option<TaskSummary>> {
        let keys = IdPrefix::ALL.map(|prefix| user.plain_key(&self.task_id(prefix)));
        let owner = user.name.clone();
        let found = app.read(move |archive| {
            for key in keys {
                let filter = TaskFilter { id: Some(key), ..TaskFilter::default() };
                if let Some(task) = archive.tasks(&filter)?.pop() {
                    let nonce =
                        archive.records(&task.id)?.first().and_then(Record::task_start).map(|start| start.nonce);
                    return Ok(Some((archive.is_set_aside(&task.id)?, task, nonce)));
                }
            }
            Ok(None)
        });
        match found.await? {
            Some((true, ..)) => Err(ApiError::set_aside()),
            Some((_, task, nonce)) if nonce != Some(self.nonce) || task.owner != owner => Err(Self::reused()),
            found => Ok(found.map(|(_, task, _)| task)),
        }
    }

    /// It is not a 409, which OpenAI's clients would retry.
    pub(super) fn reused() -> ApiError {
        let why = "this `Idempotency-Key` was used for another request; send a new key";
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, why).with_code("idempotency_key_reused")
    }
}
