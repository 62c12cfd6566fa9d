//! The root supervisor, and the count of the actors beneath it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};

use super::agent_supervisor::{AgentSupervisor, Order};
use super::tool_pool::ToolPool;

/// How long the actors get to go, once told to. Only code that blocks its thread needs any of it.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Counts one actor for as long as it lives, however it ends.
pub(super) struct Alive(Arc<AtomicUsize>);

impl Alive {
    fn new(census: &Arc<AtomicUsize>) -> Self {
        census.fetch_add(1, Relaxed);
        Self(Arc::clone(census))
    }

    pub(super) fn another(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The supervision tree. Actors are spawned unnamed, because ractor's names are global to the process.
pub(super) struct Tree {
    root: ActorRef<()>,
    pub(super) agents: ActorRef<Order>,
    pub(super) census: Arc<AtomicUsize>,
}

impl Tree {
    pub(super) async fn start(pools: &[Arc<ToolPool>]) -> Result<Self, SpawnErr> {
        let census = Arc::default();
        let (root, _) = Actor::spawn(None, Root { _alive: Alive::new(&census) }, ()).await?;
        let (agents, _) = Actor::spawn_linked(None, AgentSupervisor(Alive::new(&census)), (), root.get_cell()).await?;
        for pool in pools {
            pool.start(root.get_cell(), Alive::new(&census)).await?;
        }
        Ok(Self { root, agents, census })
    }

    /// Stops the root, which kills everything beneath it.
    pub(super) async fn stop(self) {
        let gone = async {
            let _ = self.root.stop_and_wait(None, None).await;
            while self.census.load(Relaxed) > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = tokio::time::timeout(STOP_TIMEOUT, gone).await;
    }
}

struct Root {
    _alive: Alive,
}

impl Actor for Root {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    /// Supervisors run no code of the user's, so the death of one is a fault of ours. Then all
    /// stop together: every waiter sees its channel close, and the journals stay true.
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
