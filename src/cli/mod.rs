//! The commands and their terminal output. Results go to standard output, and all else to standard error.

mod args;
mod budget_hint;
mod cache;
mod chat;
mod check;
mod compare;
mod control;
mod decide;
mod export;
mod format;
mod host;
mod host_query;
mod init;
mod open_session;
mod prices;
mod progress;
mod reply_printer;
mod report;
mod require;
mod run;
mod run_table;
mod scores;
mod serve;
mod sessions;
mod setup;
mod show;
mod signals;
mod sim;
mod summary;
mod terminal;
mod worker;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use self::args::{Args, Command};
use self::signals::Signals;
use crate::job::{JobError, Result};

/// What the process tells its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done,
    SomeFailed,
    /// A bad command, job file, task file or store. No model request was sent.
    Refused,
    WorkLeft,
    /// A `--require` does not hold.
    NotMet,
    /// With the signal's number.
    Signal(u8),
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::SomeFailed => 1,
            Self::Refused => 2,
            Self::WorkLeft => 3,
            Self::NotMet => 4,
            Self::Signal(number) => 128 + number,
        }
    }
}

type Outcome = Result<Exit>;

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let args = Args::parse();
    setup::raise_file_limit();
    // A host's command is none that a person could type, and a cluster's address may hold a password.
    let is_typed = matches!(&args.command, Command::Run(run) if !run.hosted && run.cluster.is_none());
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let command: Vec<_> = ["regie".to_owned()].into_iter().chain(words).filter(|_| is_typed).collect();
    let exit = run_until_second_signal(args.command).unwrap_or_else(|error| {
        terminal::show_error(&error, &command);
        Exit::Refused
    });
    ExitCode::from(exit.code())
}

fn run_until_second_signal(command: Command) -> Outcome {
    let runtime = tokio::runtime::Runtime::new().map_err(JobError::new)?;
    let handle = runtime.handle().clone();
    let _context = handle.enter();
    // The command must outlive the runtime. Dropped sooner, it would cancel its tasks instead of leaving them open.
    let command = pin!(dispatch(command));
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = command => outcome,
            exit = signals::second_signal() => Ok(exit),
        }
    });
    // Long enough to drop every task, which ends its child processes. A thread that is blocked is left.
    runtime.shutdown_timeout(Duration::from_millis(250));
    outcome
}

async fn dispatch(command: Command) -> Outcome {
    match command {
        Command::Run(args) => run::run(*args).await,
        Command::Check(args) => check::check(args).await,
        Command::Init { dir } => init::init(&dir),
        Command::Sim(args) => sim::serve(args).await,
        Command::Report { store, figures } => report::report(&store, &figures),
        Command::Show { store, task, json } => show::show(&store, &task, json),
        Command::Compare { stores, figures, markdown } => compare::compare(&stores, &figures, markdown),
        Command::Cache { file, prune, json } => cache::show(&file, prune, json),
        Command::Export { store, condition, step } => export::export(&store, condition, step),
        Command::Prices { text } => prices::list(text.as_deref().unwrap_or_default()),
        Command::Set(args) => control::set(&args),
        Command::Pause { store } => control::pause(&store),
        Command::Resume { store } => control::resume(&store),
        Command::Approvals { store, json } => decide::list(&store, json),
        Command::Approve { store, ids } => decide::decide(&store, &ids, &crate::Decision::Approve),
        Command::Deny { store, ids, reason } => decide::decide(&store, &ids, &crate::Decision::Deny(reason)),
        Command::Answer { store, id, text } => decide::decide(&store, &[id], &crate::Decision::Answer(text)),
        Command::Chat(args) => chat::chat(args).await,
        Command::Sessions { store, json, delete: None } => sessions::list(&store, json),
        Command::Sessions { store, delete: Some(name), .. } => sessions::delete(&store, &name).await,
        Command::Serve(args) => serve::serve(args).await,
        Command::View { store, second, listen } => serve::view(&store, second, listen).await,
        Command::Worker { job, cluster } => worker::work(&job, &cluster).await,
        Command::Completions { shell } => print_completions(shell),
        Command::HostQuery(query) => host_query::answer(query),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "regie", &mut script);
    terminal::print(String::from_utf8_lossy(&script))
}
