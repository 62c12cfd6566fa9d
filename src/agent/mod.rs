//! An agent's definition, the pure loop, its guardrails and its events.
//!
//! A task is a tree of *branches*: its own conversation, and one more for each sub-agent, summary
//! or workflow step. A branch's [`Conversation`] is a fold over its [`Event`]s, and names the next
//! [`Step`]. Nothing here does I/O, reads a clock or awaits, apart from the user's [`Hooks`].

mod answer_shape;
mod calls;
mod compaction;
mod compiled;
mod conversation;
mod costs;
mod definition;
mod effects;
mod event;
mod hooks;
mod observer;
mod repeats;
mod result;
mod row;
mod scoring;
mod spending;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod unknown_calls;

pub(crate) use self::answer_shape::answer_shape;
pub(crate) use self::calls::{Action, PendingCall, subagent_branch};
pub(crate) use self::compaction::Compaction;
pub(crate) use self::compiled::{Callable, CompiledAgent, Declaration, Target};
pub(crate) use self::conversation::{BYTES_PER_TOKEN, BatchedRequest, Conversation, InputSize};
pub(crate) use self::costs::{JudgeSpending, answer_cost};
pub use self::definition::{Agent, Context, Escalation, Turn};
pub(crate) use self::effects::tools_with_effects;
pub use self::event::{Approval, CallFault, Charge, Decision, Event, Nudge, Record, Start};
pub(crate) use self::event::{current_attempt, open_requests};
pub use self::hooks::{Hooks, Veto};
pub use self::observer::Observer;
pub(crate) use self::result::{BranchEnd, is_shortened_step};
pub use self::result::{FailureKind, ParseFailureKindError, TaskError, TaskResult};
pub use self::row::Edit;
pub(crate) use self::row::{Origin, row_of};
pub use self::scoring::Scoring;
pub(crate) use self::scoring::{JUDGE_PREFIX, is_scored};
pub(crate) use self::spending::Spending;
pub(crate) use self::state::TaskState;
pub(crate) use self::step::{Step, TaskLimits};
pub(crate) use self::unknown_calls::{UnknownCall, UnknownCalls};
