//! Sees to the calls of one turn, all at once: hooks, approval, limits, retries and the envelope.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::driver::Scene;
use super::hooks::{self, Moment};
use super::thread::{Child, Halt};
use super::tool_pool::ToolPool;
use super::tool_worker::Failure;
use crate::agent::{Action, Approval, CallFault, Event, Offer, PendingCall, Target};
use crate::retry::backoff;
use crate::telemetry::{ToolSpan, traceparent};
use crate::text::{excerpt, prefix};
use crate::tool::{CallContext, Shaped, ToolError};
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
        calls.push(async move {
            let event = Call { scene, position, ordinal, id, waited: Duration::ZERO, running: Duration::ZERO }
                .see_to(action)
                .await;
            unfinished.fetch_sub(1, Relaxed);
            let event = event?;
            scene.thread.record(event.clone());
            if scene.thread.shared().store.is_some() {
                // A result is saved now only if another call keeps the turn waiting.
                tokio::task::yield_now().await;
                if unfinished.load(Relaxed) > 0 {
                    scene.thread.journal().save().await?;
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

struct Call<'a> {
    scene: Scene<'a>,
    position: u32,
    ordinal: u32,
    id: &'a str,
    waited: Duration,
    running: Duration,
}

type Outcome = Result<ToolResult, (CallFault, String)>;

impl<'a> Call<'a> {
    async fn see_to(mut self, action: Action<'a>) -> Result<Event, Halt> {
        let (offer, mut arguments, is_approved) = match action {
            Action::Settle { tool, outcome } => return Ok(self.settle(tool, outcome)),
            Action::Propose(offer, arguments) => (offer, arguments, false),
            Action::Run(offer, arguments) => (offer, arguments, true),
        };
        let hooks = &self.scene.performer.role.agent.hooks;
        if !is_approved && !hooks.is_empty() {
            let allowed = hooks::run(hooks, self.scene.turn(), Moment::BeforeTool(&offer.name, &mut arguments)).await;
            let allowed = allowed.map_err(|veto| (CallFault::Denied, format!("the call was refused: {veto}")));
            if let Err(refusal) =
                allowed.and_then(|()| offer.check(&arguments).map_err(|why| (CallFault::InvalidArguments, why)))
            {
                return Ok(self.settle(&offer.name, Err(refusal)));
            }
        }
        let mut span = None;
        let outcome = match &offer.target {
            Target::Handoff(agent) => return Ok(self.settle(&offer.name, Ok(json!({"transferred_to": agent})))),
            Target::AskUser => return Box::pin(self.ask(offer, None, arguments)).await,
            Target::Subagent => Box::pin(self.delegate(offer, &arguments, &mut span)).await?,
            Target::Tool(position) => match &self.scene.performer.pools[*position] {
                pool if pool.tool.policy.approval && !is_approved => {
                    return Box::pin(self.ask(offer, Some(pool), arguments)).await;
                }
                pool => self.run(pool, arguments, &mut span).await?,
            },
        };
        let (result, fault) =
            outcome.map_or_else(|(fault, why)| (ToolResult::failure(&why), Some(fault)), |result| (result, None));
        span.inspect(|span: &ToolSpan| span.close(&result, fault, self.waited, self.running));
        let (duration_ms, waited_ms) = (self.running.as_millis() as u64, self.waited.as_millis() as u64);
        Ok(Event::CallEnded {
            call: self.position,
            tool: Arc::clone(&offer.name),
            result,
            fault,
            duration_ms,
            waited_ms,
        })
    }

    fn open_span(&self, tool: &str, arguments: &Value) -> ToolSpan {
        let thread = self.scene.thread;
        ToolSpan::open(&thread.span.0, tool, self.id, thread.shared().capture_content.then_some(arguments))
    }

    /// Ends a call that runs nothing.
    fn settle(&self, tool: &str, outcome: Result<Value, (CallFault, String)>) -> Event {
        let event = Event::settled(self.position, tool, outcome);
        if let Event::CallEnded { result, fault, .. } = &event {
            // Span names become labels in some backends, so a model does not get to make them up.
            let name = if *fault == Some(CallFault::UnknownTool) { "unknown" } else { tool };
            ToolSpan::open(&self.scene.thread.span.0, name, self.id, None).close(
                result,
                *fault,
                self.waited,
                self.running,
            );
        }
        event
    }

    async fn ask(mut self, offer: &Offer, pool: Option<&'a ToolPool>, arguments: Value) -> Result<Event, Halt> {
        let preview =
            match (pool.and_then(|pool| pool.contract.preview.as_ref()), pool.and_then(|pool| pool.previewer.as_ref()))
            {
                (Some(template), _) => Some(template.render(&arguments).map_err(|error| error.to_string())),
                (None, Some(previewer)) => Some(match self.execute(previewer, arguments.clone(), &mut None).await? {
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
            tool: offer.name.to_string(),
            question: arguments["question"].as_str().filter(|_| pool.is_none()).map(str::to_owned),
            preview: preview.map(|preview| excerpt(&preview, MAX_PREVIEW_CHARS).into_owned()),
            arguments,
        };
        Ok(Event::Asked { call: self.position, approval: approval.into() })
    }

    async fn delegate(
        &mut self,
        offer: &Offer,
        arguments: &Value,
        span: &mut Option<ToolSpan>,
    ) -> Result<Outcome, Halt> {
        let span = span.insert(self.open_span(&offer.name, arguments));
        if self.scene.thread.depth_left == 0 {
            return Ok(Err((
                CallFault::Denied,
                "sub-agents may not nest deeper (`max_depth`); do this yourself".to_owned(),
            )));
        }
        let answer =
            self.run_child(&offer.name, &offer.name, arguments["prompt"].as_str().unwrap_or_default(), span).await?;
        Ok(answer.map_err(|error| (CallFault::Error, format!("the agent failed ({error})"))).map(|answer| {
            ToolResult::within(&answer, MAX_ANSWER_CHARS)
                .unwrap_or_else(|long| ToolResult::truncated(&long, MAX_ANSWER_CHARS))
        }))
    }

    async fn run_child(
        &mut self,
        name: &str,
        agent: &str,
        prompt: &str,
        span: &ToolSpan,
    ) -> Result<Result<Value, String>, Halt> {
        let name = format!("{name}#{}", self.ordinal);
        let mut child = Child::new(&name, agent, prompt, &span.span);
        child.timeout = self.time_left();
        let (answer, running) = self.scene.thread.child(child).await?;
        self.running += running;
        Ok(answer.map_err(|error| error.to_string()))
    }

    fn time_left(&self) -> Option<Duration> {
        self.scene.time_left().map(|left| left.saturating_sub(self.running))
    }

    /// Runs a tool, and makes of its data what the model is to see.
    async fn run(&mut self, pool: &ToolPool, arguments: Value, span: &mut Option<ToolSpan>) -> Result<Outcome, Halt> {
        let mut data = match self.execute(pool, arguments, span).await? {
            Ok(data) => data,
            Err(failure) => return Ok(Err(failure)),
        };
        let (hooks, tool) = (&self.scene.performer.role.agent.hooks, &pool.tool);
        if let Err(veto) = hooks::run(hooks, self.scene.turn(), Moment::AfterTool(&tool.spec.name, &mut data)).await {
            return Ok(Err((CallFault::Denied, format!("the call ran, but its result is withheld: {veto}"))));
        }
        let long = match pool.contract.shape(data) {
            Ok(Shaped::Fits(result)) => return Ok(Ok(result)),
            Ok(Shaped::TooLong(long)) => long,
            Err(error) => return Ok(Err((CallFault::Error, error.message))),
        };
        let max_chars = tool.policy.max_result_chars;
        if let (Some(agent), Some(span)) = (&tool.policy.summarizer, span) {
            let material = prefix(&long, MAX_MATERIAL_CHARS);
            let prompt = format!(
                "Condense this result of the tool `{}` to under {max_chars} characters.\n\n{material}",
                tool.spec.name
            );
            // The tool has run, so its result must be recorded even if no summary can be had.
            if let Ok(Ok(Value::String(summary))) = Box::pin(self.run_child("summary", agent, &prompt, span)).await {
                return Ok(Ok(ToolResult::summarized(&summary, max_chars)));
            }
        }
        Ok(Ok(ToolResult::truncated(&long, max_chars)))
    }

    /// Runs a call on a worker, under the tool's limits and with its retries.
    async fn execute(
        &mut self,
        pool: &ToolPool,
        mut arguments: Value,
        span: &mut Option<ToolSpan>,
    ) -> Result<Result<Value, (CallFault, String)>, Halt> {
        let (thread, policy) = (self.scene.thread, &pool.tool.policy);
        let (journal, admission) = (thread.journal(), &thread.shared().admission);
        let (mut retries, mut pause) = (0, Duration::ZERO);
        loop {
            let permit = match pool.try_admit().filter(|_| pause.is_zero() && admission.stop_reason().is_none()) {
                Some(permit) => permit,
                None => {
                    let since = Instant::now();
                    let permit =
                        Box::pin(journal.saving(admission.unless_stopped(pool.admit(pause, admission)))).await??;
                    self.waited += since.elapsed();
                    permit
                }
            };
            if !policy.idempotent {
                thread.record(Event::CallStarted { call: self.position });
            }
            if thread.shared().store.is_some() {
                // The turn's other calls get to record their start too, and share the write.
                tokio::task::yield_now().await;
                journal.save().await?;
            }
            let span = span.get_or_insert_with(|| self.open_span(&pool.tool.spec.name, &arguments));
            let context = CallContext {
                task: Arc::clone(&journal.task),
                nonce: self.scene.conversation.nonce(),
                ordinal: self.ordinal,
                traceparent: traceparent(&span.span),
                scratch: Arc::clone(&thread.stage.scratch),
            };
            let may_retry = retries < policy.max_retries;
            let sent = if may_retry { arguments.clone() } else { arguments.take() };
            let timeout = self.time_left().map_or(policy.timeout, |left| left.min(policy.timeout));
            let (outcome, running) = pool.call(permit, sent, context, timeout).await;
            self.running += running;

            let (fault, error) = match outcome {
                Ok(data) => return Ok(Ok(data)),
                Err(Failure::Error(error)) => (CallFault::Error, error),
                Err(Failure::Crashed) => (CallFault::Crashed, ToolError::new("the tool crashed")),
                Err(Failure::TimedOut) => (
                    CallFault::Timeout,
                    ToolError::transient(
                        format!("the call timed out after {}", humantime::format_duration(timeout)),
                        None,
                    ),
                ),
            };
            retries += 1;
            pause = error.retry_after.unwrap_or_default().max(backoff(retries));
            if !(may_retry
                && error.transient
                && pause <= LONGEST_RETRY_WAIT
                && self.time_left() != Some(Duration::ZERO))
            {
                return Ok(Err((fault, error.message)));
            }
            span.retry(fault);
        }
    }
}
