//! Hides the secrets of a whole job in a tool that was not given them but may come across them, as in a file.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::Secrets;
use crate::tool::{CallContext, Tool, ToolError, ToolHandler};

impl Tool {
    pub(crate) fn hiding(self, secrets: &Arc<Secrets>) -> Self {
        if secrets.in_data.is_empty() {
            return self;
        }
        let handler = Arc::new(Hiding { handler: self.handler, secrets: Arc::clone(secrets) });
        Self { handler, text_handler: None, ..self }
    }
}

struct Hiding {
    handler: Arc<dyn ToolHandler>,
    secrets: Arc<Secrets>,
}

#[async_trait]
impl ToolHandler for Hiding {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        match self.handler.call(arguments, context).await {
            Ok(data) => Ok(self.secrets.hide_in_data(data)),
            Err(error) => Err(ToolError {
                message: self.secrets.hide(error.message),
                detail: error.detail.map(|detail| self.secrets.hide(detail.to_string()).into()),
                ..error
            }),
        }
    }

    async fn close(&self) {
        self.handler.close().await;
    }
}
