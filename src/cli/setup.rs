//! What a process that runs agents sets up around them: limits, signals and telemetry.

use std::sync::Arc;

use tokio::sync::SetOnce;

use super::terminal::{Warnings, clear_bar, count, say};
use super::{Exit, args::JobArgs};
use crate::job::{Job, JobError, PreparedJob};
use crate::telemetry::Telemetry;

/// Each request in flight over HTTP/1.1 needs a socket, and the usual soft limit is 1,024.
pub(super) fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        // macOS refuses more than 10,240, whatever it says its hard limit is.
        let choices =
            [limit.maximum, Some(10_240)].into_iter().filter(|&wanted| wanted.is_none() || wanted > limit.current);
        let _ = choices.map(|current| setrlimit(Resource::Nofile, Rlimit { current, ..limit })).find(Result::is_ok);
    }
}

/// The exporters of one command. Its spans are flushed by [`finish`](Self::finish).
pub(super) struct Tracing(Telemetry);

impl Tracing {
    /// Prepares a job with its warnings shown and its telemetry on.
    pub(super) async fn prepare(
        args: &JobArgs,
        adjust: impl FnOnce(Job) -> Job,
    ) -> Result<(PreparedJob, Self), JobError> {
        let job = adjust(args.load()?);
        // The exporter's HTTP client blocks, so it is made and dropped off the async threads.
        let telemetry =
            tokio::task::spawn_blocking(Telemetry::from_env).await.map_err(JobError::new)?.map_err(JobError::new)?;
        if let Some(subscriber) = telemetry.subscriber() {
            tracing::subscriber::set_global_default(subscriber).map_err(JobError::new)?;
        }
        let job = job.prepare().await?;
        job.warnings().iter().chain(&telemetry.warning()).for_each(|warning| say(format!("warning: {warning}")));
        let job = job.configure(|builder| {
            builder.observer(Warnings).observer(telemetry.metrics()).capture_content(telemetry.wants_content())
        });
        Ok((job, Self(telemetry)))
    }

    pub(super) async fn finish(self) {
        if let Ok(lost @ 1..) = tokio::task::spawn_blocking(|| self.0.shutdown()).await {
            say(format!(
                "warning: {} dropped before reaching the collector; results and costs are not affected",
                count(lost, "span")
            ));
        }
    }
}

static SECOND_SIGNAL: SetOnce<u8> = SetOnce::const_new();

/// Waits for the signal that means "leave at once".
pub(super) async fn second_signal() -> Exit {
    let number = *SECOND_SIGNAL.wait().await;
    clear_bar();
    Exit::Signal(number)
}

/// The first SIGINT or SIGTERM, which asks for a graceful stop. The second is for [`second_signal`].
#[derive(Clone, Default)]
pub(super) struct Signals(Arc<SetOnce<u8>>);

impl Signals {
    pub(super) fn watch() -> Result<Self, JobError> {
        let (signals, mut listener) = (Self::default(), Listener::new().map_err(JobError::new)?);
        let first = Arc::clone(&signals.0);
        tokio::spawn(async move {
            let _ = first.set(listener.next().await);
            say("Stopping once what is in flight has finished. Interrupt again to leave at once.");
            let _ = SECOND_SIGNAL.set(listener.next().await);
        });
        Ok(signals)
    }

    pub(super) async fn first(&self) -> Exit {
        Exit::Signal(*self.0.wait().await)
    }

    pub(super) fn on_first(&self, stop: impl FnOnce() + Send + 'static) {
        let signals = self.clone();
        tokio::spawn(async move {
            signals.first().await;
            stop();
        });
    }

    /// The exit of a command that was interrupted, or else `otherwise`.
    pub(super) fn exit_or(&self, otherwise: Exit) -> Exit {
        self.0.get().copied().map_or(otherwise, Exit::Signal)
    }
}

#[cfg(unix)]
struct Listener([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Listener {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        // Handling SIGXFSZ turns a file that may not grow into an error, as a full disk is.
        let too_large = SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(too_large)?]))
    }

    async fn next(&mut self) -> u8 {
        let [interrupt, terminate, _] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    }
}

#[cfg(not(unix))]
struct Listener;

#[cfg(not(unix))]
impl Listener {
    fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) -> u8 {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending::<()>().await;
        }
        2
    }
}
