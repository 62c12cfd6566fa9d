//! Runs the calls of one turn, all at once: hooks, approval, sub-agents, and what the model is to see.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use super::context::StepContext;
use super::hooks::{self, HookPoint};
use super::media::{MAX_ATTACHMENTS, note_left_out, takes_from_tool};
use super::tool_dispatch::{CallFailure, MAX_MATERIAL_CHARS, RunningCall};
use crate::agent::{
    Action, Approval, BranchEnd, BranchKind, BranchPath, CallFault, Callable, Event, FailureKind, Hooks, PendingCall,
    Start, Target,
};
use crate::limit::StopReason;
use crate::runtime::actors::{Data, WorkerGroup};
use crate::runtime::{Attempted, Branch, ChildBranch, Halt, Result, Siblings, WorstHalt};
use crate::telemetry::ToolSpan;
use crate::text::{excerpt, prefix};
use crate::tool::{Reader, ResultChecks, Tool};
use crate::transcript::ToolResult;

const MAX_PREVIEW_CHARS: usize = 8000;
/// A sub-agent's answer is bounded by its output limit. This is only a backstop.
const MAX_ANSWER_CHARS: usize = 100_000;
/// A model that is told of a plain failure delegates again, which could repeat an effect.
const SUBAGENT_EFFECTS: &str = ". Calls that it made may have taken effect; check before you repeat them";

/// Returns the ends of calls that were recorded, and what kept any call from its result.
pub(super) async fn run_calls<'a>(context: StepContext<'a>, pending: Vec<PendingCall<'a>>) -> (Vec<Event>, Result<()>) {
    let mut ended = Vec::with_capacity(pending.len());
    let running = AtomicUsize::new(0);
    let start = |call| {
        running.fetch_add(1, Relaxed);
        run_call(&context, call, &running)
    };
    let mut calls = Siblings::new(&context.branch.task.wake_ups, usize::MAX, start);
    for call in pending {
        calls.add(call);
    }
    // Calls that have started are always seen to their end, whatever becomes of the others.
    let mut worst_halt = WorstHalt::default();
    while let Some(outcome) = calls.next().await {
        match outcome {
            Ok(event) => ended.push(event),
            Err(halt) => worst_halt.add(halt),
        }
    }
    if calls.has_parked() {
        worst_halt.add(Halt::Parked);
    }
    (ended, worst_halt.into_result())
}

/// `running` counts the calls of the turn that have neither ended nor parked.
async fn run_call<'a>(
    context: &StepContext<'a>,
    pending: PendingCall<'a>,
    running: &AtomicUsize,
) -> Attempted<PendingCall<'a>, Result<Event>> {
    let PendingCall { position, ordinal, call, action } = pending;
    let mut state = RunningCall::new(context, position, ordinal, call);
    let progress = state.take_action(action).await;
    running.fetch_sub(1, Relaxed);
    let event = match progress {
        Ok(Attempted::Done(event)) => event,
        Ok(Attempted::Parked(action)) => return Attempted::Parked(PendingCall { position, ordinal, call, action }),
        Err(halt) => return Attempted::Done(Err(halt)),
    };
    context.branch.record(event.clone());
    Attempted::Done(save_result(context.branch, running).await.map(|()| event).map_err(Halt::from))
}

/// Saves a call's result at once only if another call of the turn is still running. Otherwise the next step does.
async fn save_result(branch: &Branch, running: &AtomicUsize) -> Result<(), StopReason> {
    if branch.shared().store.is_none() {
        return Ok(());
    }
    tokio::task::yield_now().await;
    if running.load(Relaxed) > 0 { branch.journal().save().await } else { Ok(()) }
}

/// A call's end, or for a parked call, the action with which to resume it.
type CallProgress<'a> = Attempted<Action<'a>, Event>;

impl<'a> RunningCall<'_, 'a> {
    async fn take_action(&mut self, mut action: Action<'a>) -> Result<CallProgress<'a>> {
        loop {
            action = match action {
                Action::Settle { tool, outcome } => return Ok(Attempted::Done(self.settle(tool, *outcome))),
                Action::Propose(callable) if self.runs_at_once(callable) => return self.run(callable).await,
                Action::Propose(callable) => Box::pin(self.propose(callable)).await?,
                Action::Await(callable, approval) => match Box::pin(self.take_decision(callable, &approval)).await? {
                    Some(action) => action,
                    None => return Ok(Attempted::Parked(Action::Await(callable, approval))),
                },
                Action::Run(callable, arguments) => {
                    self.passed_arguments = Some(arguments);
                    return Box::pin(self.run(callable)).await;
                }
            };
        }
    }

    fn hooks(&self) -> &'a [Arc<dyn Hooks>] {
        &self.context.caller.hooks
    }

    fn group(&self, callable: &Callable) -> Option<&'a WorkerGroup> {
        match callable.target {
            Target::Tool(position) => Some(&self.context.caller.worker_groups[position]),
            _ => None,
        }
    }

    fn needs_person(&self, callable: &Callable) -> bool {
        callable.target == Target::AskUser || self.group(callable).is_some_and(|group| group.tool.policy.approval)
    }

    fn runs_at_once(&self, callable: &Callable) -> bool {
        self.hooks().is_empty() && !self.needs_person(callable)
    }

    /// Lets the hooks refuse the call or rewrite its arguments, and then asks a person if it needs one.
    async fn propose(&mut self, callable: &'a Callable) -> Result<Action<'a>> {
        let mut arguments = self.arguments();
        let refuse = |fault, why| Ok(Action::Settle { tool: &callable.name, outcome: Box::new(Err((fault, why))) });
        let point = HookPoint::BeforeTool(&callable.name, &mut arguments);
        if let Err(veto) = hooks::run(self.hooks(), self.context.turn(), point).await {
            return refuse(CallFault::Denied, format!("the call was refused: {veto}"));
        }
        if let Err(why) = callable.check(&arguments) {
            return refuse(CallFault::InvalidArguments, why);
        }
        if !self.needs_person(callable) {
            return Ok(Action::Run(callable, arguments));
        }
        let question = match callable.target {
            Target::AskUser => arguments["question"].as_str().map(str::to_owned),
            _ => None,
        };
        let preview = self.preview(callable, &arguments).await?;
        let approval = Arc::new(Approval {
            id: self.context.conversation.call_key(self.position),
            task: self.context.branch.journal().task.to_string(),
            tool: callable.name.to_string(),
            question,
            preview: preview.map(|preview| excerpt(&preview, MAX_PREVIEW_CHARS).into_owned()),
            arguments: *arguments,
        });
        self.context.branch.record(Event::Asked { call: self.position, approval: Arc::clone(&approval) });
        Ok(Action::Await(callable, approval))
    }

    async fn preview(&self, callable: &Callable, arguments: &Value) -> Result<Option<String>> {
        let Some(group) = self.group(callable) else { return Ok(None) };
        let preview = if let Some(template) = &group.result_checks.preview {
            template.render(arguments).map_err(|error| error.to_string())
        } else if let Some(previewer) = &group.previewer {
            let mut call = RunningCall::new(self.context, self.position, self.ordinal, self.call);
            call.passed_arguments = Some(Box::new(arguments.clone()));
            match call.execute(previewer).await? {
                Ok(Data::Tree(data)) => Ok(data.as_str().map_or_else(|| data.to_string(), str::to_owned)),
                Ok(Data::Text(result)) => Ok(result.data().unwrap_or_default().to_owned()),
                Err(failure) => Err(failure.message),
            }
        } else {
            return Ok(None);
        };
        Ok(Some(preview.unwrap_or_else(|why| format!("(the preview failed: {why})"))))
    }

    /// What follows from the person's decision, if that has come.
    async fn take_decision(&self, callable: &'a Callable, approval: &Approval) -> Result<Option<Action<'a>>> {
        let branch = self.context.branch;
        // The turn's other calls get to record their question too, and share the write.
        tokio::task::yield_now().await;
        branch.journal().save().await?;
        branch.shared().approvals.ask(approval, &branch.task.inbox);
        let Some(decision) = branch.task.inbox.take_decision(&approval.id) else { return Ok(None) };
        let action = Action::after_decision(callable, approval, &decision);
        branch.record(Event::Decided { call: self.position, id: approval.id.clone(), decision });
        Ok(Some(action))
    }

    /// Ends a call that runs nothing.
    fn settle(&self, tool: &str, outcome: Result<Value, (CallFault, String)>) -> Event {
        let event = Event::settled(self.position, tool, outcome);
        if let Event::CallEnded { result, fault, .. } = &event {
            // Span names become labels in some backends, so a model does not get to make them up.
            let name = if *fault == Some(CallFault::UnknownTool) { "unknown" } else { tool };
            let span = ToolSpan::open(self.context.span_context(), name, &self.call.id, None);
            span.close(result, *fault, self.waited, self.running);
        }
        event
    }

    async fn run(&mut self, callable: &'a Callable) -> Result<CallProgress<'a>> {
        let outcome = match &callable.target {
            Target::Tool(position) => self.run_tool(&self.context.caller.worker_groups[*position]).await?,
            Target::Subagent => match Box::pin(self.delegate(callable)).await {
                Err(Halt::Parked) => return Ok(Attempted::Parked(Action::Run(callable, self.arguments()))),
                outcome => outcome?,
            },
            Target::Handoff(agent) => {
                return Ok(Attempted::Done(self.settle(&callable.name, Ok(json!({"transferred_to": agent})))));
            }
            Target::AskUser => Err(CallFailure::new(CallFault::Denied, "a question needs a person's answer")),
        };
        Ok(Attempted::Done(self.end(callable, outcome)))
    }

    fn end(&mut self, callable: &Callable, outcome: Result<ToolResult, CallFailure>) -> Event {
        let (result, failure) = match outcome {
            Ok(result) => (result.with_attachments(&std::mem::take(&mut self.attachments)), None),
            Err(failure) => (ToolResult::failure(&failure.message), Some(failure)),
        };
        let fault = failure.as_ref().map(|failure| failure.fault);
        if let Some(span) = self.span.take() {
            span.close(&result, fault, self.waited, self.running);
        }
        Event::CallEnded {
            call: self.position,
            tool: Arc::clone(&callable.name),
            result,
            fault,
            outcome_unknown: failure.as_ref().is_some_and(|failure| failure.outcome_unknown),
            detail: failure.and_then(|failure| failure.detail),
            left_files: self.context.branch.task.scratch.holds_files(),
            duration_ms: self.running.as_millis() as u64,
            waited_ms: self.waited.as_millis() as u64,
        }
    }

    async fn delegate(&mut self, callable: &Callable) -> Result<Result<ToolResult, CallFailure>> {
        self.span(&callable.name);
        let branch = self.context.branch;
        let name = BranchPath::numbered(&callable.name, self.ordinal);
        if branch.depth_left == 0 {
            let why = "sub-agents may not nest deeper (`max_depth`); do this yourself";
            return Ok(Err(CallFailure::new(CallFault::Denied, why)));
        }
        if let Err(most) = branch.count_subagent(&name) {
            let why = format!("this task has used its {most} sub-agents (`max_subagents`); do this yourself");
            return Ok(Err(CallFailure::new(CallFault::Denied, why)));
        }
        let start =
            Start::conversation(&callable.name, self.arguments()["prompt"].as_str().unwrap_or_default(), Vec::new());
        match self.run_child(BranchKind::Subagent, &callable.name, &name, start).await?.outcome {
            Ok(answer) => Ok(Ok(ToolResult::success(&answer)
                .within(MAX_ANSWER_CHARS)
                .unwrap_or_else(|long| ToolResult::truncated(&long, MAX_ANSWER_CHARS)))),
            // These fail the task wherever in it they happen, so that it is not answered without its tool or sub-agent.
            Err(error) if error.kind == FailureKind::Tool || error.is_outage => Err(error.into()),
            Err(error) => {
                let path = branch.child_path(&name);
                let caution = if branch.journal().read(|state| state.has_started_a_call(Some(&path))) {
                    SUBAGENT_EFFECTS
                } else {
                    ""
                };
                Ok(Err(CallFailure::new(CallFault::Error, format!("the agent failed ({error}){caution}"))))
            }
        }
    }

    /// Runs the branch `name`, beneath the span of the call to `tool`.
    async fn run_child(&mut self, kind: BranchKind, tool: &str, name: &str, start: Start) -> Result<BranchEnd> {
        let span = self.span(tool).span.clone();
        let mut child = ChildBranch::new(kind, name, start, &span);
        child.timeout = self.time_left();
        let end = self.context.branch.run_child(child).await?;
        self.running += end.running;
        Ok(end)
    }

    /// Runs a tool, and turns its data into the result for the model or the step.
    async fn run_tool(&mut self, group: &WorkerGroup) -> Result<Result<ToolResult, CallFailure>> {
        let checked = match self.execute(group).await? {
            Ok(Data::Text(result)) => group.result_checks.check_text(result),
            Ok(Data::Tree(mut data)) => {
                let point = HookPoint::AfterTool(&group.tool.spec.name, &mut data);
                if let Err(veto) = hooks::run(self.hooks(), self.context.turn(), point).await {
                    let why = format!("the call ran, but its result is withheld: {veto}");
                    return Ok(Err(CallFailure::new(CallFault::Denied, why)));
                }
                group.result_checks.shape(*data)
            }
            Err(failure) => return Ok(Err(failure)),
        };
        let is_for_step = self.reader(&group.tool) == Reader::Step;
        let result =
            match checked.and_then(|result| if is_for_step { ResultChecks::check_size(result) } else { Ok(result) }) {
                Ok(result) if is_for_step => result,
                Ok(result) => match result.within(group.tool.policy.max_result_chars) {
                    Ok(result) => result,
                    Err(long) => Box::pin(self.shorten(&group.tool, long)).await,
                },
                Err(error) => return Ok(Err(CallFailure::new(CallFault::Error, error.message))),
            };
        if self.attachments.is_empty() { Ok(Ok(result)) } else { Box::pin(self.keep_attachments(result)).await }
    }

    /// Stores the attachments that some model of the conversation is known to take. The result gets a note about the
    /// others.
    async fn keep_attachments(&mut self, result: ToolResult) -> Result<Result<ToolResult, CallFailure>> {
        let models = self.context.possible_models();
        for model in &models {
            if !self.attachments.iter().any(|attachment| takes_from_tool(model, attachment)) {
                self.context.branch.shared().warn_once("left out", &model.name, || {
                    let name = &model.name;
                    format!("a tool's image or PDF is not shown to {name}; if it can see, set its `max_image_tokens`")
                });
            }
        }
        let mut left_out = Vec::new();
        for attachment in std::mem::take(&mut self.attachments) {
            let is_taken = models.iter().any(|model| takes_from_tool(model, &attachment));
            if is_taken && self.attachments.len() < MAX_ATTACHMENTS {
                self.attachments.push(attachment);
            } else {
                left_out.push(attachment);
            }
        }
        match self.context.branch.journal().keep_attachments(&mut self.attachments).await {
            Ok(()) if left_out.is_empty() => Ok(Ok(result)),
            Ok(()) => Ok(Ok(note_left_out(result, &left_out))),
            Err(Halt::Failed(error)) => Ok(Err(CallFailure::new(CallFault::Error, error.message))),
            Err(halt) => Err(halt),
        }
    }

    async fn shorten(&mut self, tool: &Tool, long: String) -> ToolResult {
        let name = &tool.spec.name;
        let max_chars = tool.policy.max_result_chars;
        if let Some(agent) = &tool.policy.summarizer {
            let material = prefix(&long, MAX_MATERIAL_CHARS);
            let prompt =
                format!("Condense this result of the tool `{name}` to under {max_chars} characters.\n\n{material}");
            // The tool has run, so its result must be recorded even if no summary can be had.
            let start = Start::conversation(agent, &prompt, Vec::new());
            let end =
                self.run_child(BranchKind::Summary, name, &BranchPath::numbered("summary", self.ordinal), start).await;
            if let Ok(BranchEnd { outcome: Ok(Value::String(summary)), .. }) = end {
                return ToolResult::summarized(&summary, max_chars);
            }
        }
        ToolResult::truncated(&long, max_chars)
    }
}
