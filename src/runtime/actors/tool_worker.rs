//! The actor that runs one call at a time, under its timeout.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::count::ActorGuard;
use crate::tool::timeout::within;
use crate::tool::{CallContext, TextHandler, ToolError, ToolHandler};
use crate::transcript::ToolResult;

/// The workers of one tool that have no job. The last to come back goes first, while it is warm.
pub(super) type IdleWorkers = Arc<Mutex<Vec<ActorRef<ToolJob>>>>;

pub(in crate::runtime) enum Arguments {
    Tree(Box<Value>),
    /// The arguments as the model wrote them, for a handler that takes text.
    Text(Arc<dyn TextHandler>, String),
}

/// What a call returned, in the form in which it got its [`Arguments`].
pub(in crate::runtime) enum Data {
    Tree(Box<Value>),
    Text(ToolResult),
}

pub(super) struct ToolJob {
    pub(super) arguments: Arguments,
    pub(super) context: CallContext,
    pub(super) timeout: Duration,
    pub(super) reply: oneshot::Sender<(Result<Data, WorkerError>, Duration)>,
    /// The permit is sent with the call, so that it is freed however the worker ends.
    pub(super) permit: CallPermit,
}

/// A call's place within its tool's concurrency, and within its server's.
pub(in crate::runtime) struct CallPermit {
    pub(super) _tool: OwnedSemaphorePermit,
    pub(super) _backend: Option<OwnedSemaphorePermit>,
}

pub(in crate::runtime) enum WorkerError {
    Error(ToolError),
    TimedOut,
    Crashed,
}

pub(super) struct Worker {
    pub(super) handler: Arc<dyn ToolHandler>,
    pub(super) idle: IdleWorkers,
    pub(super) _guard: ActorGuard,
}

impl Worker {
    async fn call(&self, arguments: Arguments, context: CallContext) -> Result<Data, ToolError> {
        Ok(match arguments {
            Arguments::Tree(tree) => Data::Tree(Box::new(self.handler.call(*tree, context).await?)),
            Arguments::Text(handler, text) => Data::Text(handler.call_with_text(text, context).await?),
        })
    }
}

impl Actor for Worker {
    type Msg = ToolJob;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<ToolJob>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, myself: ActorRef<ToolJob>, job: ToolJob, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let ToolJob { arguments, context, timeout, mut reply, permit } = job;
        let outcome = tokio::select! {
            biased;
            // A call whose task has left is not started, or is dropped, which ends its processes.
            () = reply.closed() => None,
            outcome = within(timeout, self.call(arguments, context)) => Some(outcome),
        };
        // Back on the list before the permit is freed, so that the next call finds a worker.
        self.idle.lock().push(myself);
        drop(permit);
        if let Some((outcome, running)) = outcome {
            let outcome = match outcome {
                Some(answer) => answer.map_err(WorkerError::Error),
                None => Err(WorkerError::TimedOut),
            };
            let _ = reply.send((outcome, running));
        }
        Ok(())
    }
}
