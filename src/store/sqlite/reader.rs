//! The thread that answers a run's questions, so that none of them holds up a commit.

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::history::HistoryCache;

pub(super) enum Request {
    Read(Box<dyn FnOnce(&mut Reader) + Send>),
    /// The sender is dropped once the connection is closed.
    Close(oneshot::Sender<()>),
}

pub(super) struct Reader {
    pub(super) connection: Connection,
    pub(super) histories: HistoryCache,
}

impl Reader {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, histories: HistoryCache::default() }
    }

    pub(super) fn run(mut self, mut inbox: mpsc::Receiver<Request>) {
        while let Some(request) = inbox.blocking_recv() {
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
