//! A task's steps as server-sent events.

use std::convert::Infallible;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{Stream, StreamExt, stream};
use serde_json::json;

use crate::server::feed::{FeedItem, FeedReader};
use crate::server::sse::json_event;
use crate::server::{ApiError, AppState, Caller, Problem, Result};

/// A task's steps as they happen.
///
/// A `step` event has its position in the journal as its id. `text` events carry pieces of the
/// reply that is being written, and are not repeated. The last event is `result`, or `error` if the
/// server stops first.
#[utoipa::path(get, path = "/v1/tasks/{id}/events",
    params(("id" = String, Path), ("Last-Event-ID" = Option<u32>, Header, description = "Continue after this step")),
    responses(
        (status = 200, description = "Server-sent events", content_type = "text/event-stream", body = String),
        (status = "4XX", description = "There is no such task", body = Problem),
    ),
)]
pub(super) async fn events(
    State(app): AppState,
    user: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>> {
    let first_wanted = first_wanted_position(&headers)?;
    let task = app.find_task(&user, &id).await?;
    let key = task.id.clone();
    let id = user.visible_name(&key, task.owner.as_deref());
    // The feed first: if the task ends in between, the store then has all of it.
    let feed = app.service.as_ref().and_then(|service| service.feed(&key));
    let (stored, key) = app.read(move |archive| Ok((archive.state(&task.id)?, archive.key_of(&task.id)?))).await?;

    let rest = match feed {
        Some(feed) => live_items(feed.read_from(first_wanted.max(stored.records().len()))).left_stream(),
        None => {
            let result = stored.result(&key);
            stream::iter(result.map(|result| FeedItem::Outcome(Ok(Box::new(result))))).right_stream()
        }
    };
    let past = stored.into_records().into_iter().enumerate().skip(first_wanted);
    let past = stream::iter(past).map(|(position, record)| FeedItem::Record(position, record));
    let events = past.chain(rest).map(move |item| Ok(encode(item, &id)));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

fn first_wanted_position(headers: &HeaderMap) -> Result<usize> {
    let Some(last_seen) = headers.get("last-event-id") else { return Ok(0) };
    match last_seen.to_str().unwrap_or_default().trim().parse::<u32>() {
        Ok(position) => Ok(position as usize + 1),
        Err(_) => Err(ApiError::invalid("`Last-Event-ID` must be the id of a step")),
    }
}

/// Ends after the outcome.
fn live_items(reader: FeedReader) -> impl Stream<Item = FeedItem> {
    stream::unfold(Some(reader), async |reader| {
        let mut reader = reader?;
        match reader.next().await {
            last @ FeedItem::Outcome(_) => Some((last, None)),
            item => Some((item, Some(reader))),
        }
    })
}

/// `id` is the caller's name for the task.
fn encode(item: FeedItem, id: &str) -> Event {
    let named = |name| Event::default().event(name);
    match item {
        FeedItem::Record(position, record) => json_event(named("step").id(position.to_string()), &record),
        FeedItem::Text(text) => json_event(named("text"), &json!({"text": text})),
        FeedItem::Outcome(Ok(result)) => json_event(named("result"), &result.renamed(id)),
        FeedItem::Outcome(Err(reason)) => json_event(named("error"), &ApiError::stopped(reason).problem()),
    }
}
