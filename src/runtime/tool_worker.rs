//! The actor that runs one call at a time, under its timeout.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::root::Alive;
use crate::tool::{CallContext, ToolError, ToolHandler};

/// The workers of one tool that have no job. The last to come back goes first, while it is warm.
pub(super) type Idle = Arc<Mutex<Vec<ActorRef<Job>>>>;

pub(super) struct Job {
    pub(super) arguments: Value,
    pub(super) context: CallContext,
    pub(super) timeout: Duration,
    pub(super) reply: oneshot::Sender<(Result<Value, Failure>, Duration)>,
    /// It travels with the job, so it is freed however the worker ends.
    pub(super) permit: OwnedSemaphorePermit,
}

pub(super) enum Failure {
    Error(ToolError),
    TimedOut,
    Crashed,
}

pub(super) struct Worker {
    pub(super) handler: Arc<dyn ToolHandler>,
    pub(super) idle: Idle,
    pub(super) _alive: Alive,
}

impl Actor for Worker {
    type Msg = Job;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, myself: ActorRef<Job>, job: Job, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let Job { arguments, context, timeout, mut reply, permit } = job;
        let started = Instant::now();
        let outcome = tokio::select! {
            biased;
            // A call whose task has left is not started, or is dropped, which ends its processes.
            () = reply.closed() => None,
            outcome = tokio::time::timeout(timeout, self.handler.call(arguments, context)) => Some(outcome),
        };
        // Back on the list before the permit is freed, so that the next call finds a worker.
        self.idle.lock().push(myself);
        drop(permit);
        if let Some(outcome) = outcome {
            let outcome = outcome.map_err(|_| Failure::TimedOut).and_then(|outcome| outcome.map_err(Failure::Error));
            let _ = reply.send((outcome, started.elapsed()));
        }
        Ok(())
    }
}
