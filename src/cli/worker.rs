//! `regie worker`.

use futures::FutureExt;

use super::args::JobArgs;
use super::setup::{Signals, Tracing};
use super::terminal::say;
use super::{Exit, Outcome};
use crate::cluster::{Cluster, Departure};

pub(super) async fn work(args: &JobArgs, urls: &str) -> Outcome {
    let (job, tracing) = Tracing::prepare(args, |job| job).await?;
    let (cluster, signals) = (Cluster::connect(urls, &job).await?, Signals::watch()?);
    say(format!(
        "Taking tasks of the job `{}`, {} at a time, once they are handed out.",
        job.name(),
        job.concurrency()
    ));
    let departure = cluster.work(job, signals.first().map(drop)).await;
    tracing.finish().await;
    let (words, exit) = match departure? {
        Departure::JobOver => ("The run is over.".to_owned(), Exit::Done),
        Departure::Stopped(reason) => (format!("Leaving: {reason}."), Exit::WorkLeft),
    };
    say(words);
    Ok(signals.exit_or(exit))
}
