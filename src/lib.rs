//! Run very many tool-calling LLM agents at once, inside rate limits and a hard budget.
//!
//! An [`Agent`] is a [model](model::Model), its instructions and its [tools](tool::Tool). A
//! [`Runtime`] runs [`Task`]s on agents, each on a supervised actor, and gives one [`TaskResult`]
//! for each: an answer or a named cause, with its tokens and its cost.
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! | To | See |
//! |---|---|
//! | Run many tasks | [`Runtime::run_all`], [`Runtime::submit`] |
//! | Cap the bill | [`RuntimeBuilder::budget`], [`Agent::budget`], [`Budget`] |
//! | Survive a crash | [`store`] |
//! | Ask before acting | [`Tool::approval`](tool::Tool::approval), [`RuntimeBuilder::approver`] |
//! | Watch tasks | [`Task::subscribe`], [`Observer`], [`telemetry`] |
//! | Build a team | [`Agent::subagents`], [`Agent::handoffs`], [`Task::session`] |
//! | Test without a network | [`model::Scripted`] |
//!
//! The library prints nothing and installs no global state.
//!
//! # Features
//!
//! With `default-features = false` you get the runtime, the three dialects, and function, command
//! and HTTP tools. Add what you need:
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` | The embedded store |
//! | `workflow` | Graphs of agents and tools |
//! | `mcp` | Tools from MCP servers |
//! | `builtin` | Shell, file and fetch tools |
//! | `aws` | Requests to Bedrock that are signed with AWS credentials |
//! | `pdf` | PDFs as attachments |
//! | `otel` | Export of traces and metrics over OTLP |
//! | `sim` | The simulated model |
//! | `job` | Job files, task files and the run over them |
//! | `server` | The HTTP API and its page |
//! | `cluster` | One job over several machines, on NATS |
//! | `cli` | The `regie` binary, and all of the above. The default |

#![warn(unreachable_pub)]
// A folder does not know which of those above it are built, so unused code shows only in a build of all of them.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod agent;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
#[cfg(feature = "cluster")]
pub mod cluster;
mod env;
#[cfg(test)]
mod fuzz;
#[cfg(feature = "job")]
pub mod job;
mod json;
mod limit;
mod media;
pub mod model;
mod net;
mod program;
#[cfg(feature = "job")]
pub mod report;
mod retry;
mod runtime;
mod schema;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg(all(test, feature = "server"))]
mod simulation;
pub mod store;
pub mod telemetry;
mod template;
mod text;
#[cfg(feature = "sqlite")]
mod threads;
pub mod tool;
mod transcript;
mod usage;
#[cfg(feature = "workflow")]
pub mod workflow;

/// The manual's programs are compiled, and run where they need no key or server.
#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/mcp.md")]
#[doc = include_str!("../docs/tool-failures.md")]
struct Manual;

pub use async_trait::async_trait;

pub use self::agent::{
    Agent, Approval, Context, Decision, Escalation, FailureKind, Hooks, Observer, TaskError, TaskResult, Turn, Veto,
};
pub use self::agent::{
    BranchPath, CallFault, Charge, Edit, Event, Nudge, Original, ParseFailureKindError, Record, Reused, Scoring, Start,
    Status,
};
pub use self::limit::{Budget, Control, ControlError, ParseRateError, Rate, StopReason, Wait};
pub use self::media::{Attachment, AttachmentError};
pub use self::runtime::{BuildError, Runtime, RuntimeBuilder, Stats, Task, TaskHandle, Unfinished, Update, Updates};
pub use self::transcript::{Echo, Message, Part, Reply, Stop, ToolCall, ToolResult, ToolSpec, UserInput};
pub use self::usage::{Spend, Usage, Usd};
