//! `regie serve` and `regie view`.

use std::path::Path;

use futures::FutureExt;

use super::args::{ListenArgs, ServeArgs};
use super::setup::{Signals, Tracing};
use super::terminal::{print, say};
use super::{Exit, Outcome};
use crate::job::Job;
use crate::server::{Server, Settings};
use crate::store::sqlite::with_suffix;

pub(super) async fn serve(args: ServeArgs) -> Outcome {
    let (job, tracing) = Tracing::prepare(&args.job, Job::everything).await?;
    let store = args.store.unwrap_or_else(|| with_suffix(&args.job.job, ".db"));
    let mut settings = settings(args.listen);
    settings.max_queue = args.max_queue.unwrap_or(settings.max_queue);
    let signals = Signals::watch()?;
    let outcome = run(Server::serve(job, &store, settings).await?, &store, &signals).await;
    tracing.finish().await;
    outcome
}

pub(super) async fn view(store: &Path, listen: ListenArgs) -> Outcome {
    run(Server::view(store, settings(listen)).await?, store, &Signals::watch()?).await
}

fn settings(args: ListenArgs) -> Settings {
    let defaults = Settings::default();
    let jaeger_url = args.jaeger.map_or(defaults.jaeger_url, |url| url.as_str().trim_end_matches('/').to_owned());
    Settings { listen: args.listen.unwrap_or(defaults.listen), jaeger_url, ..defaults }
}

async fn run(server: Server, store: &Path, signals: &Signals) -> Outcome {
    say(format!("Serving {}. The page, and the API under /v1, are at:", store.display()));
    print(format!("http://{}", server.address()))?;
    if let Some(reason) = server.run(signals.first().map(drop)).await {
        say(format!("Stopped: {reason}. Open tasks go on at the next start."));
    }
    Ok(signals.exit_or(Exit::WorkLeft))
}
