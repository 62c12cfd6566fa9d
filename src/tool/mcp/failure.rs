//! What rmcp's errors mean for a call.

use rmcp::ServiceError;
use rmcp::model::ErrorData;
use rmcp::transport::DynamicTransportError;

use super::remote;
use crate::limit::Symptom;
use crate::text::with_causes;
use crate::tool::{Secrets, ToolError};

/// Text from the server passes through `secrets` before it is cut, so that no part of a secret is left.
pub(super) fn of_request(error: &ServiceError, secrets: &Secrets) -> ToolError {
    match error {
        ServiceError::McpError(error) => ToolError::new(secrets.hide(error_message(error))),
        ServiceError::TransportClosed | ServiceError::Cancelled { .. } | ServiceError::Timeout { .. } => {
            ToolError::transient("the connection to the MCP server ended before it answered", None).outcome_unknown()
        }
        ServiceError::TransportSend(error) => of_transport(error, secrets),
        ServiceError::ResponseTooLarge { max_line_length } => {
            ToolError::new(format!("the MCP server's reply is larger than {} MiB", max_line_length >> 20))
        }
        error => ToolError::new(secrets.hide(format!("the MCP server's reply cannot be used: {error}"))),
    }
}

pub(super) fn of_transport(
    DynamicTransportError { error, .. }: &DynamicTransportError,
    secrets: &Secrets,
) -> ToolError {
    match error.downcast_ref() {
        Some(error) => remote::failure(error, secrets),
        // The server never had the whole line, so it has not acted.
        None => ToolError::new(format!("cannot write to the MCP server: {}", with_causes(&**error)))
            .turned_away(Symptom::Unreachable),
    }
}

pub(super) fn error_message(error: &ErrorData) -> String {
    let summary = format!("{} (MCP error {})", error.message, error.code.0);
    match &error.data {
        Some(data) if !data.is_null() => format!("{summary}: {data}"),
        _ => summary,
    }
}
