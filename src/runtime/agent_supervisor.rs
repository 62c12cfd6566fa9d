//! Spawns one agent actor for each thread, restarts it if it crashes, and reports its outcome.

use std::collections::HashMap;
use std::sync::Arc;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;

use super::agent_actor::AgentActor;
use super::root::Alive;
use super::thread::{Halt, Thread};
use crate::agent::{FailureKind, TaskError};
use crate::limit::StopReason;

/// A crash that comes back after this many restarts lies in the task, not in bad luck.
const MAX_RESTARTS: u32 = 3;

pub(super) struct AgentSupervisor(pub(super) Alive);

pub(super) enum Order {
    Run(Arc<Thread>, oneshot::Sender<Result<(), Halt>>),
    /// Interrupt every thread, now and from now on, without ending its task.
    Abort,
}

/// What must outlive an agent actor, since ractor's report of a failure carries no state.
struct Charge {
    thread: Arc<Thread>,
    report: oneshot::Sender<Result<(), Halt>>,
    restarts: u32,
}

#[derive(Default)]
pub(super) struct Charges {
    live: HashMap<ActorId, Charge>,
    aborted: bool,
}

impl Actor for AgentSupervisor {
    type Msg = Order;
    type State = Charges;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Order>, (): ()) -> Result<Charges, ActorProcessingErr> {
        Ok(Charges::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Order>,
        order: Order,
        charges: &mut Charges,
    ) -> Result<(), ActorProcessingErr> {
        match order {
            Order::Run(thread, report) => self.spawn(&myself, Charge { thread, report, restarts: 0 }, charges).await,
            Order::Abort => {
                charges.aborted = true;
                charges.live.values().for_each(|charge| charge.thread.cancel.cancel());
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Order>,
        event: SupervisionEvent,
        charges: &mut Charges,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorTerminated(actor, state, _) => {
                let Some(charge) = charges.live.remove(&actor.get_id()) else { return Ok(()) };
                let outcome = match state.and_then(|mut state| state.take::<Option<Result<(), Halt>>>().ok()?) {
                    Some(Err(Halt::Cancelled)) if charges.aborted => None,
                    outcome => outcome,
                };
                charge.finish(outcome.unwrap_or(Err(Halt::Stopped(StopReason::Requested))));
            }
            SupervisionEvent::ActorFailed(actor, cause) => match charges.live.remove(&actor.get_id()) {
                Some(charge) if charge.restarts < MAX_RESTARTS => {
                    self.spawn(&myself, Charge { restarts: charge.restarts + 1, ..charge }, charges).await;
                }
                Some(charge) => {
                    let message = format!("the agent crashed again after {MAX_RESTARTS} restarts: {cause}");
                    charge.finish(Err(TaskError::new(FailureKind::Crashed, message).into()));
                }
                None => {}
            },
            _ => {}
        }
        Ok(())
    }
}

impl AgentSupervisor {
    /// If no actor is spawned the report is dropped, which tells its waiter that the runtime is going.
    async fn spawn(&self, myself: &ActorRef<Order>, charge: Charge, charges: &mut Charges) {
        if charges.aborted {
            return;
        }
        let agent = AgentActor { _alive: self.0.another() };
        if let Ok((actor, _)) = Actor::spawn_linked(None, agent, (), myself.get_cell()).await {
            let _ = actor.cast(Arc::clone(&charge.thread));
            charges.live.insert(actor.get_id(), charge);
        }
    }
}

impl Charge {
    fn finish(self, outcome: Result<(), Halt>) {
        // The thread goes first, so that whoever hears of its end finds it gone.
        drop(self.thread);
        let _ = self.report.send(outcome);
    }
}
