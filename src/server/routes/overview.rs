//! What the page shows at its top.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use crate::report::Report;
use crate::runtime::Stats;
use crate::server::{AppState, Caller, Problem, Result, Service};

#[derive(Serialize, ToSchema)]
pub(super) struct Overview {
    /// The name of the store's file.
    job: String,
    /// It changes when another store takes this one's place.
    store_id: String,
    /// The name of the second store of `regie view A B`.
    compared_with: Option<String>,
    run: Run,
    /// The agents and workflows that take tasks.
    agents: Vec<String>,
    /// Whether the server only views a store.
    read_only: bool,
    can_approve: bool,
    can_control: bool,
    jaeger_url: String,
    paused: bool,
    /// The models and tools that cannot be used. The last failure may quote a prompt, so only an admin gets it.
    unavailable: BTreeMap<String, Option<String>>,
    /// As `regie report --json` prints it. It covers all users, so only an admin gets it.
    #[schema(value_type = Option<Object>)]
    report: Option<Report>,
}

/// The store's present or last run.
#[derive(Serialize, ToSchema)]
struct Run {
    /// `running`, `draining`, `finished`, `stopped` with work left, or `interrupted` without a word, as by a kill.
    state: &'static str,
    /// Why it stopped.
    reason: Option<String>,
}

impl Run {
    fn of(service: Option<&Service>, report: Option<&Report>) -> Self {
        let in_state = |state| Self { state, reason: None };
        let report = match (service, report) {
            (Some(service), _) if service.is_draining() => return in_state("draining"),
            (None, Some(report)) if report.live.is_none() => report,
            _ => return in_state("running"),
        };
        let has_open_tasks = report.tasks > report.completed + report.failed;
        match &report.last_progress {
            Some(last) if last.at > 0 => in_state("interrupted"),
            Some(last) if last.stop_cause.is_some() || has_open_tasks => {
                Self { state: "stopped", reason: last.stop_cause.clone() }
            }
            None if has_open_tasks => in_state("interrupted"),
            _ => in_state("finished"),
        }
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The server's agents, the caller's rights, and the store's totals.
#[utoipa::path(get, path = "/v1/overview", responses(
    (status = 200, description = "The overview", body = Overview),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn overview(State(app): AppState, user: Caller) -> Result<Json<Overview>> {
    let store_id = app.store_id();
    let mut report = None;
    if user.is_admin {
        let mut totals = Arc::clone(&app.report).lock_owned().await;
        let store_id = store_id.clone();
        let updated = app.read(move |archive| {
            let report = totals.get(&store_id);
            report.update(archive).map(|()| report.clone())
        });
        report = Some(updated.await?);
    }
    let stats = match (&app.service, report.as_ref().and_then(|report| report.live.as_ref())) {
        (Some(service), _) => service.runtime.stats(),
        (None, Some(live)) => live.stats.clone(),
        (None, None) => Stats::default(),
    };
    let unavailable = stats.unavailable.into_iter().map(|(name, reason)| (name, user.is_admin.then_some(reason)));
    Ok(Json(Overview {
        job: file_name(&app.store_path),
        store_id,
        compared_with: app.compared_with.as_deref().map(file_name),
        run: Run::of(app.service.as_deref(), report.as_ref()),
        can_control: user.is_admin,
        agents: app.agent_names(),
        read_only: app.service.is_none(),
        can_approve: user.may_approve,
        jaeger_url: app.jaeger_url.clone(),
        paused: stats.paused,
        unavailable: unavailable.collect(),
        report,
    }))
}
