//! The actor that drives one branch until it ends, parks or is interrupted.

use std::sync::Arc;

use futures::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::count::ActorGuard;
use crate::runtime::halt::Result;

/// A branch, as its actor and supervisor see it. It outlives the actor, so a restart loses none of it.
pub(in crate::runtime) trait AgentWork: Send + Sync + 'static {
    /// Continues the branch from its journal. The future is boxed, since ractor's loop holds several copies of a
    /// handler's future type.
    fn run(&self) -> BoxFuture<'_, Result<()>>;

    /// Has [`run`](Self::run) end as cancelled.
    fn interrupt(&self);
}

pub(super) struct AgentActor {
    pub(super) _guard: ActorGuard,
}

impl Actor for AgentActor {
    type Msg = Arc<dyn AgentWork>;
    /// The outcome, which the supervisor reads when the actor stops.
    type State = Option<Result<()>>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        work: Self::Msg,
        outcome: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        *outcome = Some(work.run().await);
        myself.stop(None);
        Ok(())
    }
}
