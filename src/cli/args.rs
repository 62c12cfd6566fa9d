//! The command line.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Parser, Subcommand};

use super::terminal::warn;
use crate::job::{Job, Result, Retry, Tasks, apply};
use crate::model::Tier;
use crate::{Rate, Usd};

const EXIT_CODES: &str = "Exit status:
  0              every task completed
  1              every task ended, and some failed
  2              a bad command, job file, task file or store; nothing was sent to a model
  3              stopped with work left; run the same command to resume
  4              every task ended, and a --require does not hold
  129, 130, 143  interrupted";

/// Run very many tool-calling LLM agents at once, inside rate limits and a hard budget
#[derive(Debug, Parser)]
#[command(name = "regie", version, after_help = "Start with `regie init`.")]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Run a job over a task file or one prompt
    #[command(after_help = EXIT_CODES, override_usage = "regie run [OPTIONS] <JOB> <TASKS|--prompt <TEXT>>")]
    Run(Box<RunArgs>),
    /// Validate a job and its tasks, and list its tools; no model is called
    Check(CheckArgs),
    /// Write a small commented job that runs as it is
    Init {
        /// Where to write it
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Serve the simulated model; `sim/...` models start it by themselves
    Sim(SimArgs),
    /// Show a store's totals, failures by cause, and latencies
    Report {
        /// The store, such as results.jsonl.db
        store: PathBuf,
        #[command(flatten)]
        figures: FigureArgs,
    },
    /// Show one task, step by step
    Show {
        /// The store
        store: PathBuf,
        /// The task's id
        task: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Compare the scores and costs of a store's variants, or of several stores, row by row
    Compare {
        /// The stores; the baseline is the first, or its variant `base`
        #[arg(required = true, value_name = "STORE")]
        stores: Vec<PathBuf>,
        #[command(flatten)]
        figures: FigureArgs,
        /// Print Markdown, as for a pull request
        #[arg(long, conflicts_with = "json")]
        markdown: bool,
    },
    /// Show the size of a cache of replies, or prune it
    Cache {
        /// The cache
        file: PathBuf,
        /// First remove the replies that were stored at least this long ago, such as 30d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        prune: Option<Duration>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the conversations of completed tasks, as OpenAI's chat fine-tuning lines
    Export {
        /// The store
        store: PathBuf,
        /// Only tasks whose result meets this, such as 'scores.correct == 1'
        #[arg(long = "where", value_name = "CONDITION")]
        condition: Option<String>,
        /// The conversations of this step of a workflow
        #[arg(long, value_name = "NAME")]
        step: Option<String>,
    },
    /// List the built-in prices
    Prices {
        /// Only models whose name holds this
        text: Option<String>,
    },
    /// Change the budget or concurrency of the run or server that holds a store
    Set(SetArgs),
    /// Have a live run or server send nothing new; what is in flight ends
    Pause {
        /// The store
        store: PathBuf,
    },
    /// End a pause
    Resume {
        /// The store
        store: PathBuf,
    },
    /// List the calls that wait for a person
    Approvals {
        /// The store
        store: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let waiting calls run, in a live run or the next one
    Approve {
        /// The store
        store: PathBuf,
        /// Ids from `regie approvals`
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Refuse waiting calls
    Deny {
        /// The store
        store: PathBuf,
        /// Ids from `regie approvals`
        #[arg(required = true)]
        ids: Vec<String>,
        /// What the model is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Answer an agent's question
    Answer {
        /// The store
        store: PathBuf,
        /// An id from `regie approvals`
        id: String,
        /// The answer
        text: String,
    },
    /// Talk to an agent in the terminal
    Chat(ChatArgs),
    /// List a store's sessions, or delete one
    Sessions {
        /// The store
        store: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Erase this session's messages; its cost stays in the totals
        #[arg(long, value_name = "NAME")]
        delete: Option<String>,
    },
    /// Serve a job's agents over HTTP, with a page to watch them
    Serve(ServeArgs),
    /// Serve that page on the store of a running or finished job
    View {
        /// The store
        store: PathBuf,
        /// A second store, to compare with the first
        second: Option<PathBuf>,
        #[command(flatten)]
        listen: ListenArgs,
    },
    /// Take tasks that `regie run --cluster URL` hands out
    Worker {
        #[command(flatten)]
        job: JobArgs,
        /// NATS servers with JetStream, separated by commas
        #[arg(long, value_name = "URL")]
        cluster: String,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// For the Python package
    #[command(subcommand, hide = true)]
    HostQuery(HostQuery),
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum HostQuery {
    /// The agents that have a part in the tasks, given the host's scores as JSON on standard input
    Agents(JobArgs),
    /// A hash of a store's results
    Digest { store: PathBuf },
}

/// A job file, and what the command line sets over it.
#[derive(Debug, clap::Args)]
pub(super) struct JobArgs {
    /// The job file
    pub(super) job: PathBuf,
    /// The agent or workflow that gets each task
    #[arg(long, value_name = "NAME")]
    pub(super) agent: Option<String>,
    /// Use this model for one agent, or for all but judges; sim/NAME rehearses for free
    #[arg(long, value_name = "[AGENT=]PROVIDER/MODEL")]
    model: Vec<String>,
    /// Have a rehearsal with --model sim/NAME also run the tools that have side effects
    #[arg(long)]
    run_tools: bool,
    /// Live tasks at once
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// The most that the job may cost, over all its runs
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    pub(super) budget: Option<Usd>,
    /// Send every agent's requests on this tier; batch and flex cost about half
    #[arg(long, value_name = "standard|flex|batch", value_parser = parse_tier)]
    tier: Option<Tier>,
    /// After this long, cancel and collect the open batches and finish on the standard tier
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    deadline: Option<Duration>,
    /// Reuse the replies in this file, and add new ones to it
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
}

/// What a command line sets over a job for a run over rows.
#[derive(Debug, clap::Args)]
pub(super) struct ExperimentArgs {
    /// Take these variants of the job; the job as written is `base`
    #[arg(long, value_name = "all|NAME,NAME", value_delimiter = ',')]
    variants: Vec<String>,
    /// Take a variant for each value, such as agents.clerk.temperature=0,1; several give the whole grid
    #[arg(long, value_name = "KEY=VALUE,VALUE", value_parser = parse_setting)]
    vary: Vec<(String, String)>,
    /// Run only one of the rows that would send the same, and give the others its answer
    #[arg(long)]
    dedupe: bool,
}

impl ExperimentArgs {
    pub(super) fn apply(&self, job: Job) -> Job {
        let job = job.variants(self.variants.iter().map(|name| name.trim()));
        let job = self.vary.iter().fold(job, |job, (key, values)| job.vary(key, values));
        if self.dedupe { job.dedupe(true) } else { job }
    }

    pub(super) fn has_variants(&self) -> bool {
        !self.variants.is_empty() || !self.vary.is_empty()
    }
}

/// What `report` and `compare` share.
#[derive(Debug, clap::Args)]
pub(super) struct FigureArgs {
    /// Also split the scores by this field of the rows
    #[arg(long, value_name = "FIELD")]
    pub(super) by: Option<String>,
    /// Exit with 4 unless this holds of the JSON, such as 'scores.correct.low >= 0.8'
    #[arg(long, value_name = "CONDITION")]
    pub(super) require: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, values) =
        text.split_once('=').ok_or("expected a key and its values, such as agents.clerk.temperature=0,1")?;
    Ok((key.to_owned(), values.to_owned()))
}

fn parse_tier(text: &str) -> Result<Tier, serde_json::Error> {
    serde_json::from_value(text.into())
}

impl JobArgs {
    pub(super) fn load(&self) -> Result<Job> {
        let mut job = Job::load(&self.job)?.run_tools(self.run_tools);
        apply!(job, self; &agent, &cache);
        for choice in &self.model {
            job = match choice.split_once('=') {
                Some((agent, model)) if !agent.contains('/') => job.model_of(agent, model),
                _ => job.model(choice),
            };
        }
        apply!(job, self; concurrency, budget);
        apply!(job, self; tier, deadline);
        Ok(job)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct TaskArgs {
    /// A .jsonl, .json, .csv, .tsv or .txt file (also .gz or .zst), a .parquet or .xlsx file, a folder, a quoted
    /// glob, or - for JSON Lines on standard input
    tasks: Option<PathBuf>,
    /// The task file's encoding, if it is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", requires = "tasks")]
    encoding: Option<String>,
    /// The sheet of a workbook [default: the first]
    #[arg(long, value_name = "NAME", requires = "tasks")]
    sheet: Option<String>,
    /// The columns of a table that has no header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', requires = "tasks")]
    columns: Vec<String>,
    /// Whether quotes in a CSV or TSV enclose cells, or are text
    #[arg(long, value_name = "HOW", value_parser = ["csv", "none"], requires = "tasks")]
    quoting: Option<String>,
}

impl TaskArgs {
    pub(super) fn tasks(&self) -> Option<Tasks> {
        let path = self.tasks.as_ref()?;
        let mut tasks = if self.is_stdin() { Tasks::lines(std::io::stdin()) } else { Tasks::file(path) };
        apply!(tasks, self; &encoding, &sheet);
        if !self.columns.is_empty() {
            tasks = tasks.columns(&self.columns);
        }
        if let Some(quoting) = &self.quoting {
            tasks = tasks.quoting(quoting == "csv");
        }
        Some(tasks.on_warning(|warning| warn(warning)))
    }

    pub(super) fn is_stdin(&self) -> bool {
        self.tasks.as_ref().is_some_and(|path| path == "-")
    }
}

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("input").required(true).args(["tasks", "prompt"])))]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub(super) job: JobArgs,
    #[command(flatten)]
    pub(super) tasks: TaskArgs,
    #[command(flatten)]
    pub(super) experiment: ExperimentArgs,
    /// Run this one prompt; without -o, print just the answer
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) prompt: Option<String>,
    /// Write results to this .jsonl, .csv, .parquet or .xlsx file, with the store in FILE.db
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Take only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) limit: Option<u64>,
    /// Take N rows at random, and project the whole job; they count towards a later whole run
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) sample: Option<u64>,
    /// Choose another sample
    #[arg(long, value_name = "N", default_value_t = 0, requires = "sample")]
    pub(super) seed: u64,
    /// Run each row K times, as the tasks ID#1 to ID#K
    #[arg(long, value_name = "K", value_parser = parse_repeats)]
    pub(super) repeat: Option<NonZeroU32>,
    /// Run the ended rows again whose result meets this, such as 'tool_errors > 0' or 'changed'
    #[arg(long, value_name = "CONDITION", conflicts_with_all = ["redo_ids", "fresh", "no_store"])]
    pub(super) redo: Option<String>,
    /// Run the ended rows again whose ids this file has, one on each line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["fresh", "no_store"])]
    pub(super) redo_ids: Option<PathBuf>,
    /// Keep the store here
    #[arg(long, value_name = "FILE")]
    pub(super) store: Option<PathBuf>,
    /// Keep no store; the job cannot be continued
    #[arg(long, conflicts_with_all = ["store", "retry", "write_off"])]
    pub(super) no_store: bool,
    /// Run failed tasks of this kind again, from their start
    #[arg(long, value_name = "KIND|all", value_parser = parse_retry, value_delimiter = ',')]
    pub(super) retry: Vec<Retry>,
    /// Continue although a row, model, prompt or tool has changed; ended tasks stay
    #[arg(long)]
    pub(super) accept_changes: bool,
    /// Stop counting the money that is now in doubt; check the provider's bill first
    #[arg(long)]
    pub(super) write_off: bool,
    /// Cancel and collect the providers' open batches, and send nothing
    #[arg(long, conflicts_with_all = ["fresh", "no_store", "cluster", "session", "retry", "redo", "redo_ids"])]
    pub(super) cancel_batches: bool,
    /// Start over, and keep the old files as .bak
    #[arg(long, conflicts_with = "accept_changes")]
    pub(super) fresh: bool,
    /// Exit with 4 unless this holds of the report's JSON, such as 'scores.correct.low >= 0.8'
    #[arg(long, value_name = "CONDITION", conflicts_with = "no_store")]
    pub(super) require: Vec<String>,
    /// Have workers run the tasks, through these NATS servers
    #[arg(long, value_name = "URL", conflicts_with_all = ["no_store", "session"])]
    pub(super) cluster: Option<String>,
    /// For the Python package
    #[arg(long, hide = true, conflicts_with_all = ["session", "cluster"], requires = "output")]
    pub(super) hosted: bool,
    /// Continue the conversation of this name
    #[arg(long, value_name = "NAME", requires_all = ["prompt", "store"], conflicts_with_all = ["tasks", "output", "retry", "fresh", "sample", "repeat", "redo", "redo_ids", "variants", "vary", "require"])]
    pub(super) session: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("settings").required(true).multiple(true).args(["budget", "concurrency"])))]
pub(super) struct SetArgs {
    /// The store
    pub(super) store: PathBuf,
    /// The most that the job may cost, over all its runs
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    pub(super) budget: Option<Usd>,
    /// Live tasks at once; in a cluster, on each worker
    #[arg(long, value_name = "N")]
    pub(super) concurrency: Option<NonZeroUsize>,
}

#[derive(Debug, clap::Args)]
pub(super) struct CheckArgs {
    #[command(flatten)]
    pub(super) job: JobArgs,
    #[command(flatten)]
    pub(super) tasks: TaskArgs,
    #[command(flatten)]
    pub(super) experiment: ExperimentArgs,
    /// Print the workflows as Mermaid flowcharts instead
    #[arg(long)]
    pub(super) mermaid: bool,
    /// Also send one real request to each model, and run no tool. It costs at most $0.25, or --budget
    #[arg(long, conflicts_with = "mermaid")]
    pub(super) live: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct ChatArgs {
    #[command(flatten)]
    pub(super) job: JobArgs,
    /// Keep the conversation under this name, and continue it if it exists
    #[arg(long, value_name = "NAME")]
    pub(super) session: Option<String>,
    /// Where sessions are kept [default with --session: the job file's name plus .db]
    #[arg(long, value_name = "FILE")]
    pub(super) store: Option<PathBuf>,
    /// Stop counting the money that is now in doubt; check the provider's bill first
    #[arg(long)]
    pub(super) write_off: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct ListenArgs {
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(super) listen: Option<SocketAddr>,
    /// Jaeger's UI, for links to traces [default: http://localhost:16686]
    #[arg(long, value_name = "URL")]
    pub(super) jaeger: Option<reqwest::Url>,
}

#[derive(Debug, clap::Args)]
pub(super) struct ServeArgs {
    #[command(flatten)]
    pub(super) job: JobArgs,
    #[command(flatten)]
    pub(super) listen: ListenArgs,
    /// Keep the store here [default: the job file's name plus .db]
    #[arg(long, value_name = "FILE")]
    pub(super) store: Option<PathBuf>,
    /// Tasks that may be open beyond the concurrency; more get 429 [default: 10000]
    #[arg(long, value_name = "N")]
    pub(super) max_queue: Option<usize>,
    /// Stop counting the money that is now in doubt; check the provider's bill first
    #[arg(long)]
    pub(super) write_off: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct SimArgs {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787", value_parser = parse_address)]
    pub(super) listen: SocketAddr,
    /// The time that each reply takes [default: 50ms]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(super) latency: Option<Duration>,
    /// Replies per task, the last being the answer [default: 3]
    #[arg(long, value_name = "N")]
    pub(super) turns: Option<u32>,
    /// Tool calls in each turn [default: 2]
    #[arg(long, value_name = "N")]
    pub(super) calls: Option<u32>,
    /// Bill this many tokens for each reply
    #[arg(long, value_name = "N")]
    pub(super) output_tokens: Option<u64>,
    /// The share of requests that fail, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    pub(super) error_rate: f64,
    /// Answer 429 beyond this rate, such as 50/s
    #[arg(long, value_name = "RATE")]
    pub(super) rate_limit: Option<Rate>,
    /// Do not announce the rate limit in headers
    #[arg(long)]
    pub(super) no_rate_headers: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse().map_err(|_| "expected a port, or an IP address and a port, such as 8080 or 0.0.0.0:8080")
}

fn parse_dollars(text: &str) -> Result<Usd, &'static str> {
    match text.trim_start_matches('$').parse::<f64>() {
        Ok(dollars) if dollars.is_finite() && dollars >= 0.0 => Ok(Usd::new(dollars)),
        _ => Err("expected US dollars, such as 500 or 0.25"),
    }
}

fn parse_repeats(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().ok().filter(|times: &NonZeroU32| times.get() <= 10_000).ok_or("expected a number from 1 to 10000")
}

fn parse_retry(text: &str) -> Result<Retry, String> {
    if text == "all" {
        Ok(Retry::All)
    } else {
        text.parse().map(Retry::Kind).map_err(|error| format!("{error}, or `all`").replace("variant", "kind"))
    }
}
