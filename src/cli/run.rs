//! `regie run`.

use std::io::IsTerminal;
use std::path::Path;

use indexmap::IndexSet;
use indicatif::HumanCount;

use super::args::RunArgs;
use super::budget_hint::BudgetHint;
use super::format::{count, written_off};
use super::host::Host;
use super::open_session::{MessageOutcome, OpenSession, print_result};
use super::progress::ProgressDisplay;
use super::summary::RunDetails;
use super::terminal::{AnswerWriter, say};
use super::{Exit, Outcome, Signals, decide, require, setup, summary};
use crate::cluster::Cluster;
use crate::job::{
    Batch, Ending, JobError, Output, PreparedJob, Redo, Requirement, Result, Running, Summary, Tasks, apply,
};
use crate::model::Model;
use crate::report::Report;
use crate::store::Archive;
use crate::text::list;

pub(super) async fn run(args: RunArgs) -> Outcome {
    let mut job = args.experiment.apply(args.job.load()?);
    let mut host = if args.hosted { Some(Host::connect().await?) } else { None };
    if let Some(host) = &mut host {
        job = job.hosted_by(&host.connection, &mut host.overlay);
    }
    let (mut job, exporters) = match args.cluster {
        Some(_) => setup::prepare_without_metrics(job).await?,
        None => setup::prepare(job).await?,
    };
    if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() && !args.tasks.is_stdin() {
        job = job.configure(|builder| builder.approver(decide::ask_at_terminal));
    }
    if let (Some(text), Ok(task_factory)) = (&args.prompt, job.task_factory())
        && task_factory.skips_template(text)
    {
        let name = task_factory.name();
        say(format!(
            "The prompt template of `{name}` needs other fields than `prompt`, so the text is sent without it."
        ));
    }
    let outcome = match (&args.session, &args.prompt, &args.store) {
        (Some(session), Some(text), Some(store)) => run_in_session(job, store, session, text, args.write_off).await,
        _ => run_rows(&args, job, host.as_ref()).await,
    };
    exporters.shutdown().await;
    outcome
}

async fn run_in_session(job: PreparedJob, store: &Path, name: &str, text: &str, write_off: bool) -> Outcome {
    let grace = job.builder.grace;
    let session = OpenSession::open(job, Some(store), name, write_off).await?;
    let runtime = session.runtime.clone();
    let signals = Signals::watch()?;
    signals.leave_if_unread_after(grace);
    signals.on_first(move || runtime.stop());
    let task = session.task_for(text, session.job.task_factory()?.message_as_it_is(text)).await?;
    let handle = session.runtime.submit(task).await;
    let exit = match session.wait_for(handle).await {
        MessageOutcome::Ended(result) => print_result(&result, false),
        MessageOutcome::Parked(handle) => session.leave_parked(handle)?,
        MessageOutcome::Stopped => Exit::WorkLeft,
    };
    session.close().await;
    Ok(signals.exit_or(exit))
}

async fn run_rows(args: &RunArgs, job: PreparedJob, host: Option<&Host>) -> Outcome {
    let only_answer = args.prompt.is_some() && args.output.is_none();
    let batch = configure_run(args, only_answer, host)?;
    let requirements = require::parse(&args.require)?;
    if !requirements.is_empty() && args.output.is_none() && args.store.is_none() {
        return Err(JobError::new("--require reads the report of a store; use -o FILE or --store FILE"));
    }
    requirements.iter().try_for_each(|requirement| job.check_requirement(requirement))?;
    let signals = Signals::watch()?;
    signals.leave_if_unread_after(job.builder.grace);
    if let Some(host) = host {
        signals.hang_up_after(host.connection.closed.clone().cancelled_owned());
    }
    let running = tokio::select! {
        running = start(batch, job, args.cluster.as_deref()) => running?,
        exit = signals.first() => return Ok(exit),
    };
    signals.on_first(running.stopper());

    if let Some(amount) = running.written_off {
        say(written_off(amount));
    }
    if !only_answer {
        say(describe_start(&running));
        if args.cluster.is_some() {
            say("The tasks are queued for `regie worker`; the concurrency is each worker's.");
        }
    }
    let (details, store) = (RunDetails::of(&running), running.store_path().map(Path::to_owned));
    let mut display =
        if only_answer || host.is_some() { ProgressDisplay::Quiet } else { ProgressDisplay::for_stderr() };
    let mut budget_hint = BudgetHint::new(running.store_path());
    let summary = running
        .finish(|progress| {
            display.show(progress);
            host.inspect(|host| host.show(progress));
            budget_hint.look(&progress.stats);
        })
        .await;
    drop(display);
    say(summary::describe(&summary, &details, only_answer));
    if summary.left_out > 0 {
        let option = if args.redo.is_some() || args.redo_ids.is_some() { "the redo" } else { "--retry" };
        say(format!(
            "Left to run: {} without a result. The same command without {option} runs them.",
            count(summary.left_out, "task")
        ));
    }
    let mut exit = exit_for(&summary);
    if let (Some(store), Ending::Finished, [_, ..]) = (store, &summary.ending, &requirements[..]) {
        // Requests have been sent, so a requirement that cannot be judged is one that is not met.
        exit = check_report(&store, &summary, &requirements, exit).unwrap_or_else(|error| {
            say(format!("Not met: {error}"));
            Exit::NotMet
        });
    }
    Ok(signals.exit_or(exit))
}

fn check_report(store: &Path, summary: &Summary, requirements: &[Requirement], otherwise: Exit) -> Outcome {
    let mut report = Report::default();
    report.update(&Archive::open(store)?)?;
    // A run that took one variant has scores of its own, whatever else the store holds.
    report.scores.clone_from(&summary.scores);
    require::check(requirements, &report, otherwise)
}

fn configure_run(args: &RunArgs, only_answer: bool, host: Option<&Host>) -> Result<Batch> {
    let output = match &args.output {
        Some(path) => Output::file(path),
        None if only_answer => Output::answers(AnswerWriter),
        None => Output::lines(AnswerWriter),
    };
    let tasks = args.tasks.tasks().unwrap_or_else(|| Tasks::prompt(args.prompt.clone().unwrap_or_default()));
    let tasks = tasks.in_folder(host.and_then(|host| host.overlay.rows_folder.clone()));
    let mut batch =
        Batch::new(tasks, output).accept_changes(args.accept_changes).fresh(args.fresh).write_off(args.write_off);
    batch = batch.cancel_batches(args.cancel_batches);
    batch.rules.follows_rows = host.is_some_and(|host| host.overlay.follow_rows);
    batch.copy = host.and_then(|host| host.overlay.copy.clone());
    batch.row_list = host.and_then(|host| host.overlay.row_list.clone());
    if args.store.is_some() || args.no_store {
        batch = batch.store(args.store.clone());
    }
    apply!(batch, args; limit);
    batch = args.retry.iter().copied().fold(batch, Batch::retry);
    if let Some(rows) = args.sample {
        batch = batch.sample(rows, args.seed);
    }
    apply!(batch, args; repeat);
    if let Some(condition) = &args.redo {
        batch = batch.redo(Redo::Where(condition.clone()));
    }
    if let Some(path) = &args.redo_ids {
        batch = batch.redo(read_ids(path)?);
    }
    Ok(batch)
}

fn read_ids(path: &Path) -> Result<Redo> {
    let text = crate::job::read_text(path).map_err(|error| JobError::file(path, error))?;
    let ids = text.lines().map(str::trim).filter(|id| !id.is_empty());
    Ok(Redo::Ids(ids.map(str::to_owned).collect()))
}

async fn start(batch: Batch, job: PreparedJob, cluster_urls: Option<&str>) -> Result<Running> {
    match cluster_urls {
        Some(urls) => Cluster::connect(urls, &job).await?.coordinate(batch, job).await,
        None => batch.start(job).await,
    }
}

fn exit_for(summary: &Summary) -> Exit {
    match summary.ending {
        Ending::Finished if summary.progress.failed == 0 => Exit::Done,
        Ending::Finished => Exit::SomeFailed,
        Ending::Refused(_) => Exit::Refused,
        _ => Exit::WorkLeft,
    }
}

fn describe_start(running: &Running) -> String {
    let job = running.job();
    let progress = running.progress();
    let mut tasks = match progress.left() {
        Some(left) => count(left, "task"),
        None => "tasks as they arrive".to_owned(),
    };
    let ended = progress.completed + progress.failed;
    if ended > 0 {
        tasks = format!("{tasks} ({} ended before)", HumanCount(ended));
    }
    if running.to_judge() > 0 {
        tasks = format!("{tasks}, {} of them only to be judged,", HumanCount(running.to_judge()));
    }
    let agent = job.task_factory().map(|task_factory| task_factory.name()).unwrap_or_default();
    let subject = match &job.chosen_variants[..] {
        [] => format!("`{agent}`"),
        [only] => format!("the variant `{only}`"),
        several => count(several.len() as u64, "variant"),
    };
    let models: IndexSet<String> = job.models_in_use().map(describe_model).collect();
    let budget = match job.budget() {
        Some(cap) => format!("budget {cap}"),
        None => "no budget".to_owned(),
    };
    format!("Running {tasks} with {subject} on {}; concurrency {}, {budget}", list(models), job.concurrency())
}

fn describe_model(model: &Model) -> String {
    let mut notes = Vec::new();
    for limits in [&model.provider.limits, &model.limits] {
        if let Some(requests) = limits.requests_per_minute {
            notes.push(format!("{requests} requests/min"));
        }
        if let Some(tokens) = limits.tokens_per_minute {
            notes.push(format!("{tokens} tokens/min"));
        }
    }
    if model.price.is_none() {
        notes.push("price unknown".to_owned());
    }
    if notes.is_empty() { model.name().to_owned() } else { format!("{} ({})", model.name(), list(notes)) }
}
