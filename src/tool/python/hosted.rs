//! A function of the Python process that started this one, as `regie.run` does.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::connection::{Connection, outcome};
use crate::tool::redactor::Redactor;
use crate::tool::{CallContext, ToolError, ToolHandler};

pub(crate) struct Hosted {
    pub(crate) name: String,
    pub(crate) host: Arc<Connection>,
}

#[async_trait]
impl ToolHandler for Hosted {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        // The host's going stops the run. The call is left open for the next one, and the model is not told.
        let Some(mut sent) = self.host.send(Some(&self.name), &arguments, &context).await else {
            return Err(ToolError::not_started("the Python process that has the function is gone"));
        };
        let mut unanswered = CancelOnDrop { host: &self.host, id: Some(sent.id) };
        let Some(reply) = self.host.reply(&mut sent).await else {
            return Err(ToolError::transient("the Python process ended during the call", None).outcome_unknown());
        };
        unanswered.id = None;
        outcome(reply, &context, &Redactor::default())
    }
}

struct CancelOnDrop<'a> {
    host: &'a Connection,
    id: Option<u64>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.host.forget(id);
            self.host.cancel(id);
        }
    }
}
