//! Turns a row into a task.

use std::sync::Arc;

use serde_json::Value;

use crate::runtime::Task;
use crate::template::Template;

/// Makes the prompt from a task's fields, or says what is wrong with them.
pub(super) type PromptFn = dyn Fn(&Value) -> Result<String, String> + Send + Sync;

/// How a task's fields become a task of one agent or workflow.
#[derive(Clone)]
pub(crate) struct TaskFactory {
    pub(super) name: String,
    /// The fields that are used, as the job file spells them.
    pub(super) fields: Vec<String>,
    /// The properties of the agent's output schema.
    pub(super) answer_fields: Vec<String>,
    pub(super) prompt: Arc<PromptFn>,
}

impl TaskFactory {
    pub(crate) fn task(&self, input: Value) -> Result<Task, String> {
        Ok(Task::new(self.check(&input)?).agent(&self.name).input(input))
    }

    /// Checks a task's fields, and returns its prompt.
    fn check(&self, input: &Value) -> Result<String, String> {
        crate::schema::check_depth(input)?;
        (self.prompt)(input)
    }

    /// Checks a task's fields, and returns the bytes of its prompt, or for a workflow of the fields.
    pub(super) fn size(&self, input: &Value) -> Result<u64, String> {
        let prompt = self.check(input)?;
        Ok(if prompt.is_empty() { input.to_string().len() } else { prompt.len() } as u64)
    }

    /// A task from a person's own words. They fill the template if that needs nothing else.
    pub(crate) fn message(&self, text: &str) -> Task {
        let input = serde_json::json!({"prompt": text});
        self.task(input.clone()).unwrap_or_else(|_| Task::new(text).agent(&self.name).input(input))
    }

    /// A copy that falls back on a task's `prompt` field where the template cannot be filled.
    pub(super) fn lenient(&self) -> Self {
        let strict = Arc::clone(&self.prompt);
        let prompt = move |input: &Value| match (strict(input), input["prompt"].as_str()) {
            (Err(_), Some(text)) if !text.trim().is_empty() => Ok(text.to_owned()),
            (rendered, _) => rendered,
        };
        Self { prompt: Arc::new(prompt), ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

pub(super) fn render_prompt(template: &Template, input: &Value) -> Result<String, String> {
    let prompt = template.render(input).map_err(|error| format!("the prompt template fails: {error}"))?;
    if prompt.trim().is_empty() { Err("its prompt is empty".to_owned()) } else { Ok(prompt) }
}
