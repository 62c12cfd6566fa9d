//! What is checked of a tool's settings and of its data, whatever its kind.

use serde_json::{Map, Value};

use super::select::Selection;
use super::{Preview, SetupError, Tool, ToolError};
use crate::schema::Schema;
use crate::template::{Formula, Template};
use crate::text::excerpt;
use crate::transcript::{ToolResult, ToolSpec};

const UNEXPECTED: &str = "the tool returned unexpected data";
const UNUSABLE: &str = "the tool returned unusable data";
const CONDITION_FAILED: &str = "the tool's `error_when` failed";

/// A step's data is kept in the journal. This leaves room for a command's largest output with every byte escaped.
const MAX_STEP_DATA_BYTES: usize = 64 << 20;

/// A tool's schemas and expressions, compiled once.
#[derive(Debug)]
pub(crate) struct ResultChecks {
    output: Option<Schema>,
    error_when: Option<Formula>,
    selection: Selection,
    pub(crate) preview: Option<Template>,
}

impl ResultChecks {
    pub(crate) fn compile(tool: &Tool) -> Result<Self, SetupError> {
        let Tool { spec, policy, .. } = tool;
        let invalid = |key: &str, error: &dyn std::fmt::Display| SetupError(format!("`{key}` is not valid: {error}"));

        check_settings(tool)?;
        let preview = match &policy.preview {
            Some(Preview::Template(source)) => Some(Template::new(source).map_err(|error| invalid("preview", &error))?),
            Some(Preview::Tool(other)) => {
                let is_harmless = other.policy.idempotent && !other.policy.approval;
                require(is_harmless, "its preview tool runs unasked, so that must be idempotent and need no approval")?;
                None
            }
            None => None,
        };
        Schema::compile(&spec.input_schema).map_err(|error| invalid("input_schema", &error))?;
        let output = policy.output_schema.as_ref().map(Schema::compile).transpose();
        let error_when = policy.error_when.as_deref().map(Formula::condition).transpose();
        Ok(Self {
            output: output.map_err(|error| invalid("output_schema", &error))?,
            error_when: error_when.map_err(|error| invalid("error_when", &error))?,
            selection: Selection::new(&policy.select),
            preview,
        })
    }

    /// Whether a call ran to its end, and failed only these checks. A journal shows that only in words.
    pub(crate) fn has_refused(failure: &ToolResult) -> bool {
        let Err(message) = failure.outcome() else { return false };
        [UNEXPECTED, UNUSABLE, CONDITION_FAILED].iter().any(|words| message.starts_with(words))
    }

    /// Whether there is more to do than [`check_text`](Self::check_text) does.
    pub(crate) fn needs_tree(&self) -> bool {
        self.error_when.is_some() || self.output.is_some() || !self.selection.keeps_all()
    }

    /// Checks data that its tool has serialised.
    pub(crate) fn check_text(&self, result: ToolResult) -> Result<ToolResult, ToolError> {
        crate::schema::check_depth_of_text(result.data().unwrap_or_default()).map_err(unusable)?;
        Ok(result)
    }

    /// Bounds data that is passed on whole.
    pub(crate) fn check_size(result: ToolResult) -> Result<ToolResult, ToolError> {
        if result.as_str().len() > MAX_STEP_DATA_BYTES {
            return Err(unusable(format!("it is larger than {} MiB", MAX_STEP_DATA_BYTES >> 20)));
        }
        Ok(result)
    }

    /// Checks a call's data, keeps the selected fields, and serialises it.
    pub(crate) fn shape(&self, mut data: Value) -> Result<ToolResult, ToolError> {
        crate::schema::check_depth(&data).map_err(unusable)?;
        // Output such as `12.50` is text, unless the schema asks for a number.
        if let (Some(schema), Value::String(text)) = (&self.output, &data)
            && let Ok(number) = text.parse().map(Value::Number)
            && schema.check(&data).is_err()
            && crate::json::rounded_decimals(text).next().is_none()
            && text.contains('.')
        {
            data = number;
        }
        if let Some(condition) = &self.error_when {
            check_error_when(condition, &data)?;
        }
        if let Some(schema) = &self.output {
            schema.check(&data).map_err(|why| ToolError::new(format!("{UNEXPECTED}: {why}")))?;
        }
        self.selection.apply(&mut data);
        Ok(ToolResult::success(&data))
    }
}

fn unusable(why: String) -> ToolError {
    ToolError::new(format!("{UNUSABLE}: {why}"))
}

fn check_settings(tool: &Tool) -> Result<(), SetupError> {
    let Tool { spec, policy, .. } = tool;
    require(ToolSpec::is_valid_name(&spec.name), "its name must be 1 to 64 letters, digits, `_` or `-`")?;
    require(spec.input_schema["type"] == "object", "`input_schema` must have the type \"object\"")?;
    require(policy.concurrency > 0, "`concurrency` must be at least 1")?;
    require(!policy.timeout.is_zero(), "`timeout` must be more than zero")?;
    require(policy.max_result_chars > 0, "`max_result_chars` must be at least 1")?;
    require(
        policy.idempotent || policy.max_retries == 0,
        "`max_retries` needs `idempotent = true`, since a retry runs the call again",
    )
}

fn require(condition: bool, message: &str) -> Result<(), SetupError> {
    if condition { Ok(()) } else { Err(SetupError(message.to_owned())) }
}

fn check_error_when(condition: &Formula, data: &Value) -> Result<(), ToolError> {
    let mut scope: Map<_, _> = data.as_object().cloned().unwrap_or_default();
    scope.insert("data".to_owned(), data.clone());
    match condition.holds(&scope.into()) {
        Ok(false) => Ok(()),
        Ok(true) => Err(ToolError::new(format!("the tool reported an error: {}", excerpt(&data.to_string(), 1000)))),
        Err(error) => Err(ToolError::new(format!("{CONDITION_FAILED}: {error}"))),
    }
}
