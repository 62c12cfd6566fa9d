//! `regie serve` and `regie view`.

use std::path::{Path, PathBuf};

use futures::FutureExt;

use super::args::{ListenArgs, ServeArgs};
use super::format::written_off;
use super::terminal::{print, say};
use super::{Exit, Outcome, Signals, setup};
use crate::server::{Server, Settings};
use crate::store::sqlite::with_suffix;

pub(super) async fn serve(args: ServeArgs) -> Outcome {
    let (job, exporters) = setup::prepare(args.job.load()?.everything()).await?;
    let store = args.store.unwrap_or_else(|| with_suffix(&args.job.job, ".db"));
    let mut settings = settings(args.listen);
    settings.max_queue = args.max_queue.unwrap_or(settings.max_queue);
    settings.write_off = args.write_off;
    let signals = Signals::watch()?;
    let server = Server::serve(job, &store, settings).await?;
    if args.write_off {
        say(written_off(server.written_off()));
    }
    let outcome = run(server, &store, &signals).await;
    exporters.shutdown().await;
    outcome
}

pub(super) async fn view(store: &Path, second: Option<PathBuf>, listen: ListenArgs) -> Outcome {
    let server = Server::view(store, Settings { compare_with: second, ..settings(listen) }).await?;
    let signals = Signals::watch()?;
    run(server, store, &signals).await
}

fn settings(args: ListenArgs) -> Settings {
    let mut settings = Settings::default();
    settings.listen = args.listen.unwrap_or(settings.listen);
    if let Some(url) = args.jaeger {
        settings.jaeger_url = url.as_str().trim_end_matches('/').to_owned();
    }
    settings
}

async fn run(server: Server, store: &Path, signals: &Signals) -> Outcome {
    say(format!("Serving {}. The page, and the API under /v1, are at:", store.display()));
    print(format!("http://{}", server.address()))?;
    if let Some(reason) = server.run(signals.first().map(drop)).await {
        say(format!("Stopped: {reason}. Open tasks continue at the next start."));
    }
    Ok(signals.exit_or(Exit::WorkLeft))
}
