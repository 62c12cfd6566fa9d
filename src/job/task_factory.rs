//! Turns a row into a task.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::attacher::Attacher;
use super::unseen::Unseen;
use crate::agent::BYTES_PER_TOKEN;
use crate::media::{self, AttachRoot, Attachment, Documents, MediaCount};
use crate::runtime::Task;
use crate::template::{Data, Files, Template};
use crate::workflow::Inputs;

/// Makes the prompt from a task's fields, or says what is wrong with them.
pub(super) type PromptFn = dyn Fn(&Value, &Files) -> Result<String, String> + Send + Sync;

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
    /// Where paths may lead. Without one, only bytes can be attached.
    pub(super) root: Option<AttachRoot>,
    /// Whether a template calls `read`.
    pub(super) reads_files: bool,
    pub(super) workflow: Option<Arc<Inputs>>,
    /// The fields that some row must have, besides those without which a row is bad.
    pub(super) columns: Unseen,
}

/// What a task is made of, besides its fields.
struct Parts {
    prompt: String,
    attachments: Vec<Attachment>,
    documents: Documents,
}

impl TaskFactory {
    /// It blocks if the factory [opens files](Self::opens_files).
    pub(crate) fn task(&self, mut input: Value) -> Result<Task, String> {
        let Parts { prompt, attachments, documents } = self.parts(&mut input)?;
        let task = Task::new(prompt).agent(&self.name).input(input).documents(documents);
        Ok(attachments.into_iter().fold(task, Task::attach))
    }

    /// Leaves the fields as the task's result will have them.
    fn parts(&self, input: &mut Value) -> Result<Parts, String> {
        crate::schema::check_depth(input)?;
        let mut documents = Documents::new();
        if let Some(workflow) = self.workflow.as_ref().filter(|_| self.reads_files) {
            documents = workflow.documents_in(input, &self.files(&documents))?;
        }
        let files = self.files(&documents);
        let attachments = self.attacher.as_ref().map(|attacher| attacher.attach(input, self.root.as_ref(), &files));
        let attachments = attachments.transpose()?.unwrap_or_default();
        Ok(Parts { prompt: (self.prompt)(input, &files)?, attachments, documents })
    }

    /// It blocks if the template reads files.
    pub(super) fn prompt_of(&self, input: &Value) -> Result<String, String> {
        (self.prompt)(input, &self.files(&Documents::new()))
    }

    fn files(&self, known: &Documents) -> Files {
        if self.reads_files { media::files(known.clone(), self.root.clone()) } else { Files::NONE }
    }

    /// The spellings that a table's columns are to take.
    pub(super) fn wanted_columns(&self) -> Vec<String> {
        let all: indexmap::IndexSet<_> = self.fields.iter().map(String::as_str).chain(self.columns.fields()).collect();
        all.into_iter().map(str::to_owned).collect()
    }

    pub(crate) fn attaches(&self) -> bool {
        self.attacher.is_some()
    }

    pub(crate) fn opens_files(&self) -> bool {
        self.attaches() || self.reads_files
    }

    /// Has relative paths start in the `folder` of the tasks.
    pub(super) fn for_tasks_in(self, folder: &Path) -> Self {
        Self { root: Some(AttachRoot::for_tasks_in(folder, self.root)), ..self }
    }

    /// Checks a task's fields and files, and leaves the fields as its result will have them. It blocks.
    pub(super) fn check(&self, input: &mut Value) -> Result<CheckedTask, String> {
        let Parts { prompt, attachments, documents } = self.parts(input)?;
        let text_bytes = match prompt.len() {
            0 => input.to_string().len() + documents.values().map(|text| text.len()).sum::<usize>(),
            length => length,
        };
        let size = text_bytes as u64 + MediaCount::of(&attachments).likely_tokens() * BYTES_PER_TOKEN;
        Ok(CheckedTask { size, attachments })
    }

    /// A task from a person's own words. They fill the template if that needs nothing else.
    pub(crate) fn message_as_it_is(&self, text: &str) -> Task {
        let input = serde_json::json!({"prompt": text});
        self.task(input.clone()).unwrap_or_else(|_| Task::new(text).agent(&self.name).input(input))
    }

    /// A copy that falls back on a task's `prompt` field where the template cannot be filled.
    pub(super) fn lenient(&self) -> Self {
        let strict = Arc::clone(&self.prompt);
        let prompt = move |input: &Value, files: &Files| match (strict(input, files), input["prompt"].as_str()) {
            (Err(_), Some(text)) if !text.trim().is_empty() => Ok(text.to_owned()),
            (rendered, _) => rendered,
        };
        // One prompt has no fields that could name a file.
        Self { prompt: Arc::new(prompt), attacher: None, columns: Unseen::default(), ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

pub(super) fn render_prompt(template: &Template, input: &Value, files: &Files) -> Result<String, String> {
    let prompt = template
        .render_in(&Data::new(input).with_files(files))
        .map_err(|error| format!("the prompt template fails: {error}"))?;
    if prompt.trim().is_empty() { Err("its prompt is empty".to_owned()) } else { Ok(prompt) }
}
