//! The root supervisor, which starts and stops all the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};

use super::agent_supervisor::{AgentSupervisor, SupervisorMessage};
use super::{ActorGuard, WorkerGroup};

/// How long the actors get to stop. Only code that blocks its thread takes any of this time.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The supervision tree. Actors are spawned unnamed, because ractor's names are global to the process.
pub(in crate::runtime) struct ActorTree {
    root: ActorRef<()>,
    pub(in crate::runtime) agents: ActorRef<SupervisorMessage>,
    pub(in crate::runtime) actor_count: Arc<AtomicUsize>,
}

impl ActorTree {
    pub(in crate::runtime) async fn start(groups: &[Arc<WorkerGroup>]) -> Result<Self, SpawnErr> {
        let actor_count = Arc::default();
        let (root, _) = Actor::spawn(None, Root { _guard: ActorGuard::new(&actor_count) }, ()).await?;
        let (agents, _) =
            Actor::spawn_linked(None, AgentSupervisor(ActorGuard::new(&actor_count)), (), root.get_cell()).await?;
        for group in groups {
            group.start(root.get_cell(), ActorGuard::new(&actor_count)).await?;
        }
        Ok(Self { root, agents, actor_count })
    }

    /// Stops the root, which kills everything beneath it.
    pub(in crate::runtime) async fn stop(self) {
        let gone = async {
            let _ = self.root.stop_and_wait(None, None).await;
            while self.actor_count.load(Relaxed) > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = tokio::time::timeout(STOP_TIMEOUT, gone).await;
    }
}

struct Root {
    _guard: ActorGuard,
}

impl Actor for Root {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    /// Supervisors run none of the user's code, so the death of one is a bug in Regie. All actors then stop, and every
    /// waiter sees its channel close.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if matches!(event, SupervisionEvent::ActorFailed(..) | SupervisionEvent::ActorTerminated(..)) {
            myself.stop(None);
        }
        Ok(())
    }
}
