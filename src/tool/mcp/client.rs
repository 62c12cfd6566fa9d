//! What a server may ask of us. Nobody is there to fill in a form, so one is declined or left as it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationCapability,
    FormElicitationCapability, Implementation, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Map, Value, json};

/// Clones share the setting, so it outlasts a restart of the server.
#[derive(Clone, Default)]
pub(super) struct Client {
    accepts_defaults: Arc<AtomicBool>,
}

impl Client {
    pub(super) fn accept_defaults(&self, accept: bool) {
        self.accepts_defaults.store(accept, Ordering::Relaxed);
    }
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        // Without this, a server that would ask for confirmation may go ahead unasked.
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation = Some(ElicitationCapability::new().with_form(FormElicitationCapability::new()));
        let mut config = ClientConfig::new(capabilities, Implementation::new("regie", env!("CARGO_PKG_VERSION")));
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let accepts = self.accepts_defaults.load(Ordering::Relaxed);
        let content = if accepts { defaults(&json!(request)["requestedSchema"]) } else { None };
        let action = if content.is_some() { ElicitationAction::Accept } else { ElicitationAction::Decline };
        let mut result = ElicitResult::new(action);
        result.content = content.map(Value::Object);
        Ok(result)
    }
}

/// A form's defaults, if they cover all that it requires. A form without any is a bare "are you sure?".
fn defaults(schema: &Value) -> Option<Map<String, Value>> {
    let mut filled = Map::new();
    for (name, field) in schema["properties"].as_object()? {
        if let Some(default) = field.get("default") {
            filled.insert(name.clone(), default.clone());
        }
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let covers_required = required.all(|name| filled.contains_key(name));
    if filled.is_empty() || !covers_required {
        return None;
    }
    Some(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_is_filled_in_only_if_its_defaults_are_enough() {
        let form = |required| json!({"properties": {"age": {"default": 30}, "name": {}}, "required": [required]});
        assert_eq!(defaults(&form("age")).map(Value::Object), Some(json!({"age": 30})));
        assert_eq!(defaults(&form("name")), None);
        assert_eq!(defaults(&json!({"properties": {}})), None);
    }
}
