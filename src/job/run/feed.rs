//! Reads a run's tasks on a thread of its own, which is left behind if its input never ends.

use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::{Index, backpressure};
use crate::job::data::tasks::Tasks;
use crate::job::{JobError, Result};
use crate::runtime::{Task, footprint};
use crate::threads;

const READ_AHEAD: usize = 256;

pub(super) type Receiver = mpsc::Receiver<Result<Task>>;

struct Sender(mpsc::Sender<Result<Task>>);

impl Sender {
    /// Waits until the queue has room. Returns false if the run no longer takes tasks.
    async fn send(&self, task: Result<Task>) -> bool {
        let bytes = task.as_ref().map_or(0, |task| footprint::of_task(&task.start));
        backpressure::send(&self.0, task, bytes).await.is_ok()
    }
}

/// The tasks of `stream`, or without one those that the index has queued.
pub(super) fn spawn(index: Arc<Mutex<Index>>, stream: Option<Tasks>) -> Receiver {
    let (queue, receiver) = mpsc::channel(READ_AHEAD);
    let (sender, tokio) = (Sender(queue.clone()), Handle::current());
    let feed = async move {
        let send_all = async {
            match stream {
                Some(stream) => send_streamed(&index, stream, &sender, &tokio),
                None => send_queued(&index, &sender).await,
            }
        };
        // A panic would only close the channel, which the run takes for the end of the tasks.
        let outcome = AssertUnwindSafe(send_all).catch_unwind().await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(JobError::new("the reader of the tasks panicked"))) {
            sender.send(Err(error)).await;
        }
    };
    if let Err(error) = threads::spawn("regie-feed", feed) {
        let _ = queue.try_send(Err(JobError::new(error)));
    }
    receiver
}

async fn send_queued(index: &Mutex<Index>, sender: &Sender) -> Result<()> {
    loop {
        let page = index.lock().next_page()?;
        if page.is_empty() {
            return Ok(());
        }
        for task in page {
            if !sender.send(Ok(task)).await {
                return Ok(());
            }
        }
    }
}

fn send_streamed(index: &Mutex<Index>, stream: Tasks, sender: &Sender, tokio: &Handle) -> Result<()> {
    stream.read(&[], &mut |row| {
        // A statement of its own, so that the lock is free while the send blocks.
        let added = index.lock().add_streamed_row(row);
        let is_sent = match added {
            Ok(tasks) => tasks.into_iter().all(|task| tokio.block_on(sender.send(Ok(task)))),
            Err(error) => tokio.block_on(sender.send(Err(error))),
        };
        if !is_sent {
            return ControlFlow::Break(());
        }
        if index.lock().is_at_limit() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    if !sender.0.is_closed() {
        index.lock().planner.finish()?;
    }
    Ok(())
}
