//! The thread that answers a run's questions, so that none of them holds up a commit.

use tokio::sync::{mpsc, oneshot};

use super::db::Db;
use super::history::HistoryCache;

pub(super) enum Request {
    Read(Box<dyn FnOnce(&mut Reader) + Send>),
    /// The sender is dropped once the connection is closed.
    Close(oneshot::Sender<()>),
}

pub(super) struct Reader {
    pub(super) db: Db,
    pub(super) histories: HistoryCache,
}

impl Reader {
    pub(super) fn new(db: Db) -> Self {
        Self { db, histories: HistoryCache::default() }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::Receiver<Request>) {
        while let Some(request) = inbox.recv().await {
            match request {
                Request::Read(read) => read(&mut self),
                Request::Close(closed) => {
                    drop(self);
                    drop(closed);
                    return;
                }
            }
        }
    }
}
