//! The supervision tree: agent actors, tool workers, and their supervisors. They know nothing of what a
//! branch or a call means.

mod agent;
mod agent_supervisor;
mod count;
mod root;
mod tool_log;
mod tool_worker;
mod worker_group;

pub(super) use self::agent::AgentWork;
pub(super) use self::agent_supervisor::SupervisorMessage;
use self::count::ActorGuard;
pub(super) use self::root::ActorTree;
pub(super) use self::tool_worker::{Arguments, CallPermit, Data, WorkerError};
pub(super) use self::worker_group::{BackendLimits, WorkerGroup};
