//! A function of the Python process that started this one, as `regie.run` does.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::Signature;
use super::connection::{Addressee, Connection};
use super::reply::outcome;
use crate::tool::{CallContext, Secrets, Tool, ToolError, ToolHandler};

impl Tool {
    pub(crate) fn hosted(name: &str, signature: Signature, host: &Arc<Connection>) -> Self {
        // The function can read every variable of the host, and this process has inherited them.
        let mut secrets = Secrets::of_environment(|_| true);
        let (description, schema) = signature.declare(&mut secrets);
        Self::new(name, description, schema, Hosted { name: name.to_owned(), host: Arc::clone(host), secrets })
    }
}

struct Hosted {
    name: String,
    host: Arc<Connection>,
    secrets: Secrets,
}

#[async_trait]
impl ToolHandler for Hosted {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        // The host's going stops the run. The call is left open for the next one, and the model is not told.
        let Some(mut sent) = self.host.send(Addressee::Host { tool: &self.name }, &arguments, &context).await else {
            return Err(ToolError::not_started("the Python process that has the function is gone"));
        };
        let mut unanswered = CancelOnDrop { host: &self.host, id: Some(sent.id) };
        let Some(reply) = self.host.reply(&mut sent).await else {
            return Err(ToolError::transient("the Python process ended during the call", None).outcome_unknown());
        };
        unanswered.id = None;
        outcome(reply, &context, &self.secrets)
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
