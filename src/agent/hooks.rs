//! The user's code that runs before and after each model call and tool call.

use std::borrow::Cow;

use async_trait::async_trait;
use serde_json::Value;

use super::Turn;
use crate::transcript::{Message, Reply};

/// Inspects, rewrites or refuses an agent's model calls and tool calls.
///
/// A hook that takes more than five minutes counts as a veto. After a crash, a hook may see the
/// same step again.
///
/// ```
/// use regie::{Hooks, Turn, Veto};
///
/// struct NoLargeRefunds;
///
/// #[regie::async_trait]
/// impl Hooks for NoLargeRefunds {
///     async fn before_tool(&self, _: Turn<'_>, tool: &str, arguments: &mut serde_json::Value) -> Result<(), Veto> {
///         match arguments["usd"].as_f64() {
///             Some(usd) if tool == "refund" && usd > 100.0 => Err(Veto::new("refunds are limited to $100")),
///             _ => Ok(()),
///         }
///     }
/// }
/// ```
#[async_trait]
#[allow(unused_variables)]
pub trait Hooks: Send + Sync + 'static {
    /// Sees what is about to be sent. A change holds for this request alone, and may cost its
    /// cache hit. A veto fails the task as `refusal`.
    async fn before_model(&self, turn: Turn<'_>, messages: &mut Cow<'_, [Message]>) -> Result<(), Veto> {
        Ok(())
    }

    /// Sees a reply before it is recorded. Its cost stands. A veto fails the task as `refusal`.
    async fn after_model(&self, turn: Turn<'_>, reply: &mut Reply) -> Result<(), Veto> {
        Ok(())
    }

    /// Sees valid arguments, before any approval. Changed ones are validated again. A veto goes
    /// back to the model as the call's failure.
    async fn before_tool(&self, turn: Turn<'_>, tool: &str, arguments: &mut Value) -> Result<(), Veto> {
        Ok(())
    }

    /// Sees a call's data before it is checked and cut down. A veto goes back to the model as the
    /// call's failure.
    async fn after_tool(&self, turn: Turn<'_>, tool: &str, data: &mut Value) -> Result<(), Veto> {
        Ok(())
    }
}

/// A hook's refusal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Veto(String);

impl Veto {
    /// Refuses for this reason.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}
