//! Anthropic's Message Batches, which carry no label.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderValue, Method};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{BatchClient, BatchResults, BatchState, Created, Found, HttpFailure, Intent, Member, Outcome};
use crate::model::dialect::Json;

/// An archived batch has no results to tell it by, so it is a candidate only if it was made this close to the time.
const NEARBY: Duration = Duration::from_secs(2 * 24 * 3600);

#[derive(Deserialize)]
struct Batch {
    id: String,
    processing_status: String,
    created_at: String,
    archived_at: Option<String>,
    request_counts: HashMap<String, usize>,
}

impl Batch {
    fn requests(&self) -> usize {
        self.request_counts.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    fn has_any(&self, kind: &str) -> bool {
        self.request_counts.get(kind).is_some_and(|&count| count > 0)
    }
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

/// Those of its size, the nearest in time first.
pub(super) async fn find(client: &BatchClient, intent: &Intent) -> Result<Found, HttpFailure> {
    let mut candidates = Vec::new();
    let visit = |batch: Batch| {
        let created = humantime::parse_rfc3339_weak(batch.created_at.trim_end_matches("+00:00")).ok();
        let created = created.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let distance = created.map(|at| at.abs_diff(Duration::from_millis(intent.sent_at))).unwrap_or_default();
        if batch.requests() == intent.requests && (batch.archived_at.is_none() || distance < NEARBY) {
            candidates.push((distance, batch.id.clone()));
        }
        Some(batch.id)
    };
    let is_whole_list = client.list("after_id", visit).await?;
    candidates.sort();
    Ok(Found::Perhaps { ids: candidates.into_iter().map(|(_, id)| id).collect(), is_whole_list })
}

pub(super) async fn state(client: &BatchClient, id: &str, intent: &Intent) -> Result<BatchState, HttpFailure> {
    let batch: Batch = client.call(client.request(Method::GET, client.batch_url(&[id]))).await?;
    if batch.processing_status != "ended" {
        return Ok(BatchState::Open);
    }
    let adds_up = batch.requests() == intent.requests && !batch.has_any("processing");
    Ok(BatchState::Ended(BatchResults {
        served: batch.request_counts.get("succeeded").copied().filter(|_| adds_up),
        ended_early: batch.has_any("expired") || batch.has_any("canceled"),
        sources: vec![batch.id],
    }))
}

pub(super) fn read_line(line: &str) -> Option<(String, Outcome)> {
    #[derive(Deserialize)]
    struct Line<'a> {
        custom_id: String,
        #[serde(borrow)]
        result: LineResult<'a>,
    }

    #[derive(Deserialize)]
    struct LineResult<'a> {
        #[serde(default)]
        r#type: String,
        #[serde(borrow)]
        message: Option<&'a RawValue>,
        error: Option<Value>,
    }

    let Line { custom_id, result } = serde_json::from_str(line).ok()?;
    let outcome = match (result.message, result.r#type.as_str()) {
        (Some(message), _) => Outcome::Reply(message.get().to_owned()),
        (None, "errored") => Outcome::errored(&result.error.unwrap_or_default()),
        (None, "expired" | "canceled") => Outcome::Unserved,
        (None, _) => return None,
    };
    Some((custom_id, outcome))
}
