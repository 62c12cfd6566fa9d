//! One interpreter, which has imported one function.

use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::Signature;
use super::connection::{Connection, line_of, read_message};
use crate::tool::child::Child;
use crate::tool::tail::{MESSAGE_CHARS, ending};
use crate::tool::{Command, ToolError};

/// What `python -c` runs. It takes [`SOURCES`] from its input, so nothing has to be installed.
pub(super) const START: &str = include_str!("start.py");
const SOURCES: [(&str, &str); 14] = [
    ("async_calls", include_str!("../../../python/regie/_worker/async_calls.py")),
    ("bound", include_str!("../../../python/regie/_worker/bound.py")),
    ("channel", include_str!("../../../python/regie/_worker/channel.py")),
    ("coverage", include_str!("../../../python/regie/_worker/coverage.py")),
    ("docstring", include_str!("../../../python/regie/_worker/docstring.py")),
    ("failures", include_str!("../../../python/regie/_worker/failures.py")),
    ("frames", include_str!("../../../python/regie/_worker/frames.py")),
    ("function", include_str!("../../../python/regie/_worker/function.py")),
    ("hints", include_str!("../../../python/regie/_worker/hints.py")),
    ("lifeline", include_str!("../../../python/regie/_worker/lifeline.py")),
    ("loader", include_str!("../../../python/regie/_worker/loader.py")),
    ("main", include_str!("../../../python/regie/_worker/main.py")),
    ("shapes", include_str!("../../../python/regie/_worker/shapes.py")),
    ("values", include_str!("../../../python/regie/_worker/values.py")),
];
/// An import may load a model's weights.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(300);

/// Dropping it ends the process.
pub(super) struct Worker {
    pub(super) connection: Connection,
    pub(super) child: Child,
}

impl Worker {
    /// A failed import gives its traceback as the error's detail.
    pub(super) async fn start(command: &Command, function: &str) -> Result<(Self, Signature), ToolError> {
        let closed = CancellationToken::new();
        let (child, (output, mut input)) = Child::start(command, closed.clone()).await?;
        let mut output = BufReader::new(output);
        let sources: serde_json::Map<_, _> =
            SOURCES.iter().map(|&(name, text)| (name.to_owned(), text.into())).collect();
        let importing = closed.run_until_cancelled(async {
            input.write_all(&line_of(&json!({"function": function, "sources": sources}))).await.ok()?;
            read_message(&mut output).await
        });
        let Ok(first) = tokio::time::timeout(IMPORT_TIMEOUT, importing).await else {
            return Err(ToolError::new(format!(
                "the import took more than {}",
                humantime::format_duration(IMPORT_TIMEOUT)
            )));
        };
        let secrets = command.secrets();
        let Some(first) = first.flatten() else {
            child.exit_status().await;
            let stderr = secrets.hide_in_piece(&child.stderr().since(0));
            return Err(ToolError::new(format!("Python ended during the import: {}", ending(&stderr, MESSAGE_CHARS))));
        };
        if let Some(message) = first["error"].as_str() {
            let traceback = secrets.hide(first["traceback"].as_str().unwrap_or_default().to_owned());
            return Err(ToolError::new(secrets.hide(message.to_owned())).detail(traceback));
        }
        let signature = serde_json::from_value(first)?;
        Ok((Self { connection: Connection::new(output, input, closed), child }, signature))
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.connection.closed.is_cancelled()
    }

    /// Closes its input, and gives it a moment to flush its files.
    pub(super) async fn stop(&self) {
        self.connection.closed.cancel();
        self.child.stop().await;
    }
}
