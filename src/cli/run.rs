//! `regie run`.

use std::io::IsTerminal;

use super::args::RunArgs;
use super::progress::Display;
use super::setup::{Signals, Tracing};
use super::terminal::{Answers, count, say};
use super::{Exit, Outcome, chat, decide, summary};
use crate::cluster::Cluster;
use crate::job::{Batch, Ending, Output, PreparedJob, Running, Tasks};
use crate::text::list;

pub(super) async fn run(args: RunArgs) -> Outcome {
    let (mut job, tracing) = Tracing::prepare(&args.job, |job| job).await?;
    if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() && !args.tasks.is_stdin() {
        job = job.configure(|builder| builder.approver(decide::at_the_prompt));
    }
    let outcome = match (&args.session, &args.prompt, &args.store) {
        (Some(session), Some(text), Some(store)) => chat::one_message(job, store, session, text).await,
        _ => run_batch(&args, job).await,
    };
    tracing.finish().await;
    outcome
}

async fn run_batch(args: &RunArgs, job: PreparedJob) -> Outcome {
    let only_answer = args.prompt.is_some() && args.output.is_none();
    let output = match &args.output {
        Some(path) => Output::file(path),
        None if only_answer => Output::answers(Answers),
        None => Output::lines(Answers),
    };
    let tasks = args.tasks.tasks().unwrap_or_else(|| Tasks::prompt(args.prompt.clone().unwrap_or_default()));
    let mut batch = Batch::new(tasks, output).accept_changes(args.accept_changes).fresh(args.fresh);
    if args.store.is_some() || args.no_store {
        batch = batch.store(args.store.clone());
    }
    batch = args.retry.iter().copied().fold(args.limit.into_iter().fold(batch, Batch::limit), Batch::retry);

    let signals = Signals::watch()?;
    let starting = async {
        match &args.cluster {
            Some(urls) => Cluster::connect(urls, &job).await?.coordinate(batch, job).await,
            None => batch.start(job).await,
        }
    };
    let running = tokio::select! {
        running = starting => running?,
        exit = signals.first() => return Ok(exit),
    };
    signals.on_first(running.stopper());

    if !only_answer {
        say(settings(&running));
        args.cluster
            .is_some()
            .then(|| say("The tasks are queued for `regie worker`; the concurrency is each worker's."));
    }
    let files = summary::Files::of(&running);
    let mut display = Display::new(!only_answer);
    let summary = running.finish(|progress| display.show(progress)).await;
    drop(display);
    say(summary::describe(&summary, &files, only_answer));
    Ok(signals.exit_or(match summary.ending {
        Ending::Finished if summary.progress.failed == 0 => Exit::Done,
        Ending::Finished => Exit::SomeFailed,
        Ending::Refused(_) => Exit::Refused,
        _ => Exit::WorkLeft,
    }))
}

fn settings(running: &Running) -> String {
    let (job, progress) = (&running.job, running.progress());
    let mut tasks = progress.left().map_or_else(|| "tasks as they arrive".to_owned(), |left| count(left, "task"));
    if let ended @ 1.. = progress.completed + progress.failed {
        tasks = format!("{tasks} ({} ended before)", indicatif::HumanCount(ended));
    }
    let models = job.models.iter().map(|model| {
        let limits = [&model.provider.limits, &model.limits].into_iter().flat_map(|limits| {
            [
                limits.requests_per_minute.map(|most| format!("{most} requests/min")),
                limits.tokens_per_minute.map(|most| format!("{most} tokens/min")),
            ]
        });
        let notes: Vec<_> = limits.flatten().chain(model.price.is_none().then(|| "price unknown".to_owned())).collect();
        if notes.is_empty() { model.name().to_owned() } else { format!("{} ({})", model.name(), list(notes)) }
    });
    let budget = job.budget().map_or_else(|| "no budget".to_owned(), |cap| format!("budget {cap}"));
    let agent = job.task_factory().map(|task_factory| task_factory.name()).unwrap_or_default();
    let models = list(models.collect::<indexmap::IndexSet<_>>());
    format!("Running {tasks} with `{agent}` on {models}; concurrency {}, {budget}", job.concurrency())
}
