//! Anthropic's Message Batches, which carry no label.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use http::{HeaderValue, Method};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{BatchClient, BatchState, Created, Found, HttpFailure, Intent, Member, Outcome};
use crate::model::classify;
use crate::model::dialect::Json;

#[derive(Deserialize)]
struct Batch {
    id: String,
    processing_status: String,
    created_at: String,
    request_counts: HashMap<String, usize>,
}

pub(super) async fn create(client: &BatchClient, members: &[Member]) -> Result<String, HttpFailure> {
    let mut body = Json(Vec::new());
    body.raw(r#"{"requests":["#);
    for member in members {
        body.raw(r#"{"custom_id":"#).value(&member.id).raw(r#","params":"#);
        body.0.extend_from_slice(&member.body);
        body.raw("},");
    }
    body.end_list("]}");
    let mut request = client.post_json(client.batch_url(&[]), body.0);
    if let Some(member) = members.first() {
        request.headers_mut().entry("anthropic-version").or_insert(HeaderValue::from_static(member.version));
    }
    Ok(client.call::<Created>(request).await?.id)
}

/// Those of its time and size.
pub(super) async fn find(client: &BatchClient, intent: &Intent) -> Result<Found, HttpFailure> {
    let mut candidates = Vec::new();
    let visit = |batch: Batch| {
        let created = humantime::parse_rfc3339_weak(batch.created_at.trim_end_matches("+00:00")).ok();
        let created = created.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        if created.is_some_and(|at| at.as_secs() < intent.earliest_creation()) {
            return None;
        }
        let requests = batch.request_counts.values().fold(0_usize, |sum, &count| sum.saturating_add(count));
        if requests == intent.requests && created.is_none_or(|at| at.as_secs() <= intent.latest_creation()) {
            candidates.push(batch.id.clone());
        }
        Some(batch.id)
    };
    client.list("after_id", visit).await?;
    Ok(Found::Perhaps(candidates))
}

pub(super) async fn state(client: &BatchClient, id: &str) -> Result<BatchState, HttpFailure> {
    let batch: Batch = client.call(client.request(Method::GET, client.batch_url(&[id]))).await?;
    Ok(if batch.processing_status == "ended" { BatchState::Ended(vec![batch.id]) } else { BatchState::Open })
}

pub(super) fn read_line(line: &str) -> serde_json::Result<(String, Outcome)> {
    #[derive(Deserialize)]
    struct Line<'a> {
        custom_id: String,
        #[serde(borrow)]
        result: LineResult<'a>,
    }

    #[derive(Deserialize)]
    struct LineResult<'a> {
        #[serde(borrow)]
        message: Option<&'a RawValue>,
        error: Option<Value>,
    }

    let Line { custom_id, result } = serde_json::from_str(line)?;
    let outcome = match (result.message, result.error) {
        (Some(message), _) => Outcome::Reply(message.get().to_owned()),
        (None, Some(error)) => classify::from_body(&error).into(),
        (None, None) => Outcome::Unserved,
    };
    Ok((custom_id, outcome))
}
