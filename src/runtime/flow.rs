//! What the runtime needs of a workflow, and what it offers one.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{Result, WakeUps};
use crate::agent::{Agent, Start};
use crate::media::{Attachment, Documents};
use crate::tool::Tool;
use crate::usage::Spend;

/// A program over branches. It must make the same choices when given the same outputs: after a crash it
/// runs again, and branches that have ended answer from the journal.
#[async_trait]
pub(crate) trait Flow: Send + Sync + 'static {
    fn name(&self) -> &Arc<str>;

    /// Checks the program, and says what it uses.
    fn needs(&self, team: &[Agent]) -> Result<FlowNeeds, String>;

    async fn run(&self, steps: &dyn StepRunner, input: &Value, documents: &Documents) -> Result<Value>;
}

pub(crate) struct FlowNeeds {
    /// The agents, each with an estimate of how often it runs in one task.
    pub(crate) agents: Vec<(String, u64)>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) cap: Spend,
}

/// Runs each step as a branch. A `name` is unique in its workflow, and the same after a crash.
#[async_trait]
pub(crate) trait StepRunner: Sync {
    async fn run_step(&self, name: &str, start: Start) -> Result<Value>;

    /// The task's attachments.
    fn attachments(&self) -> &[Attachment];

    fn wake_ups(&self) -> &WakeUps;
}
