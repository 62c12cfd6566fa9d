//! What a process that runs agents sets up around them: its file limit, warnings and telemetry.

use super::format::count;
use super::terminal::{WarningPrinter, warn};
use crate::job::{Job, JobError, PreparedJob, Result};
use crate::telemetry::Telemetry;

/// Each request in flight over HTTP/1.1 needs a socket, and the usual soft limit is 1,024.
pub(super) fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        // macOS refuses more than 10,240, whatever it says its hard limit is. `None` is no limit.
        for wanted in [limit.maximum, Some(10_240)] {
            let is_higher = wanted.is_none() || wanted > limit.current;
            if is_higher && setrlimit(Resource::Nofile, Rlimit { current: wanted, ..limit }).is_ok() {
                break;
            }
        }
    }
}

/// Prepares a job with its warnings shown and its telemetry on.
pub(super) async fn prepare(job: Job) -> Result<(PreparedJob, Exporters)> {
    let (job, exporters) = prepare_without_metrics(job).await?;
    Ok((job.configure(|builder| builder.observer_without_text(exporters.0.metrics())), exporters))
}

/// For a cluster's coordinator, which sees every record that its workers have counted already.
pub(super) async fn prepare_without_metrics(job: Job) -> Result<(PreparedJob, Exporters)> {
    // The exporter's HTTP client blocks, so it is made and dropped off the async threads.
    let telemetry =
        crate::threads::blocking(Telemetry::from_env).await.map_err(JobError::new)?.map_err(JobError::new)?;
    if let Some(subscriber) = telemetry.subscriber() {
        tracing::subscriber::set_global_default(subscriber).map_err(JobError::new)?;
    }
    let job = job.prepare().await?;
    for warning in job.warnings() {
        warn(warning);
    }
    if let Some(warning) = telemetry.warning() {
        warn(warning);
    }
    let job = job
        .configure(|builder| builder.observer_without_text(WarningPrinter).capture_content(telemetry.wants_content()));
    Ok((job, Exporters(telemetry)))
}

/// The telemetry exporters of one command.
pub(super) struct Exporters(Telemetry);

impl Exporters {
    /// Sends the spans that are still queued, and warns if any were lost.
    pub(super) async fn shutdown(self) {
        if let Ok(lost) = crate::threads::blocking(|| self.0.shutdown()).await
            && lost > 0
        {
            warn(format!(
                "{} dropped before reaching the collector; results and costs are not affected",
                count(lost, "span")
            ));
        }
    }
}
