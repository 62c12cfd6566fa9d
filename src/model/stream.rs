//! Reads a streamed reply.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{self, Either};
use futures::{Stream, StreamExt};
use tokio::time::{Instant, sleep, timeout};

use super::ModelError;
use super::dialect::Reader;
use super::events::EventSplitter;
use super::think_tags::{self, StreamFilter};
use crate::transcript::Reply;

/// How long to wait for the end of a stream after its last event, so that its connection is reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The idle timer fires this often within its timeout, and looks whether any event has come. That makes the
/// timeout up to an eighth late, and spares each event a look at the clock.
const LOOKS_PER_TIMEOUT: u32 = 8;

/// Reads a reply from server-sent events. A stream that fails may have been billed, unless it only holds a refusal.
pub(super) async fn read_stream<R: Reader>(
    mut chunks: impl Stream<Item = Result<Bytes, ModelError>> + Unpin,
    idle_timeout: Duration,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, ModelError> {
    let mut splitter = EventSplitter::default();
    let mut reply = PartialReply::<R>::default();
    let mut timer = pin!(sleep(idle_timeout / LOOKS_PER_TIMEOUT));
    let mut silent_looks = 0;
    loop {
        match future::select(chunks.next(), timer.as_mut()).await {
            Either::Left((Some(chunk), _)) => {
                if splitter.push(&chunk?, &mut |data: &[u8]| reply.add(data, on_text))?.is_break() {
                    let _ =
                        timeout(DRAIN_TIMEOUT, chunks.take_while(|chunk| future::ready(chunk.is_ok())).count()).await;
                    break;
                }
                // Comments show that a slow start is alive. Later they would only hide a model that has stalled.
                reply.is_alive |= !reply.has_started;
            }
            Either::Left((None, _)) => {
                let has_ended = splitter.finish(&mut |data: &[u8]| reply.add(data, on_text))?.is_break()
                    || reply.release_held(on_text)?.is_break();
                if !has_ended && !reply.reader.is_complete() {
                    return Err(ModelError::broken("the stream ended before the reply did"));
                }
                break;
            }
            Either::Right(_) => {
                silent_looks = if std::mem::take(&mut reply.is_alive) { 0 } else { silent_looks + 1 };
                if silent_looks == LOOKS_PER_TIMEOUT {
                    let silent_for = humantime::format_duration(idle_timeout);
                    return Err(ModelError::timed_out(format!("the stream was silent for {silent_for}")));
                }
                timer.as_mut().reset(Instant::now() + idle_timeout / LOOKS_PER_TIMEOUT);
            }
        }
    }
    reply.filter.finish(on_text);
    let mut reply = reply.reader.finish()?;
    think_tags::remove(&mut reply);
    Ok(reply)
}

#[derive(Default)]
struct PartialReply<R> {
    reader: R,
    filter: StreamFilter,
    has_started: bool,
    /// Whether an event has come since the timer last looked.
    is_alive: bool,
    /// An event with a string that ends in half a surrogate pair, and where that is. The next may bring the rest.
    held: Option<(String, usize)>,
}

impl<R: Reader> PartialReply<R> {
    fn add(&mut self, data: &[u8], on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        self.is_alive = true;
        let data =
            str::from_utf8(data).map_err(|error| ModelError::broken(format!("the stream is malformed: {error}")))?;
        // Some servers keep a stream alive with a bare word.
        if !data.trim_start().starts_with(['{', '[']) {
            return Ok(ControlFlow::Continue(()));
        }
        self.has_started = true;
        let Some((held, half_end)) = &mut self.held else { return self.read_or_hold(data, on_text) };
        let rest = crate::json::move_second_half(data, held, *half_end);
        if self.release_held(on_text)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        self.read_or_hold(&rest, on_text)
    }

    fn read_or_hold(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        match crate::json::end_of_first_half(data) {
            Some(half_end) => {
                self.held = Some((data.to_owned(), half_end));
                Ok(ControlFlow::Continue(()))
            }
            None => self.read(data, on_text),
        }
    }

    fn release_held(&mut self, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        match self.held.take() {
            Some((data, _)) => self.read(&data, on_text),
            None => Ok(ControlFlow::Continue(())),
        }
    }

    fn read(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        let filter = RefCell::new(&mut self.filter);
        let flow = self.reader.event(data, &|text| filter.borrow_mut().pass(text, on_text));
        flow.map_err(|error| error.after_output(self.reader.has_output()))
    }
}
