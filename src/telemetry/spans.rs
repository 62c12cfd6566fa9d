//! The three kinds of span, and every name that they carry.
//!
//! Parents are always passed explicitly, because ractor wraps each actor in a span of its own.
//! Counts are recorded as `i64`, because unsigned ones are exported as strings.

use std::time::Duration;

use serde_json::Value;
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::{content, propagation, provider_name};
use crate::agent::{CallFault, Event, Scoring, Spending};
use crate::model::{Model, RequestPrefix};
use crate::text::excerpt;
use crate::transcript::{Message, Stop, ToolResult};

/// The parent of an agent's span.
#[derive(Clone, Copy)]
pub(crate) enum Parent<'a> {
    /// The task starts a trace, or continues this one.
    Trace(Option<&'a str>),
    Span(&'a Span),
}

/// The agent's span that is the parent of a request or a call, and the attributes that they copy from it.
#[derive(Clone, Copy)]
pub(crate) struct SpanContext<'a> {
    pub(crate) parent: &'a Span,
    pub(crate) agent: &'a str,
    pub(crate) session: Option<&'a str>,
}

fn count(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn record_spending(span: &Span, spending: &Spending) {
    tracing::record_all!(
        span,
        gen_ai.usage.input_tokens = count(spending.usage.input_tokens),
        gen_ai.usage.output_tokens = count(spending.usage.output_tokens),
        regie.cost_usd = spending.cost().map(|cost| cost.dollars()),
    );
    if spending.is_estimated() {
        span.record("regie.cost_estimated", true);
    }
}

fn record_failure(span: &Span, kind: &str) {
    span.record("error.type", kind);
    span.record("otel.status_code", "ERROR");
}

/// One branch of a task, for as long as it is live.
#[derive(Debug)]
pub(crate) struct AgentSpan(pub(crate) Span);

impl AgentSpan {
    pub(crate) fn open(
        parent: Parent<'_>,
        (operation, agent): (&str, &str),
        task: &str,
        session: Option<&str>,
    ) -> Self {
        let parent_id = match parent {
            Parent::Span(span) if span.is_none() => return Self(Span::none()),
            Parent::Span(span) => span.id(),
            Parent::Trace(_) => None,
        };
        let span = info_span!(
            target: "regie",
            parent: parent_id,
            "invoke_agent",
            otel.name = format!("{operation} {agent}"),
            gen_ai.operation.name = operation,
            gen_ai.agent.name = agent,
            gen_ai.workflow.name = (operation == "invoke_workflow").then_some(agent),
            gen_ai.conversation.id = session,
            regie.task.id = task,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            regie.cost_usd = Empty,
            regie.cost_estimated = Empty,
            regie.suspended = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        if span.is_disabled() {
            return Self(Span::none());
        }
        if let Parent::Trace(Some(traceparent)) = parent {
            propagation::set_parent(&span, traceparent);
        }
        // A span that is not sampled still costs half as much, so the task then opens no more.
        Self(if propagation::is_dropped(&span) { Span::none() } else { span })
    }

    pub(crate) fn record_scores(&self, scoring: &Scoring) {
        if self.0.is_none() {
            return;
        }
        for (name, score) in &scoring.scores {
            if let Some(score) = score.as_f64() {
                propagation::set_number(&self.0, format!("regie.score.{name}"), score);
            }
        }
    }

    /// `failure` is the kind of error. A branch that is `suspended` may continue under another span.
    pub(crate) fn close(&self, spending: &Spending, failure: Option<&str>, suspended: bool) {
        record_spending(&self.0, spending);
        if suspended {
            self.0.record("regie.suspended", true);
        }
        if let Some(kind) = failure {
            record_failure(&self.0, kind);
        }
    }
}

/// One request to one model, with its retries. However it ends, it reports the same usage as the journal.
#[derive(Debug)]
pub(crate) struct ChatSpan {
    span: Span,
    spending: Spending,
    waited_ms: u64,
    running_ms: u64,
    failure: Option<&'static str>,
    capture: bool,
}

impl ChatSpan {
    pub(crate) fn open(
        span_context: SpanContext<'_>,
        model: &Model,
        prefix: &RequestPrefix,
        max_output_tokens: u64,
    ) -> Option<Box<Self>> {
        let parent = span_context.parent.id()?;
        let span = info_span!(
            target: "regie",
            parent: parent,
            "chat",
            otel.name = format!("chat {}", model.id()),
            otel.kind = "client",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider_name(&model.provider.name),
            gen_ai.request.model = model.id(),
            gen_ai.request.max_tokens = count(max_output_tokens),
            gen_ai.request.stream = model.provider.streams.then_some(true),
            gen_ai.conversation.id = span_context.session,
            "gen_ai.output.type" = prefix.options.output_schema.as_ref().map(|_| "json"),
            server.address = model.provider.server.as_ref().map(|(host, _)| &**host),
            server.port = model.provider.server.as_ref().map(|&(_, port)| count(port)),
            gen_ai.response.model = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_write.input_tokens = Empty,
            gen_ai.system_instructions = Empty,
            gen_ai.input.messages = Empty,
            gen_ai.output.messages = Empty,
            regie.cost_usd = Empty,
            regie.cost_estimated = Empty,
            regie.wait_ms = Empty,
            regie.run_ms = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        // A span that is dropped before any reply or failure was cancelled.
        let failure = Some("cancelled");
        Some(Box::new(Self {
            span,
            spending: Spending::default(),
            waited_ms: 0,
            running_ms: 0,
            failure,
            capture: false,
        }))
    }

    pub(crate) fn capture(&mut self, prefix: &RequestPrefix, messages: &[Message]) {
        self.capture = true;
        tracing::record_all!(
            self.span,
            gen_ai.system_instructions = prefix.system.as_deref().map(content::system),
            gen_ai.input.messages = content::input(messages),
        );
    }

    /// Takes each event of the request, as it is recorded.
    pub(crate) fn take(&mut self, event: &Event) {
        self.spending.add(event);
        match event {
            Event::Requested { waited_ms, .. } => self.waited_ms += waited_ms,
            Event::RequestFailed { kind, duration_ms, .. } => {
                self.running_ms += duration_ms;
                self.failure = Some(kind.as_str());
                // The provider's words are left out, since they may quote the prompt.
                tracing::info!(target: "regie", parent: &self.span, { "error.type" = kind.as_str() }, "retry");
            }
            Event::Replied { reply, duration_ms, .. } => {
                self.running_ms += duration_ms;
                self.failure = None;
                self.span.record("gen_ai.response.model", reply.model.as_deref());
                if self.capture {
                    self.span.record("gen_ai.output.messages", content::output(reply));
                }
                self.record_finish(match reply.stop {
                    Stop::End if reply.calls().next().is_some() => "tool_calls",
                    Stop::End => "stop",
                    Stop::Length | Stop::ContextFull | Stop::PromptCut => "length",
                    Stop::Refusal => "content_filter",
                    Stop::Pause => "pause_turn",
                    Stop::SchemaFailed | Stop::Other(_) => "error",
                });
            }
            _ => {}
        }
    }

    /// The conventions want an array here, which a `tracing` field cannot hold.
    #[cfg_attr(not(feature = "otel"), allow(unused_variables))]
    fn record_finish(&self, reason: &'static str) {
        #[cfg(feature = "otel")]
        tracing_opentelemetry::OpenTelemetrySpanExt::set_attribute(
            &self.span,
            "gen_ai.response.finish_reasons",
            opentelemetry::Value::Array(vec![opentelemetry::StringValue::from(reason)].into()),
        );
    }
}

impl Drop for ChatSpan {
    fn drop(&mut self) {
        record_spending(&self.span, &self.spending);
        let cached = |tokens: u64| (tokens > 0).then(|| count(tokens));
        tracing::record_all!(
            self.span,
            gen_ai.usage.cache_read.input_tokens = cached(self.spending.usage.cache_read_tokens),
            gen_ai.usage.cache_write.input_tokens = cached(self.spending.usage.cache_write_tokens),
            regie.wait_ms = count(self.waited_ms),
            regie.run_ms = count(self.running_ms),
        );
        if let Some(kind) = self.failure {
            record_failure(&self.span, kind);
            self.record_finish("error");
        }
    }
}

/// One call with its retries, from when it starts to run.
#[derive(Debug)]
pub(crate) struct ToolSpan {
    pub(crate) span: Span,
    capture: bool,
}

impl ToolSpan {
    /// With `arguments`, the span shows them and the result.
    pub(crate) fn open(span_context: SpanContext<'_>, tool: &str, call_id: &str, arguments: Option<&Value>) -> Self {
        let Some(parent) = span_context.parent.id() else { return Self { span: Span::none(), capture: false } };
        let span = info_span!(
            target: "regie",
            parent: parent,
            "execute_tool",
            otel.name = format!("execute_tool {tool}"),
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = tool,
            gen_ai.tool.call.id = call_id,
            gen_ai.agent.name = span_context.agent,
            gen_ai.conversation.id = span_context.session,
            gen_ai.tool.call.arguments = arguments.map(|arguments| excerpt(&arguments.to_string(), content::MAX_CHARS).into_owned()),
            gen_ai.tool.call.result = Empty,
            mcp.method.name = Empty,
            regie.wait_ms = Empty,
            regie.run_ms = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        Self { span, capture: arguments.is_some() }
    }

    /// Records the MCP method of a dispatch, if it has one, and returns the `traceparent` to pass to the tool.
    pub(crate) fn dispatch(&self, mcp_method: Option<&str>) -> Option<String> {
        if let Some(method) = mcp_method {
            self.span.record("mcp.method.name", method);
        }
        propagation::traceparent(&self.span)
    }

    pub(crate) fn retry(&self, fault: CallFault) {
        if !self.span.is_none() {
            tracing::info!(target: "regie", parent: &self.span, { "error.type" = fault.as_str() }, "retry");
        }
    }

    pub(crate) fn close(&self, result: &ToolResult, fault: Option<CallFault>, waited: Duration, running: Duration) {
        if self.span.is_none() {
            return;
        }
        tracing::record_all!(
            self.span,
            regie.wait_ms = count(waited.as_millis()),
            regie.run_ms = count(running.as_millis())
        );
        match fault {
            Some(fault) => record_failure(&self.span, fault.as_str()),
            None if self.capture => {
                self.span.record("gen_ai.tool.call.result", &*excerpt(result.as_str(), content::MAX_CHARS));
            }
            None => {}
        }
    }
}
