//! A tool's declaration and policy.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::handler::DEFAULT_RESULT_CHARS;
use super::{TextHandler, ToolHandler};
use crate::limit::Rate;
use crate::transcript::ToolSpec;

/// A tool: what the model is told, the handler that does the work, and the limits around it.
///
/// Clones are the same tool. All agents that hold one share its limits and its workers.
///
/// ```
/// use std::time::Duration;
/// use regie::{Rate, tool::Tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Place {
///     /// The name of a city.
///     city: String,
/// }
///
/// let weather = Tool::function("get_weather", "Current weather in a city.", |place: Place, _| async move {
///     Ok(format!("Sunny in {}", place.city))
/// })
/// .timeout(Duration::from_secs(5))
/// .rate(Rate::per_second(10.0));
/// assert_eq!(weather.spec().input_schema["required"][0], "city");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    pub(crate) spec: ToolSpec,
    pub(crate) handler: Arc<dyn ToolHandler>,
    /// The same handler, if it is one.
    pub(crate) text_handler: Option<Arc<dyn TextHandler>>,
    pub(crate) policy: Policy,
    /// The MCP method behind it, which its spans name.
    pub(crate) mcp_method: Option<&'static str>,
    pub(crate) backend: Option<Arc<Backend>>,
}

/// A server behind several tools. They share its health and its limits.
#[derive(Clone, Debug)]
pub(crate) struct Backend {
    /// How messages name it.
    pub(crate) name: String,
    pub(crate) rate: Option<Rate>,
    pub(crate) concurrency: Option<usize>,
}

/// What a failed call means for its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnError {
    /// The model is told, and continues.
    #[default]
    Tell,
    /// The task fails as [`tool`](crate::FailureKind::Tool).
    Fail,
}

/// Everything about a tool that the model is not told.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    pub(crate) timeout: Duration,
    pub(crate) rate: Option<Rate>,
    pub(crate) concurrency: usize,
    pub(crate) select: Vec<String>,
    pub(crate) output_schema: Option<Value>,
    pub(crate) error_when: Option<String>,
    pub(crate) max_result_chars: usize,
    pub(crate) summarizer: Option<String>,
    pub(crate) idempotent: bool,
    pub(crate) max_retries: u32,
    pub(crate) waits_for_recovery: bool,
    /// Whether the model chooses the host, so that a call which fails alone is no sign of an outage.
    pub(crate) has_many_hosts: bool,
    pub(crate) on_error: OnError,
    pub(crate) approval: bool,
    pub(crate) preview: Option<Preview>,
}

/// How a person is shown what a call will do.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Preview {
    Template(String),
    Tool(Box<Tool>),
}

impl Tool {
    /// A tool whose arguments follow `input_schema` and whose work `handler` does.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        handler: impl ToolHandler,
    ) -> Self {
        let mut input_schema = input_schema;
        if let Some(schema) = input_schema.as_object_mut() {
            // Providers insist on both, even where JSON Schema does not.
            schema.entry("type").or_insert("object".into());
            schema.entry("properties").or_insert(Value::Object(Default::default()));
        }
        let policy = Policy {
            timeout: Duration::from_secs(30),
            rate: None,
            concurrency: 64,
            select: Vec::new(),
            output_schema: None,
            error_when: None,
            max_result_chars: DEFAULT_RESULT_CHARS,
            summarizer: None,
            idempotent: false,
            max_retries: 0,
            waits_for_recovery: true,
            has_many_hosts: false,
            on_error: OnError::Tell,
            approval: false,
            preview: None,
        };
        let spec = ToolSpec { name: name.into(), description: description.into(), input_schema };
        Self { spec, handler: Arc::new(handler), text_handler: None, policy, mcp_method: None, backend: None }
    }

    /// What the model is told.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// Replaces the description.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.spec.description = description.into();
        self
    }

    /// Bounds one attempt's running time; waiting for the tool's limits does not count. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// Paces the calls of all agents evenly.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.policy.rate = Some(rate);
        self
    }

    /// Bounds the calls that run at once, over all agents. Default: 64.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.policy.concurrency = calls;
        self
    }

    /// Keeps only these fields of the data. A path such as `days.sky` crosses arrays.
    pub fn select<S: Into<String>>(mut self, paths: impl IntoIterator<Item = S>) -> Self {
        self.policy.select = paths.into_iter().map(Into::into).collect();
        self
    }

    /// Which fields its data can have.
    pub(crate) fn data_shape(&self) -> crate::template::Shape {
        use crate::template::Shape;
        self.policy.output_schema.clone().filter(|_| self.policy.select.is_empty()).map_or(Shape::Any, Shape::Schema)
    }

    /// Fails a call whose data, before [`select`](Self::select), breaks this JSON Schema.
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.policy.output_schema = Some(schema);
        self
    }

    /// Fails a call when this Jinja expression is true of its data, as in `data.status == "error"`.
    /// The fields of an object may also be named without `data.`.
    pub fn error_when(mut self, expression: impl Into<String>) -> Self {
        self.policy.error_when = Some(expression.into());
        self
    }

    /// Cuts the serialised data that a model reads to this many characters. A workflow's step gets all of it.
    /// Default: 8,000.
    pub fn max_result_chars(mut self, chars: usize) -> Self {
        self.policy.max_result_chars = chars;
        self
    }

    /// Has the named agent condense data that is too long, at the task's expense, instead of cutting it.
    /// [`Agent::summarizer`](crate::Agent::summarizer) makes such an agent.
    pub fn summarize_with(mut self, agent: impl Into<String>) -> Self {
        self.policy.summarizer = Some(agent.into());
        self
    }

    /// Declares that a call is safe to run again, as after a crash. Default: false.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.policy.idempotent = idempotent;
        self
    }

    /// Tries again after a timeout or a [transient](super::ToolError::transient) failure. The tool
    /// must be idempotent. Default: 0.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.policy.max_retries = retries;
        self
    }

    /// With `false`, no failure is taken for an outage, a rate limit or a bad key: each one is its call's own, and
    /// nothing waits. Default: true.
    pub fn wait_for_recovery(mut self, wait: bool) -> Self {
        self.policy.waits_for_recovery = wait;
        self
    }

    /// Sets what happens when the tool fails. Invalid arguments and denied calls always go back to the model.
    pub fn on_error(mut self, action: OnError) -> Self {
        self.policy.on_error = action;
        self
    }

    /// Has a person decide each call before it runs. Default: false.
    pub fn approval(mut self, required: bool) -> Self {
        self.policy.approval = required;
        self
    }

    /// Shows the person who approves a call this Jinja template, filled with its arguments.
    pub fn preview(mut self, template: impl Into<String>) -> Self {
        self.policy.preview = Some(Preview::Template(template.into()));
        self
    }

    /// Shows the person who approves a call what `tool` returns for the same arguments. It runs
    /// unasked, so it must be idempotent and need no approval.
    pub fn preview_with(mut self, tool: Tool) -> Self {
        self.policy.preview = Some(Preview::Tool(Box::new(tool)));
        self
    }
}

impl PartialEq for Tool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.handler, &other.handler) && self.spec == other.spec && self.policy == other.policy
    }
}

crate::text::debug_only!(Tool, spec, policy);
