//! Hides the secrets of a whole job in a tool that was not given them but may come across them, as in a file.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use serde_json::Value;

use super::{REDACTED, Secrets};
use crate::tool::{CallContext, Tool, ToolError, ToolHandler};

/// A provider's key is replaced once it is refused, so older ones are of no use to anyone.
const KEYS_KEPT: usize = 8;

pub(crate) struct JobSecrets {
    fixed: Secrets,
    /// For each provider with a command for its key, what that has printed, the latest first.
    fetched: HashMap<String, RwLock<VecDeque<Secrets>>>,
}

impl JobSecrets {
    pub(crate) fn new(fixed: Secrets, providers_with_commands: impl Iterator<Item = String>) -> Self {
        Self { fixed, fetched: providers_with_commands.map(|name| (name, RwLock::default())).collect() }
    }

    /// Learns the secret parts of a credential that the command of `provider` has printed.
    pub(crate) fn add_fetched(&self, provider: &str, parts: &[&str]) {
        let Some(fetched) = self.fetched.get(provider) else { return };
        let mut secrets = Secrets::default();
        for part in parts {
            secrets.add_secret(part, REDACTED);
        }
        let mut fetched = fetched.write();
        fetched.push_front(secrets);
        fetched.truncate(KEYS_KEPT);
    }

    #[cfg(feature = "builtin")]
    pub(in crate::tool) fn hide_in_text(&self, text: String) -> String {
        self.hide(text, |secrets, text| secrets.in_data.replace(&text).unwrap_or(text))
    }

    fn hide<T>(&self, value: T, hide: impl Fn(&Secrets, T) -> T) -> T {
        self.fetched.values().fold(hide(&self.fixed, value), |value, fetched| {
            fetched.read().iter().fold(value, |value, secrets| hide(secrets, value))
        })
    }
}

crate::text::debug_only!(JobSecrets);

impl Tool {
    pub(crate) fn hiding(self, secrets: &Arc<JobSecrets>) -> Self {
        if secrets.fixed.in_data.is_empty() && secrets.fetched.is_empty() {
            return self;
        }
        let handler = Arc::new(Hiding { handler: self.handler, secrets: Arc::clone(secrets) });
        Self { handler, text_handler: None, ..self }
    }
}

struct Hiding {
    handler: Arc<dyn ToolHandler>,
    secrets: Arc<JobSecrets>,
}

#[async_trait]
impl ToolHandler for Hiding {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        let context = CallContext { secrets: Some(Arc::clone(&self.secrets)), ..context };
        match self.handler.call(arguments, context).await {
            Ok(data) => Ok(self.secrets.hide(data, Secrets::hide_in_data)),
            Err(error) => Err(ToolError {
                message: self.secrets.hide(error.message, Secrets::hide_in_cut),
                detail: error.detail.map(|detail| self.secrets.hide(detail.to_string(), Secrets::hide_in_cut).into()),
                ..error
            }),
        }
    }

    async fn close(&self) {
        self.handler.close().await;
    }
}
