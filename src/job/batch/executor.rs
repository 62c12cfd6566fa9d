//! What runs a batch's tasks: a runtime here, or the workers of a cluster.

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::agent::TaskResult;
use crate::limit::StopReason;
use crate::runtime::{Runtime, Stats, Task, Unfinished};

/// Each method is as on [`Runtime`].
#[async_trait]
pub(crate) trait Executor: Send + Sync {
    async fn submit(&self, task: Task) -> BoxFuture<'static, Result<TaskResult, Unfinished>>;
    async fn collect_decisions(&self);
    fn stats(&self) -> Stats;
    fn stop(&self);
    fn stop_reason(&self) -> Option<StopReason>;
    async fn shutdown(&self);
}

#[async_trait]
impl Executor for Runtime {
    async fn submit(&self, task: Task) -> BoxFuture<'static, Result<TaskResult, Unfinished>> {
        self.submit(task).await.boxed()
    }

    async fn collect_decisions(&self) {
        self.collect_decisions().await;
    }

    fn stats(&self) -> Stats {
        self.stats()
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
