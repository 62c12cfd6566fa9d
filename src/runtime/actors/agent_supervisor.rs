//! Spawns one agent actor for each branch, restarts it if it crashes, and reports its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;

use super::agent::{AgentActor, AgentWork};
use super::count::ActorGuard;
use crate::agent::{FailureKind, TaskError};
use crate::limit::StopReason;
use crate::runtime::halt::{Halt, Result};

/// An agent that still crashes after this many restarts fails its task, since the task itself must be the cause.
const MAX_RESTARTS: u32 = 3;

pub(super) struct AgentSupervisor(pub(super) ActorGuard);

pub(in crate::runtime) enum SupervisorMessage {
    Run(Arc<dyn AgentWork>, oneshot::Sender<Result<()>>),
    /// Interrupt every branch, now and from now on, without ending its task.
    Abort,
}

/// What must outlive an agent actor, since ractor's report of a failure carries no state.
struct Child {
    work: Arc<dyn AgentWork>,
    report: oneshot::Sender<Result<()>>,
    restarts: u32,
}

#[derive(Default)]
pub(super) struct Children {
    live: BTreeMap<ActorId, Child>,
    aborted: bool,
}

impl Actor for AgentSupervisor {
    type Msg = SupervisorMessage;
    type State = Children;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<SupervisorMessage>, (): ()) -> Result<Children, ActorProcessingErr> {
        Ok(Children::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<SupervisorMessage>,
        message: SupervisorMessage,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SupervisorMessage::Run(work, report) => {
                self.spawn(&myself, Child { work, report, restarts: 0 }, children).await
            }
            SupervisorMessage::Abort => {
                children.aborted = true;
                for child in children.live.values() {
                    child.work.interrupt();
                }
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<SupervisorMessage>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorTerminated(actor, state, _) => {
                let Some(child) = children.live.remove(&actor.get_id()) else { return Ok(()) };
                let stopped = || Err(StopReason::Internal.into());
                let outcome = state.and_then(|mut state| state.take::<Option<Result<()>>>().ok().flatten());
                child.finish(match outcome {
                    Some(Err(Halt::Cancelled)) if children.aborted => stopped(),
                    Some(outcome) => outcome,
                    None => stopped(),
                });
            }
            SupervisionEvent::ActorFailed(actor, cause) => match children.live.remove(&actor.get_id()) {
                Some(child) if child.restarts < MAX_RESTARTS => {
                    self.spawn(&myself, Child { restarts: child.restarts + 1, ..child }, children).await;
                }
                Some(child) => {
                    let message = format!("the agent crashed again after {MAX_RESTARTS} restarts: {cause}");
                    child.finish(Err(TaskError::new(FailureKind::Crashed, message).into()));
                }
                None => {}
            },
            _ => {}
        }
        Ok(())
    }
}

impl AgentSupervisor {
    /// If no actor is spawned, the child's `report` is dropped, which tells its waiter that the runtime is shutting down.
    async fn spawn(&self, myself: &ActorRef<SupervisorMessage>, child: Child, children: &mut Children) {
        if children.aborted {
            return;
        }
        let agent = AgentActor { _guard: self.0.another() };
        if let Ok((actor, _)) = Actor::spawn_linked(None, agent, (), myself.get_cell()).await {
            let _ = actor.cast(Arc::clone(&child.work));
            children.live.insert(actor.get_id(), child);
        }
    }
}

impl Child {
    fn finish(self, outcome: Result<()>) {
        // Dropped before the report, so that the branch has closed its span by the time its parent continues.
        drop(self.work);
        let _ = self.report.send(outcome);
    }
}
