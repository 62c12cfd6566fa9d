//! Server-sent events.

use axum::response::sse::Event;
use serde::Serialize;

/// JSON has no line breaks, so the text in it cannot end the event or forge another.
pub(super) fn json_event(event: Event, data: &impl Serialize) -> Event {
    event.data(serde_json::to_string(data).unwrap_or_default())
}
