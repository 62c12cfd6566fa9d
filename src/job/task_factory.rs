//! Turns a row into a task.

use std::sync::Arc;

use serde_json::Value;

use crate::runtime::Task;
use crate::template::Template;

pub(super) type Prompter = dyn Fn(&Value) -> Result<String, String> + Send + Sync;

/// How a task's fields become a task of one agent or workflow.
#[derive(Clone)]
pub(crate) struct TaskFactory {
    pub(super) name: String,
    /// The fields that are used, as the job file spells them.
    pub(super) fields: Vec<String>,
    /// The properties of the agent's output schema.
    pub(super) answer_fields: Vec<String>,
    pub(super) prompt: Arc<Prompter>,
}

impl TaskFactory {
    pub(crate) fn task(&self, input: Value) -> Result<Task, String> {
        Ok(Task::new(self.check(&input)?).agent(&self.name).input(input))
    }

    /// Returns the prompt.
    pub(super) fn check(&self, input: &Value) -> Result<String, String> {
        crate::schema::check_depth(input)?;
        (self.prompt)(input)
    }

    /// A task from a person's own words. They fill the template if that needs nothing else.
    #[cfg(feature = "server")]
    pub(crate) fn message(&self, text: &str) -> Task {
        let input = serde_json::json!({"prompt": text});
        self.task(input.clone()).unwrap_or_else(|_| Task::new(text).agent(&self.name).input(input))
    }

    /// The same, but a task that lacks the template's fields is its `prompt` alone.
    pub(super) fn lenient(&self) -> Self {
        let strict = Arc::clone(&self.prompt);
        let prompt = move |input: &Value| {
            strict(input).or_else(|why| {
                input["prompt"].as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned).ok_or(why)
            })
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
