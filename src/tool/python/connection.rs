//! Calls over a pair of pipes, a line of JSON each way. `python/regie/_worker/main.py` describes the messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::tool::{CallContext, MAX_OUTPUT_BYTES};

/// Lines that wait to be written. Further calls wait.
const QUEUE: usize = 256;
/// How long replies are still read once the other end takes no more input.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Waiting {
    calls: HashMap<u64, WaitingCall>,
    /// Whether the other end has closed its output, and all of that has been read.
    has_read_all: bool,
}

struct WaitingCall {
    reply: oneshot::Sender<Value>,
    has_begun: bool,
}

/// What a call needs to say beside its arguments.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub(super) enum Addressee<'a> {
    /// A worker that is asked to `announce` says when it begins the call.
    Worker { announce: bool },
    /// A host has several functions.
    Host { tool: &'a str },
}

pub(crate) struct Connection {
    outgoing: mpsc::Sender<Vec<u8>>,
    waiting: Arc<Mutex<Waiting>>,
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
    #[serde(flatten)]
    to: Addressee<'a>,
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
        let waiting = Arc::<Mutex<Waiting>>::default();
        tokio::spawn(closed.clone().run_until_cancelled_owned(write_lines(lines, output, closed.clone())));
        tokio::spawn(read_replies(input, Arc::clone(&waiting), closed.clone()));
        Self { outgoing, waiting, next_id: AtomicU64::new(0), closed }
    }

    /// `None` means that the other end has gone.
    pub(super) async fn send(&self, to: Addressee<'_>, arguments: &Value, context: &CallContext) -> Option<SentCall> {
        let permit = self.outgoing.reserve().await.ok().filter(|_| !self.closed.is_cancelled())?;
        let id = self.next_id.fetch_add(1, Relaxed);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().calls.insert(id, WaitingCall { reply: sender, has_begun: false });
        let task = context.task_id();
        let idempotency_key = context.idempotency_key();
        permit.send(line_of(&Call { id, to, arguments, task, idempotency_key, traceparent: context.traceparent() }));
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
        self.waiting.lock().calls.remove(&id);
    }

    /// Whether the other end has announced this call, which has no reply yet.
    pub(super) fn has_begun(&self, id: u64) -> bool {
        self.waiting.lock().calls.get(&id).is_some_and(|call| call.has_begun)
    }

    /// Whether the other end is known to have gone without announcing this call.
    pub(super) fn never_began(&self, id: u64) -> bool {
        let waiting = self.waiting.lock();
        waiting.has_read_all && waiting.calls.get(&id).is_some_and(|call| !call.has_begun)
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
            return tokio::time::sleep(LINGER).await;
        }
    }
}

async fn read_replies(mut input: impl AsyncBufRead + Unpin, waiting: Arc<Mutex<Waiting>>, closed: CancellationToken) {
    let _close_at_end = closed.drop_guard_ref();
    let reading = async {
        while !input.fill_buf().await.ok()?.is_empty() {
            let message = read_message(&mut input).await?;
            let calls = &mut waiting.lock().calls;
            if let Some(call) = message["began"].as_u64().and_then(|id| calls.get_mut(&id)) {
                call.has_begun = true;
            } else if let Some(call) = message["id"].as_u64().and_then(|id| calls.remove(&id)) {
                let _ = call.reply.send(message);
            }
        }
        waiting.lock().has_read_all = true;
        Some(())
    };
    closed.run_until_cancelled(reading).await;
}
