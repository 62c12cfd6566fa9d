//! What the page shows at its top.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use crate::report::Report;
use crate::runtime::Stats;
use crate::server::app::{AppState, Caller};
use crate::server::error::{ApiError, Problem};

#[derive(Serialize, ToSchema)]
pub(super) struct Overview {
    /// The agents and workflows that take tasks.
    agents: Vec<String>,
    /// Whether the server only views a store.
    read_only: bool,
    can_approve: bool,
    jaeger_url: String,
    paused: bool,
    /// The models and tools that cannot be used. The last failure may quote a prompt, so only an admin gets it.
    unavailable: BTreeMap<String, Option<String>>,
    /// As `regie report --json` prints it. It covers all users, so only an admin gets it.
    #[schema(value_type = Option<Object>)]
    report: Option<Report>,
}

/// The server's agents, the caller's rights, and the store's totals.
#[utoipa::path(get, path = "/v1/overview", responses(
    (status = 200, description = "The overview", body = Overview),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn overview(State(app): AppState, user: Caller) -> Result<Json<Overview>, ApiError> {
    let mut report = None;
    if user.is_admin {
        let mut totals = Arc::clone(&app.report).lock_owned().await;
        let updated = app.read(move |archive| totals.update(archive).map(|()| totals.clone()));
        report = Some(updated.await?);
    }
    let stats = match (&app.service, report.as_ref().and_then(|report| report.live.as_ref())) {
        (Some(service), _) => service.runtime.stats(),
        (None, Some(live)) => live.stats.clone(),
        (None, None) => Stats::default(),
    };
    let unavailable = stats.unavailable.into_iter().map(|(name, reason)| (name, user.is_admin.then_some(reason)));
    Ok(Json(Overview {
        agents: app.agent_names(),
        read_only: app.service.is_none(),
        can_approve: user.may_approve,
        jaeger_url: app.jaeger_url.clone(),
        paused: stats.paused,
        unavailable: unavailable.collect(),
        report,
    }))
}
