//! What runs the tasks of a run: a runtime here, or the workers of a cluster.

use std::sync::Arc;

use async_trait::async_trait;

use crate::limit::{Control, ControlError, StopReason};
use crate::runtime::{OutcomeQueue, Runtime, Stats, Task};

/// Each method is as on [`Runtime`].
#[async_trait]
pub(crate) trait Executor: Send + Sync {
    async fn submit_to(&self, task: Task, outcomes: OutcomeQueue);
    async fn collect_decisions(&self);
    fn stats(&self) -> Stats;
    fn control(&self, control: Control) -> Result<(), ControlError>;
    fn stop(&self);
    fn stop_reason(&self) -> Option<StopReason>;
    async fn shutdown(&self);
}

/// Stops an executor when it is dropped, which leaves its tasks open.
pub(super) struct StopOnDrop(pub(super) Arc<dyn Executor>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

#[async_trait]
impl Executor for Runtime {
    async fn submit_to(&self, task: Task, outcomes: OutcomeQueue) {
        self.submit_to(task, outcomes).await;
    }

    async fn collect_decisions(&self) {
        self.collect_decisions().await;
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    fn control(&self, control: Control) -> Result<(), ControlError> {
        self.control(control)
    }

    fn stop(&self) {
        self.stop();
    }

    fn stop_reason(&self) -> Option<StopReason> {
        self.stop_reason()
    }

    async fn shutdown(&self) {
        self.shutdown().await;
    }
}
