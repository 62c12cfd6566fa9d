//! Reads a run's tasks on a thread of its own, which is left behind if its input never ends.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::backpressure;
use super::index::Index;
use crate::job::{JobError, Tasks};
use crate::runtime::{Task, footprint};

const READ_AHEAD: usize = 256;

pub(super) type Receiver = mpsc::Receiver<Result<Task, JobError>>;

struct Sender {
    queue: mpsc::Sender<Result<Task, JobError>>,
    tokio: Handle,
}

impl Sender {
    /// Blocks until the queue has room. Returns false if the run no longer takes tasks.
    fn send(&self, task: Result<Task, JobError>) -> bool {
        let bytes = task.as_ref().map_or(0, |task| footprint::of_task(&task.start));
        self.tokio.block_on(backpressure::send(&self.queue, task, bytes)).is_ok()
    }
}

/// The tasks of `stream`, or without one those that the index has queued.
pub(super) fn spawn(index: Arc<Mutex<Index>>, stream: Option<Tasks>) -> Receiver {
    let (queue, receiver) = mpsc::channel(READ_AHEAD);
    let sender = Sender { queue, tokio: Handle::current() };
    std::thread::spawn(move || {
        let send_all = AssertUnwindSafe(|| match stream {
            Some(stream) => send_streamed(&index, stream, &sender),
            None => send_queued(&index, &sender),
        });
        // A panic would only close the channel, which the run takes for the end of the tasks.
        let outcome = catch_unwind(send_all).unwrap_or_else(|_| Err(JobError::new("the reader of the tasks panicked")));
        if let Err(error) = outcome {
            sender.send(Err(error));
        }
    });
    receiver
}

fn send_queued(index: &Mutex<Index>, sender: &Sender) -> Result<(), JobError> {
    loop {
        let page = index.lock().next_page()?;
        if page.is_empty() {
            return Ok(());
        }
        for task in page {
            if !sender.send(Ok(task)) {
                return Ok(());
            }
        }
    }
}

fn send_streamed(index: &Mutex<Index>, stream: Tasks, sender: &Sender) -> Result<(), JobError> {
    stream.read(&[], &mut |row| {
        // A statement of its own, so that the lock is free while the send blocks.
        let added = index.lock().add_streamed_row(row);
        let is_sent = match added {
            Ok(tasks) => tasks.into_iter().all(|task| sender.send(Ok(task))),
            Err(error) => sender.send(Err(error)),
        };
        if !is_sent {
            return ControlFlow::Break(());
        }
        if index.lock().is_at_limit() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    if !sender.queue.is_closed() {
        index.lock().planner.finish()?;
    }
    Ok(())
}
