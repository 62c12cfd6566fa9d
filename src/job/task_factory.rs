//! Turns a row into a task.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::attacher::Attacher;
use crate::agent::BYTES_PER_TOKEN;
use crate::media::{AttachRoot, Attachment, MediaCount};
use crate::runtime::Task;
use crate::template::Template;

/// Makes the prompt from a task's fields, or says what is wrong with them.
pub(super) type PromptFn = dyn Fn(&Value) -> Result<String, String> + Send + Sync;

pub(super) struct CheckedTask {
    /// The bytes of its prompt, or for a workflow of its fields, with attachments counted as text of as many tokens.
    pub(super) size: u64,
    pub(super) attachments: Vec<Attachment>,
}

/// How a task's fields become a task of one agent or workflow.
#[derive(Clone)]
pub(crate) struct TaskFactory {
    pub(super) name: String,
    /// The fields that are used, as the job file spells them.
    pub(super) fields: Vec<String>,
    /// The properties of the agent's output schema.
    pub(crate) answer_fields: serde_json::Map<String, Value>,
    pub(super) prompt: Arc<PromptFn>,
    /// `None` if nothing is attached.
    pub(super) attacher: Option<Attacher>,
}

impl TaskFactory {
    /// It blocks if the factory [attaches](Self::attaches).
    pub(crate) fn task(&self, mut input: Value) -> Result<Task, String> {
        crate::schema::check_depth(&input)?;
        let attachments = self.attacher.as_ref().map(|attacher| attacher.attach(&mut input)).transpose()?;
        let task = Task::new((self.prompt)(&input)?).agent(&self.name).input(input);
        Ok(attachments.into_iter().flatten().fold(task, Task::attach))
    }

    pub(crate) fn attaches(&self) -> bool {
        self.attacher.is_some()
    }

    /// Has relative paths start in the `folder` of the tasks, which is also their root unless the job has one.
    pub(super) fn for_tasks_in(mut self, folder: &Path) -> Self {
        if let Some(attacher) = &mut self.attacher {
            let root = attacher.root.take().unwrap_or_else(|| AttachRoot::at(folder));
            attacher.root = Some(AttachRoot { start: folder.to_owned(), ..root });
        }
        self
    }

    /// Checks a task's fields and attachments, and leaves the fields as its result will have them. It blocks.
    pub(super) fn check(&self, input: &mut Value) -> Result<CheckedTask, String> {
        crate::schema::check_depth(input)?;
        let attachments =
            self.attacher.as_ref().map(|attacher| attacher.attach(input)).transpose()?.unwrap_or_default();
        let prompt = (self.prompt)(input)?;
        let text_bytes = if prompt.is_empty() { input.to_string().len() } else { prompt.len() };
        let size = text_bytes as u64 + MediaCount::of(&attachments).likely_tokens() * BYTES_PER_TOKEN;
        Ok(CheckedTask { size, attachments })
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
        // One prompt has no fields that could name a file.
        Self { prompt: Arc::new(prompt), attacher: None, ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

pub(super) fn render_prompt(template: &Template, input: &Value) -> Result<String, String> {
    let prompt = template.render(input).map_err(|error| format!("the prompt template fails: {error}"))?;
    if prompt.trim().is_empty() { Err("its prompt is empty".to_owned()) } else { Ok(prompt) }
}
