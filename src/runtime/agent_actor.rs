//! The actor that drives one thread until it ends, parks or is interrupted.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::driver;
use super::root::Alive;
use super::thread::{Halt, Thread};

pub(super) struct AgentActor {
    pub(super) _alive: Alive,
}

impl Actor for AgentActor {
    type Msg = Arc<Thread>;
    /// The outcome, which the supervisor reads when the actor stops.
    type State = Option<Result<(), Halt>>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        thread: Arc<Thread>,
        outcome: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        // Boxed, because ractor keeps room for a handler's future several times over. On
        // cancellation it is dropped, and its guards give back permits and end calls and children.
        let driven = Box::pin(async {
            tokio::select! {
                biased;
                () = thread.cancel.cancelled() => Err(Halt::Cancelled),
                outcome = driver::drive(&thread) => outcome,
            }
        });
        *outcome = Some(driven.await);
        myself.stop(None);
        Ok(())
    }
}
