//! Runs an agent's hooks, each within a bound.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;

use crate::agent::{Hooks, Turn, Veto};
use crate::transcript::{Message, Reply};

const HOOK_TIMEOUT: Duration = Duration::from_secs(300);

/// Where hooks run, and what they may change.
pub(super) enum HookPoint<'a, 'm> {
    BeforeModel(&'a mut Cow<'m, [Message]>),
    AfterModel(&'a mut Reply),
    BeforeTool(&'a str, &'a mut Value),
    AfterTool(&'a str, &'a mut Value),
}

/// Runs the hooks in order, up to the first veto.
pub(super) async fn run(hooks: &[Arc<dyn Hooks>], turn: Turn<'_>, mut point: HookPoint<'_, '_>) -> Result<(), Veto> {
    for hook in hooks {
        let is_after = matches!(point, HookPoint::AfterModel(_) | HookPoint::AfterTool(..));
        let running = match &mut point {
            HookPoint::BeforeModel(messages) => hook.before_model(turn, messages),
            HookPoint::AfterModel(reply) => hook.after_model(turn, reply),
            HookPoint::BeforeTool(tool, arguments) => hook.before_tool(turn, tool, arguments),
            HookPoint::AfterTool(tool, data) => hook.after_tool(turn, tool, data),
        };
        match Box::pin(tokio::time::timeout(HOOK_TIMEOUT, AssertUnwindSafe(running).catch_unwind())).await {
            Ok(Ok(allowed)) => allowed?,
            // A hook's panic is caught here: the reply or result that it was shown is not recorded yet, and a restart
            // would lose it.
            Ok(Err(_)) if is_after => return Err(Veto::new("a hook panicked")),
            Ok(Err(panic)) => std::panic::resume_unwind(panic),
            Err(_) => return Err(Veto::new("a hook did not answer in time")),
        }
    }
    Ok(())
}
