//! Calls over a pair of pipes, a line of JSON each way. `python/regie/_worker/main.py` describes the messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::media::Attachment;
use crate::tool::redactor::Redactor;
use crate::tool::{CallContext, MAX_OUTPUT_BYTES, ToolError};

/// Lines that wait to be written. Further calls wait.
const QUEUE: usize = 256;

type Waiting = Mutex<HashMap<u64, oneshot::Sender<Value>>>;

pub(crate) struct Connection {
    outgoing: mpsc::Sender<Vec<u8>>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
    /// Cancelled when the other end has gone, or to close its input.
    pub(crate) closed: CancellationToken,
}

/// A call that has been sent.
pub(super) struct SentCall {
    pub(super) id: u64,
    pub(super) reply: oneshot::Receiver<Value>,
}

#[derive(Serialize)]
struct Call<'a> {
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<&'a str>,
    arguments: &'a Value,
    task: &'a str,
    idempotency_key: String,
    traceparent: Option<&'a str>,
}

impl Connection {
    pub(crate) fn new(
        input: impl AsyncBufRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
        closed: CancellationToken,
    ) -> Self {
        let (outgoing, lines) = mpsc::channel(QUEUE);
        let waiting = Arc::<Waiting>::default();
        tokio::spawn(closed.clone().run_until_cancelled_owned(write_lines(lines, output, closed.clone())));
        tokio::spawn(read_replies(input, Arc::clone(&waiting), closed.clone()));
        Self { outgoing, waiting, next_id: AtomicU64::new(0), closed }
    }

    /// `tool` is for an end that has several functions. `None` means that the other end has gone.
    pub(super) async fn send(&self, tool: Option<&str>, arguments: &Value, context: &CallContext) -> Option<SentCall> {
        let permit = self.outgoing.reserve().await.ok().filter(|_| !self.closed.is_cancelled())?;
        let id = self.next_id.fetch_add(1, Relaxed);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().insert(id, sender);
        let task = context.task_id();
        let idempotency_key = context.idempotency_key();
        permit.send(line_of(&Call { id, tool, arguments, task, idempotency_key, traceparent: context.traceparent() }));
        Some(SentCall { id, reply })
    }

    /// `None` if the other end goes first.
    pub(super) async fn reply(&self, call: &mut SentCall) -> Option<Value> {
        tokio::select! {
            biased;
            reply = &mut call.reply => reply.ok(),
            () = self.closed.cancelled() => None,
        }
    }

    /// Sends a message that needs no reply, unless the queue is full.
    pub(crate) fn tell(&self, message: &Value) {
        let _ = self.outgoing.try_send(line_of(message));
    }

    pub(super) fn cancel(&self, id: u64) {
        self.tell(&json!({"cancel": id}));
    }

    /// Drops any reply that is still to come.
    pub(super) fn forget(&self, id: u64) {
        self.waiting.lock().remove(&id);
    }
}

pub(super) fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("these types have only text as keys");
    line.push(b'\n');
    line
}

/// The next line as JSON. `None` at the end, and for a line that is too long or not JSON.
pub(crate) async fn read_message(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Value> {
    let mut line = Vec::new();
    input.take(MAX_OUTPUT_BYTES as u64 + 1024).read_until(b'\n', &mut line).await.ok()?;
    crate::json::parse_data(line).ok()
}

async fn write_lines(
    mut lines: mpsc::Receiver<Vec<u8>>,
    mut output: impl AsyncWrite + Unpin,
    closed: CancellationToken,
) {
    let _close_at_end = closed.drop_guard();
    while let Some(line) = lines.recv().await {
        if output.write_all(&line).await.is_err() || (lines.is_empty() && output.flush().await.is_err()) {
            return;
        }
    }
}

async fn read_replies(mut input: impl AsyncBufRead + Unpin, waiting: Arc<Waiting>, closed: CancellationToken) {
    let _close_at_end = closed.drop_guard_ref();
    while let Some(Some(reply)) = closed.run_until_cancelled(read_message(&mut input)).await {
        let caller = reply["id"].as_u64().and_then(|id| waiting.lock().remove(&id));
        if let Some(caller) = caller {
            let _ = caller.send(reply);
        }
    }
}

/// The data of a reply, or its error. An image is attached to the call.
pub(super) fn outcome(mut reply: Value, context: &CallContext, redactor: &Redactor) -> Result<Value, ToolError> {
    if let Some(message) = reply["error"].as_str() {
        let message = redactor.hide(message.to_owned());
        let error =
            if reply["transient"] == true { ToolError::transient(message, None) } else { ToolError::new(message) };
        let error = if reply["unknown"] == true { error.outcome_unknown() } else { error };
        return Err(error.detail(redactor.hide(reply["traceback"].as_str().unwrap_or_default().to_owned())));
    }
    let Some(image) = reply["image"].as_str() else { return Ok(reply["data"].take()) };
    let attachment = Attachment::from_base64(image)?;
    let data = json!({"attached": attachment.media_type(), "bytes": attachment.bytes()});
    context.attach(attachment);
    Ok(data)
}
