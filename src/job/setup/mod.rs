//! From a [spec](super::spec::JobSpec) to the models, tools, agents and scores of a [prepared job](prepared).

mod agent_models;
mod agents;
mod attacher;
pub(crate) mod estimate;
mod judge_code;
mod lint;
mod live_check;
pub(crate) mod message;
pub(crate) mod model_kinds;
mod models;
pub(crate) mod older_stores;
mod placeholders;
mod prepare;
pub(crate) mod prepared;
mod scores;
pub(crate) mod task_factory;
mod team;
mod terms;
pub(crate) mod tools;

pub(super) use self::estimate::TaskSizes;
pub(super) use self::model_kinds::StoreUse;
use self::models::ModelSetup;
pub(super) use self::older_stores::FormerHashes;
pub(super) use self::prepared::PreparedJob;
pub(super) use self::task_factory::{CheckedTask, TaskFactory};
pub(super) use self::team::Variant;
use self::tools::ToolSetup;
