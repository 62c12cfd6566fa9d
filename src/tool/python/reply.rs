//! What a function's reply means for its call.

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::limit::Symptom;
use crate::media::Attachment;
use crate::retry::retry_after;
use crate::tool::http::failure::refused;
use crate::tool::{CallContext, Secrets, ToolError};

/// The data of a reply, or its error. An image is attached to the call.
pub(super) fn outcome(mut reply: Value, context: &CallContext, secrets: &Secrets) -> Result<Value, ToolError> {
    if let Some(message) = reply["error"].as_str() {
        let error = classify(&reply, &secrets.hide(message.to_owned()));
        let error = if reply["unknown"] == true { error.outcome_unknown() } else { error };
        return Err(error.detail(secrets.hide(reply["traceback"].as_str().unwrap_or_default().to_owned())));
    }
    let Some(image) = reply["image"].as_str() else { return Ok(secrets.hide_in_data(reply["data"].take())) };
    let attachment = Attachment::from_base64(image)?;
    let data = json!({"attached": attachment.media_type(), "bytes": attachment.bytes()});
    context.attach(attachment);
    Ok(data)
}

fn classify(reply: &Value, message: &str) -> ToolError {
    let status = reply["status"].as_u64().and_then(|status| StatusCode::from_u16(status.try_into().ok()?).ok());
    if let Some(status) = status {
        let wait = reply["retry_after"].as_str().and_then(|wait| HeaderValue::from_str(wait).ok());
        let headers: HeaderMap = wait.map(|wait| (RETRY_AFTER, wait)).into_iter().collect();
        return refused(status, message, retry_after(&headers));
    }
    match reply["unsent"].as_str() {
        Some("host") => ToolError::new(message).turned_away(Symptom::UnknownHost),
        Some(_) => ToolError::new(message).turned_away(Symptom::NoConnection),
        None if reply["transient"] == true => ToolError::transient(message, None),
        None => ToolError::new(message),
    }
}
