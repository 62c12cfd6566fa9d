//! Calls whose outcome nobody knows.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use crate::agent::{CallFault, Event, Record};
use crate::tool::CallContext;
use crate::transcript::ToolCall;

/// A call that may or may not have had its effect.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnknownOutcome {
    /// The task's id.
    pub task: String,
    /// The tool.
    pub tool: String,
    /// What it was called with.
    pub arguments: Value,
    /// The key that the tool was given.
    pub idempotency_key: String,
}

/// What a thread's journal has said so far about its calls.
#[derive(Default)]
struct Calls {
    nonce: u64,
    earlier: u32,
    latest: Vec<ToolCall>,
    running: Vec<u32>,
}

impl UnknownOutcome {
    /// Those of one task. While a run `is_live`, a call that only lacks its result is still running.
    pub(super) fn all(task: &str, records: &[Record], is_live: bool) -> Vec<Self> {
        let describe = |calls: &Calls, position: u32| {
            let call = calls.latest.get(position as usize)?;
            Some(Self {
                task: task.to_owned(),
                tool: call.name.clone(),
                arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
                idempotency_key: CallContext::key(calls.nonce, calls.earlier + position),
            })
        };
        let abandoned =
            |calls: Calls| calls.running.iter().filter_map(|&position| describe(&calls, position)).collect::<Vec<_>>();
        let (mut threads, mut unknown) = (HashMap::<_, Calls>::new(), Vec::new());
        for record in records {
            if record.task_start().is_some() || record.ends_task() {
                unknown.extend(threads.drain().flat_map(|(_, calls)| abandoned(calls)));
            }
            let calls = threads.entry(&record.thread).or_default();
            match &record.event {
                Event::Started(start) => {
                    (calls.nonce, calls.latest) = (start.nonce, start.call.as_deref().cloned().into_iter().collect())
                }
                Event::Replied { reply, .. } => {
                    calls.earlier += calls.latest.len() as u32;
                    calls.latest = reply.calls().cloned().collect();
                }
                Event::CallStarted { call } => calls.running.push(*call),
                Event::CallEnded { call, fault, .. } => {
                    calls.running.retain(|running| running != call);
                    unknown.extend(describe(calls, *call).filter(|_| *fault == Some(CallFault::OutcomeUnknown)));
                }
                _ => {}
            }
        }
        unknown.extend(threads.into_values().filter(|_| !is_live).flat_map(abandoned));
        unknown
    }
}
