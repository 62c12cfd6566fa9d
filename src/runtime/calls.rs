//! Sees to the calls of one turn, all at once: hooks, approval, limits, retries and the envelope.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::driver::Scene;
use super::hooks::{self, Moment};
use super::thread::{Child, Halt};
use super::tool_pool::ToolPool;
use super::tool_worker::Failure;
use crate::agent::{Action, Approval, CallFault, Callable, Event, Hooks, PendingCall, Target};
use crate::limit::TURN_LAPSES_AFTER;
use crate::retry::backoff;
use crate::telemetry::ToolSpan;
use crate::text::{excerpt, prefix};
use crate::tool::{CallContext, Shaped, Tool, ToolError};
use crate::transcript::ToolResult;

/// A tool that asks for a longer pause than this has failed, as far as one task is concerned.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(300);
const MAX_PREVIEW_CHARS: usize = 8000;
/// A sub-agent's answer is bounded by its output limit. This is only a backstop.
const MAX_ANSWER_CHARS: usize = 100_000;
/// The most of a result that a summarizer is given: about 100,000 tokens.
const MAX_MATERIAL_CHARS: usize = 400_000;

/// Returns the events that were recorded, and what kept any call from its result.
pub(super) async fn make(scene: Scene<'_>, pending: Vec<PendingCall<'_>>) -> (Vec<Event>, Result<(), Halt>) {
    let unfinished = &AtomicUsize::new(pending.len());
    let mut events = Vec::with_capacity(pending.len());
    let mut calls = FuturesUnordered::new();
    for PendingCall { position, ordinal, id, action } in pending {
        let (waited, running) = Default::default();
        let mut call =
            Call { scene: &scene, position, ordinal, id, arguments: Value::Null, span: None, waited, running };
        let (callable, is_approved);
        (callable, call.arguments, is_approved) = match action {
            Action::Propose(callable, arguments) => (callable, arguments, false),
            Action::Run(callable, arguments) => (callable, arguments, true),
            Action::Settle { tool, outcome } => {
                unfinished.fetch_sub(1, Relaxed);
                let event = call.settle(tool, outcome);
                scene.thread.record(event.clone());
                events.push(event);
                continue;
            }
        };
        calls.push(async move {
            let event = call.see_to(callable, is_approved).await;
            unfinished.fetch_sub(1, Relaxed);
            let (event, thread) = (event?, call.scene.thread);
            thread.record(event.clone());
            if thread.shared().store.is_some() {
                // A result is saved now only if another call keeps the turn waiting.
                tokio::task::yield_now().await;
                if unfinished.load(Relaxed) > 0 {
                    thread.journal().save().await?;
                }
            }
            Ok(event)
        });
    }
    // Calls that have started are always seen to their end, whatever becomes of the others.
    let mut halt = Ok(());
    while let Some(outcome) = calls.next().await {
        match outcome {
            Ok(event) => events.push(event),
            Err(Halt::Parked) if halt.is_err() => {}
            Err(other) => halt = Err(other),
        }
    }
    (events, halt)
}

/// Its state is kept here once, and not handed down, since each call's future is written to cold memory.
struct Call<'a> {
    scene: &'a Scene<'a>,
    position: u32,
    ordinal: u32,
    id: &'a str,
    /// They go to the tool with its last attempt.
    arguments: Value,
    span: Option<ToolSpan>,
    waited: Duration,
    running: Duration,
}

type Outcome = Result<ToolResult, (CallFault, String)>;

impl<'a> Call<'a> {
    async fn see_to(&mut self, callable: &'a Callable, is_approved: bool) -> Result<Event, Halt> {
        if !is_approved
            && !self.hooks().is_empty()
            && let Err(refusal) = Box::pin(self.review(callable)).await
        {
            return Ok(self.settle(&callable.name, Err(refusal)));
        }
        let outcome = match &callable.target {
            Target::Handoff(agent) => return Ok(self.settle(&callable.name, Ok(json!({"transferred_to": agent})))),
            Target::AskUser => return Box::pin(self.ask(callable, None)).await,
            Target::Subagent => Box::pin(self.delegate(callable)).await?,
            Target::Tool(position) => match &self.scene.performer.pools[*position] {
                pool if pool.tool.policy.approval && !is_approved => {
                    return Box::pin(self.ask(callable, Some(pool))).await;
                }
                pool => self.run(pool).await?,
            },
        };
        let (result, fault) =
            outcome.map_or_else(|(fault, why)| (ToolResult::failure(&why), Some(fault)), |result| (result, None));
        self.span.take().inspect(|span| span.close(&result, fault, self.waited, self.running));
        let (duration_ms, waited_ms) = (self.running.as_millis() as u64, self.waited.as_millis() as u64);
        let (call, tool) = (self.position, Arc::clone(&callable.name));
        Ok(Event::CallEnded { call, tool, result, fault, outcome_unknown: false, detail: None, duration_ms, waited_ms })
    }

    fn hooks(&self) -> &'a [Arc<dyn Hooks>] {
        &self.scene.performer.compiled.agent.hooks
    }

    /// Lets the hooks refuse the call or rewrite its arguments, which must then still be valid.
    async fn review(&mut self, callable: &Callable) -> Result<(), (CallFault, String)> {
        let allowed =
            hooks::run(self.hooks(), self.scene.turn(), Moment::BeforeTool(&callable.name, &mut self.arguments));
        allowed.await.map_err(|veto| (CallFault::Denied, format!("the call was refused: {veto}")))?;
        callable.check(&self.arguments).map_err(|why| (CallFault::InvalidArguments, why))
    }

    /// The call's span, which its first attempt opens.
    fn span(&mut self, tool: &str) -> &ToolSpan {
        let thread = self.scene.thread;
        let arguments = thread.shared().capture_content.then_some(&self.arguments);
        self.span.get_or_insert_with(|| ToolSpan::open(self.scene.span_context(), tool, self.id, arguments))
    }

    /// Ends a call that runs nothing.
    fn settle(&self, tool: &str, outcome: Result<Value, (CallFault, String)>) -> Event {
        let event = Event::settled(self.position, tool, outcome);
        if let Event::CallEnded { result, fault, .. } = &event {
            // Span names become labels in some backends, so a model does not get to make them up.
            let name = if *fault == Some(CallFault::UnknownTool) { "unknown" } else { tool };
            ToolSpan::open(self.scene.span_context(), name, self.id, None).close(
                result,
                *fault,
                self.waited,
                self.running,
            );
        }
        event
    }

    async fn ask(&mut self, callable: &Callable, pool: Option<&ToolPool>) -> Result<Event, Halt> {
        let arguments = self.arguments.clone();
        let template = pool.and_then(|pool| pool.result_checks.preview.as_ref());
        let preview = match (template, pool.and_then(|pool| pool.previewer.as_ref())) {
            (Some(template), _) => Some(template.render(&arguments).map_err(|error| error.to_string())),
            (None, Some(previewer)) => Some(match self.execute(previewer).await? {
                Ok(Value::String(text)) => Ok(text),
                Ok(data) => Ok(data.to_string()),
                Err((_, why)) => Err(why),
            }),
            (None, None) => None,
        };
        let preview = preview.map(|preview| preview.unwrap_or_else(|why| format!("(the preview failed: {why})")));
        let approval = Approval {
            id: CallContext::key(self.scene.conversation.nonce(), self.ordinal),
            task: self.scene.thread.journal().task.to_string(),
            tool: callable.name.to_string(),
            question: arguments["question"].as_str().filter(|_| pool.is_none()).map(str::to_owned),
            preview: preview.map(|preview| excerpt(&preview, MAX_PREVIEW_CHARS).into_owned()),
            arguments,
        };
        Ok(Event::Asked { call: self.position, approval: approval.into() })
    }

    async fn delegate(&mut self, callable: &Callable) -> Result<Outcome, Halt> {
        self.span(&callable.name);
        if self.scene.thread.depth_left == 0 {
            let why = "sub-agents may not nest deeper (`max_depth`); do this yourself";
            return Ok(Err((CallFault::Denied, why.to_owned())));
        }
        let prompt = self.arguments["prompt"].take();
        let answer = self.run_child(&callable.name, &callable.name, prompt.as_str().unwrap_or_default()).await?;
        Ok(answer.map_err(|error| (CallFault::Error, format!("the agent failed ({error})"))).map(|answer| {
            ToolResult::within(&answer, MAX_ANSWER_CHARS)
                .unwrap_or_else(|long| ToolResult::truncated(&long, MAX_ANSWER_CHARS))
        }))
    }

    async fn run_child(&mut self, name: &str, agent: &str, prompt: &str) -> Result<Result<Value, String>, Halt> {
        let (span, name) = (self.span(name).span.clone(), format!("{name}#{}", self.ordinal));
        let mut child = Child::new(&name, agent, prompt, &span);
        child.timeout = self.time_left();
        let (answer, running) = self.scene.thread.child(child).await?;
        self.running += running;
        Ok(answer.map_err(|error| error.to_string()))
    }

    fn time_left(&self) -> Option<Duration> {
        self.scene.time_left().map(|left| left.saturating_sub(self.running))
    }

    /// Runs a tool, and makes of its data what the model is to see.
    async fn run(&mut self, pool: &ToolPool) -> Result<Outcome, Halt> {
        let mut data = match self.execute(pool).await? {
            Ok(data) => data,
            Err(failure) => return Ok(Err(failure)),
        };
        if let Err(veto) =
            hooks::run(self.hooks(), self.scene.turn(), Moment::AfterTool(&pool.tool.spec.name, &mut data)).await
        {
            return Ok(Err((CallFault::Denied, format!("the call ran, but its result is withheld: {veto}"))));
        }
        Ok(match pool.result_checks.shape(data) {
            Ok(Shaped::Fits(result)) => Ok(result),
            Ok(Shaped::TooLong(long)) => Ok(Box::pin(self.shorten(&pool.tool, long)).await),
            Err(error) => Err((CallFault::Error, error.message)),
        })
    }

    async fn shorten(&mut self, tool: &Tool, long: String) -> ToolResult {
        let (name, max_chars) = (&tool.spec.name, tool.policy.max_result_chars);
        if let Some(agent) = &tool.policy.summarizer {
            let material = prefix(&long, MAX_MATERIAL_CHARS);
            let prompt =
                format!("Condense this result of the tool `{name}` to under {max_chars} characters.\n\n{material}");
            // The tool has run, so its result must be recorded even if no summary can be had.
            if let Ok(Ok(Value::String(summary))) = self.run_child("summary", agent, &prompt).await {
                return ToolResult::summarized(&summary, max_chars);
            }
        }
        ToolResult::truncated(&long, max_chars)
    }

    /// Runs the call on a worker, with its retries.
    async fn execute(&mut self, pool: &ToolPool) -> Result<Result<Value, (CallFault, String)>, Halt> {
        let (thread, policy) = (self.scene.thread, &pool.tool.policy);
        let (mut retries, mut pause) = (0, Duration::ZERO);
        loop {
            let permit = self.admit(pool, pause).await?;
            let context = CallContext {
                task: Arc::clone(&thread.journal().task),
                nonce: self.scene.conversation.nonce(),
                ordinal: self.ordinal,
                traceparent: self.span(&pool.tool.spec.name).attempt(pool.tool.mcp_method),
                scratch: Arc::clone(&thread.stage.scratch),
            };
            let may_retry = retries < policy.max_retries;
            let arguments = if may_retry { self.arguments.clone() } else { self.arguments.take() };
            let timeout = self.time_left().map_or(policy.timeout, |left| left.min(policy.timeout));
            let (outcome, running) = pool.call(permit, arguments, context, timeout).await;
            self.running += running;

            let (fault, error) = match outcome {
                Ok(data) => return Ok(Ok(data)),
                Err(Failure::Error(error)) => (CallFault::Error, error),
                Err(Failure::Crashed) => (CallFault::Crashed, ToolError::new("the tool crashed")),
                Err(Failure::TimedOut) => {
                    let message = format!("the call timed out after {}", humantime::format_duration(timeout));
                    (CallFault::Timeout, ToolError::transient(message, None))
                }
            };
            retries += 1;
            pause = error.retry_after.unwrap_or_default().max(backoff(retries));
            let has_time = pause <= LONGEST_RETRY_WAIT && self.time_left() != Some(Duration::ZERO);
            if !(may_retry && error.transient && has_time) {
                return Ok(Err((fault, error.message)));
            }
            self.span(&pool.tool.spec.name).retry(fault);
        }
    }

    /// Waits for `pause` and the tool's limits, and records the intent to run.
    async fn admit(&mut self, pool: &ToolPool, pause: Duration) -> Result<OwnedSemaphorePermit, Halt> {
        let thread = self.scene.thread;
        let admission = &thread.shared().admission;
        let at_once = pool.try_admit().filter(|_| pause.is_zero() && admission.stop_reason().is_none());
        let (permit, admitted_at) = match at_once {
            Some(permit) => (permit, None),
            None => {
                let since = Instant::now();
                let (permit, at) = thread.journal().saving(Box::pin(pool.admit(pause, admission))).await??;
                self.waited += at - since;
                (permit, Some(at))
            }
        };
        if !pool.tool.policy.idempotent {
            thread.record(Event::CallStarted { call: self.position });
        }
        if thread.shared().store.is_some() {
            // The turn's other calls get to record their start too, and share the write.
            tokio::task::yield_now().await;
            thread.journal().save().await?;
            if admitted_at.is_some_and(|at| at.elapsed() > TURN_LAPSES_AFTER) {
                // Its start is recorded, so it runs even if the runtime stops meanwhile.
                Box::pin(pool.pace(admission)).await;
            }
        }
        Ok(permit)
    }
}
