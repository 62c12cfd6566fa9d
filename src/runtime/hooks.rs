//! Runs an agent's hooks, each within a bound.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::agent::{Hooks, Turn, Veto};
use crate::transcript::{Message, Reply};

const HOOK_TIMEOUT: Duration = Duration::from_secs(300);

/// The moment at which hooks run, and what they may change.
pub(super) enum Moment<'a, 'm> {
    BeforeModel(&'a mut Cow<'m, [Message]>),
    AfterModel(&'a mut Reply),
    BeforeTool(&'a str, &'a mut Value),
    AfterTool(&'a str, &'a mut Value),
}

/// Runs the hooks in order, up to the first veto.
pub(super) async fn run(hooks: &[Arc<dyn Hooks>], turn: Turn<'_>, mut moment: Moment<'_, '_>) -> Result<(), Veto> {
    for hook in hooks {
        let running = match &mut moment {
            Moment::BeforeModel(messages) => hook.before_model(turn, messages),
            Moment::AfterModel(reply) => hook.after_model(turn, reply),
            Moment::BeforeTool(tool, arguments) => hook.before_tool(turn, tool, arguments),
            Moment::AfterTool(tool, data) => hook.after_tool(turn, tool, data),
        };
        Box::pin(tokio::time::timeout(HOOK_TIMEOUT, running))
            .await
            .map_err(|_| Veto::new("a hook did not answer in time"))??;
    }
    Ok(())
}
