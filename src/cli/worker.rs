//! `regie worker`.

use futures::FutureExt;

use super::args::JobArgs;
use super::terminal::say;
use super::{Exit, Outcome, Signals, setup};
use crate::cluster::{Cluster, Departure};

pub(super) async fn work(args: &JobArgs, urls: &str) -> Outcome {
    let (job, exporters) = setup::prepare(args.load()?).await?;
    let cluster = Cluster::connect(urls, &job).await?;
    let signals = Signals::watch()?;
    say(format!(
        "Taking tasks of the job `{}`, {} at a time, once they are handed out.",
        job.spec.name(),
        job.concurrency()
    ));
    let departure = cluster.work(job, signals.first().map(drop)).await;
    exporters.shutdown().await;
    let exit = match departure? {
        Departure::JobOver => {
            say("The run is over.");
            Exit::Done
        }
        Departure::Stopped(reason) => {
            say(format!("Leaving: {reason}."));
            Exit::WorkLeft
        }
    };
    Ok(signals.exit_or(exit))
}
