//! Notes each answer of a server. rmcp discards the late answer to a call that timed out, which shows
//! that a server is only slow.

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::watch;

pub(super) struct NoteAnswers<T> {
    pub(super) transport: T,
    pub(super) answers: watch::Sender<()>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for NoteAnswers<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.transport.receive().await?;
        // A notification does not count, since a timer may send those from a server that is stuck.
        if matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) {
            self.answers.send_replace(());
        }
        Some(message)
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}
