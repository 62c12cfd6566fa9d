//! What takes the place of a tool with side effects in a rehearsal.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{CallContext, Tool, ToolError, ToolHandler};

impl Tool {
    /// The same tool to a model and to a person who approves its calls, but one that runs nothing and gives `data`.
    pub(crate) fn stand_in(mut self, data: Value) -> Self {
        // These describe the real tool's data.
        self.policy.select.clear();
        self.policy.output_schema = None;
        self.policy.error_when = None;
        Self { handler: Arc::new(StandIn { data, real: self.handler }), text_handler: None, ..self }
    }
}

struct StandIn {
    data: Value,
    /// Kept only to be closed.
    real: Arc<dyn ToolHandler>,
}

#[async_trait]
impl ToolHandler for StandIn {
    async fn call(&self, _: Value, _: CallContext) -> Result<Value, ToolError> {
        Ok(self.data.clone())
    }

    async fn close(&self) {
        self.real.close().await;
    }
}
