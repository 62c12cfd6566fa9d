//! Reads a streamed reply.
//!
//! A reply has hundreds of events, and a thousand other replies have had one between each two. So an event costs
//! mostly the cache lines that it touches. The reader is therefore a tokio task of its own, with no timer and no
//! nested futures, and what each event needs lies together at its start.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, future};
use tokio::task::{JoinError, JoinHandle};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::events::EventSplitter;
use super::think_tags::StreamFilter;
use super::{ModelError, Reader, TextListener};
use crate::transcript::{Reply, Stop};

/// How long to wait for the end of a stream after its last event, so that its connection is reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The idle timer fires this often within its timeout, and looks whether any event has come. That makes the
/// timeout up to an eighth late, and spares each event a look at the clock.
const LOOKS_PER_TIMEOUT: u32 = 8;

pub(super) trait Chunks: Stream<Item = Result<Bytes, ModelError>> + Unpin + Send + 'static {}

impl<S: Stream<Item = Result<Bytes, ModelError>> + Unpin + Send + 'static> Chunks for S {}

/// Reads a reply from server-sent events. A stream that fails may have been billed, unless it only holds a refusal.
pub(super) async fn read_stream<R: Reader>(
    chunks: impl Chunks,
    idle_timeout: Duration,
    listener: Option<Arc<dyn TextListener>>,
) -> Result<Reply, ModelError> {
    let is_alive = Arc::new(AtomicBool::new(false));
    let mut reader = AbortOnDropHandle::new(spawn_reader(chunks, PartialReply::<R>::new(&is_alive, listener)));
    let mut silent_looks = 0;
    let (reply, rest) = loop {
        if let Ok(outcome) = timeout(idle_timeout / LOOKS_PER_TIMEOUT, &mut reader).await {
            break outcome.map_err(lost_reader)??;
        }
        silent_looks = if is_alive.swap(false, Relaxed) { 0 } else { silent_looks + 1 };
        if silent_looks == LOOKS_PER_TIMEOUT {
            let silent_for = humantime::format_duration(idle_timeout);
            return Err(ModelError::timed_out(format!("the stream was silent for {silent_for}")));
        }
    };
    if let Some(rest) = rest {
        let _ = timeout(DRAIN_TIMEOUT, rest.take_while(|chunk| future::ready(chunk.is_ok())).count()).await;
    }
    Ok(reply)
}

/// The task gives the reply, and the stream if that has not ended with it.
fn spawn_reader<R: Reader, S: Chunks>(
    chunks: S,
    reply: PartialReply<R>,
) -> JoinHandle<Result<(Reply, Option<S>), ModelError>> {
    let mut reading = Some(Reading { chunks, splitter: EventSplitter::default(), reply });
    tokio::spawn(future::poll_fn(move |context| {
        const POLLED_AGAIN: &str = "tokio does not poll a task that has ended";
        let has_rest = ready!(reading.as_mut().expect(POLLED_AGAIN).poll_reply(context))?;
        let Reading { chunks, reply, .. } = reading.take().expect(POLLED_AGAIN);
        Poll::Ready(Ok((reply.finish()?, has_rest.then_some(chunks))))
    }))
}

fn lost_reader(error: JoinError) -> ModelError {
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(shutdown) => ModelError::broken(shutdown.to_string()),
    }
}

#[repr(C)]
struct Reading<R, S> {
    chunks: S,
    splitter: EventSplitter,
    reply: PartialReply<R>,
}

impl<R: Reader, S: Chunks> Reading<R, S> {
    /// Takes all that has arrived. Once the reply is whole, says whether the stream continues.
    fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, ModelError>> {
        let Self { chunks, splitter, reply } = self;
        while let Some(chunk) = ready!(chunks.poll_next_unpin(context)) {
            // Comments show that a slow start is alive. Later they would only hide a model that has stalled.
            if !reply.has_started {
                reply.is_alive.store(true, Relaxed);
            }
            if splitter.push(&chunk?, &mut |data: &[u8]| reply.add(data))?.is_break() {
                return Poll::Ready(Ok(true));
            }
        }
        let has_ended =
            splitter.finish(&mut |data: &[u8]| reply.add(data))?.is_break() || reply.release_held()?.is_break();
        if !has_ended && !reply.reader.is_complete() {
            return Poll::Ready(Err(ModelError::broken("the stream ended before the reply did")));
        }
        Poll::Ready(Ok(false))
    }
}

struct FilteredListener {
    listener: Arc<dyn TextListener>,
    filter: RefCell<StreamFilter>,
}

#[repr(C)]
struct PartialReply<R> {
    /// Whether an event has come since the timer last looked.
    is_alive: Arc<AtomicBool>,
    has_started: bool,
    listener: Option<Box<FilteredListener>>,
    /// An event with a string that ends in half a surrogate pair, and where that is. The next may bring the rest.
    held: Option<Box<(String, usize)>>,
    reader: R,
}

impl<R: Reader> PartialReply<R> {
    fn new(is_alive: &Arc<AtomicBool>, listener: Option<Arc<dyn TextListener>>) -> Self {
        Self {
            is_alive: Arc::clone(is_alive),
            has_started: false,
            listener: listener.map(|listener| Box::new(FilteredListener { listener, filter: RefCell::default() })),
            held: None,
            reader: R::default(),
        }
    }

    fn add(&mut self, data: &[u8]) -> Result<ControlFlow<()>, ModelError> {
        self.is_alive.store(true, Relaxed);
        let data =
            str::from_utf8(data).map_err(|error| ModelError::broken(format!("the stream is malformed: {error}")))?;
        // Some servers keep a stream alive with a bare word.
        if !data.trim_start().starts_with(['{', '[']) {
            return Ok(ControlFlow::Continue(()));
        }
        self.has_started = true;
        let Some((held, half_end)) = self.held.as_deref_mut() else { return self.read_or_hold(data) };
        let rest = crate::json::move_second_half(data, held, *half_end);
        if self.release_held()?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        self.read_or_hold(&rest)
    }

    fn read_or_hold(&mut self, data: &str) -> Result<ControlFlow<()>, ModelError> {
        match crate::json::end_of_first_half(data) {
            Some(half_end) => {
                self.held = Some(Box::new((data.to_owned(), half_end)));
                Ok(ControlFlow::Continue(()))
            }
            None => self.read(data),
        }
    }

    fn release_held(&mut self) -> Result<ControlFlow<()>, ModelError> {
        match self.held.take() {
            Some(held) => self.read(&held.0),
            None => Ok(ControlFlow::Continue(())),
        }
    }

    fn read(&mut self, data: &str) -> Result<ControlFlow<()>, ModelError> {
        let flow = self.reader.event(data, &|text| {
            if let Some(FilteredListener { listener, filter }) = self.listener.as_deref() {
                filter.borrow_mut().pass(text, &|text| listener.hear(text));
            }
        });
        flow.map_err(|error| error.after_output(self.reader.has_output()))
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let reply = self.reader.finish()?;
        if let Some(FilteredListener { listener, filter }) = self.listener.map(|boxed| *boxed) {
            let is_answer = reply.stop == Stop::End && reply.calls().next().is_none();
            filter.into_inner().finish(is_answer, &|text| listener.hear(text));
        }
        Ok(reply)
    }
}
