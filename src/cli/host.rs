//! `regie run --hosted`, whose standard input and output belong to the Python process that started it.

use std::sync::Arc;

use serde_json::json;
use tokio::io::BufReader;
use tokio_util::sync::CancellationToken;

use super::progress;
use crate::job::{JobError, Overlay, Result};
use crate::report::Progress;
use crate::tool::python::{Connection, read_message};

pub(super) struct Host {
    pub(super) connection: Arc<Connection>,
    pub(super) overlay: Overlay,
}

impl Host {
    pub(super) async fn connect() -> Result<Self> {
        let mut input = BufReader::new(tokio::io::stdin());
        let first = read_message(&mut input).await.unwrap_or_default();
        let overlay = serde_json::from_value(first).map_err(|error| {
            JobError::new(format!("--hosted is for the Python package, whose message is not valid: {error}"))
        })?;
        Ok(Self {
            connection: Arc::new(Connection::new(input, tokio::io::stdout(), CancellationToken::new())),
            overlay,
        })
    }

    pub(super) fn show(&self, progress: &Progress) {
        let done = progress.completed + progress.failed;
        self.connection
            .tell(&json!({"progress": {"done": done, "total": progress.total, "text": progress::line(progress)}}));
    }
}
