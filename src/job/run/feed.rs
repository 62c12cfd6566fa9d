//! Reads a run's tasks on a thread of its own, which is left behind if its input never ends.

use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::{Index, backpressure};
use crate::agent::TaskResult;
use crate::job::data::tasks::Tasks;
use crate::job::{JobError, Result};
use crate::runtime::{Task, footprint};
use crate::threads;

const READ_AHEAD: usize = 256;

pub(super) type Receiver = mpsc::Receiver<Result<Task>>;

#[derive(Clone)]
struct Sender(mpsc::Sender<Result<Task>>);

impl Sender {
    /// Waits until the queue has room. Returns false if the run no longer takes tasks.
    async fn send(&self, task: Result<Task>) -> bool {
        let bytes = task.as_ref().map_or(0, |task| footprint::of_task(&task.start));
        backpressure::send(&self.0, task, bytes).await.is_ok()
    }

    /// Sends page after page, until `next` has none or the run takes no more.
    async fn send_pages(&self, mut next: impl FnMut() -> Result<Option<Vec<Task>>>) -> Result<()> {
        while let Some(page) = next()? {
            for task in page {
                if !self.send(Ok(task)).await {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Runs `work` on a thread, and passes its error on.
    fn spawn(&self, name: &str, work: impl Future<Output = Result<()>> + Send + 'static) {
        let sender = self.clone();
        let guarded = async move {
            // A panic would only close the channel, which the run takes for the end of the tasks.
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(JobError::new("the reader of the tasks panicked"))) {
                sender.send(Err(error)).await;
            }
        };
        if let Err(error) = threads::spawn(name, guarded) {
            let _ = self.0.try_send(Err(JobError::new(error)));
        }
    }
}

/// Tells the duplicates that wait in the index of each task that ends.
pub(super) struct Duplicates {
    /// Its reader waits only while the queue of tasks is full, so it holds little more than the ids of the open tasks.
    news: mpsc::UnboundedSender<News>,
    /// Whether results have to be kept, since there is no store.
    keeps_lines: bool,
    are_last: Arc<AtomicBool>,
}

enum News {
    /// A task's id and its line.
    Ended(String, Option<String>),
    AllRead,
}

impl Duplicates {
    pub(super) fn tell(&self, result: &TaskResult) {
        if result.duplicate_of.is_none() {
            let line = self.keeps_lines.then(|| serde_json::json!(result).to_string());
            let _ = self.news.send(News::Ended(result.id.clone(), line));
        }
    }

    /// Whether every other task has been sent.
    pub(super) fn are_last(&self) -> bool {
        self.are_last.load(Relaxed)
    }
}

/// The tasks of `stream`, or without one those that the index has queued.
pub(super) fn spawn(index: Arc<Mutex<Index>>, stream: Option<Tasks>) -> (Receiver, Option<Duplicates>) {
    let (queue, receiver) = mpsc::channel(READ_AHEAD);
    let (sender, tokio) = (Sender(queue), Handle::current());
    let (dedupes, keeps_lines) = {
        let index = index.lock();
        (index.planner.rules.dedupes, index.store.is_none())
    };
    let duplicates = dedupes.then(|| {
        let (news, inbox) = mpsc::unbounded_channel();
        let are_last = Arc::<AtomicBool>::default();
        sender.spawn(
            "regie-duplicates",
            send_duplicates(Arc::clone(&index), inbox, sender.clone(), Arc::clone(&are_last)),
        );
        Duplicates { news, keeps_lines, are_last }
    });
    let news = duplicates.as_ref().map(|duplicates| duplicates.news.downgrade());
    sender.clone().spawn("regie-feed", async move {
        match stream {
            Some(stream) => send_streamed(&index, stream, &sender, &tokio)?,
            None => sender.send_pages(|| index.lock().next_page()).await?,
        }
        news.and_then(|news| news.upgrade()).inspect(|news| _ = news.send(News::AllRead));
        Ok(())
    });
    (receiver, duplicates)
}

async fn send_duplicates(
    index: Arc<Mutex<Index>>,
    mut inbox: mpsc::UnboundedReceiver<News>,
    sender: Sender,
    are_last: Arc<AtomicBool>,
) -> Result<()> {
    while let Some(news) = inbox.recv().await {
        match news {
            News::AllRead => are_last.store(true, Relaxed),
            News::Ended(id, line) => {
                let Some(twins) = index.lock().rows.end_leader(&id, line.as_deref())? else { continue };
                sender.send_pages(|| index.lock().next_released(twins)).await?;
            }
        }
        if are_last.load(Relaxed) && !index.lock().rows.has_waiting()? {
            break;
        }
    }
    Ok(())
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
