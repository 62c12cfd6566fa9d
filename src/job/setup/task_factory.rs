//! Turns a row into a task.

use std::cell::LazyCell;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::attacher::Attacher;
use crate::agent::{BASE, BYTES_PER_TOKEN, Origin, Start, TaskError};
use crate::job::eval::Unseen;
use crate::media::{self, AttachRoot, Attachment, Documents, FileLog, MediaCount};
use crate::model::Price;
use crate::runtime::Task;
use crate::store::sqlite::format::fingerprint;
use crate::template::{Data, Fields, Files, Shape, Template};
use crate::workflow::Inputs;

/// Makes the prompt from a task's fields, or says what is wrong with them.
pub(crate) type PromptFn = dyn Fn(&Value, &Files) -> Result<String, String> + Send + Sync;

pub(crate) struct CheckedTask {
    /// The bytes of its prompt, or for a workflow of its fields, with attachments counted as text of as many tokens.
    pub(crate) size: u64,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) origin: Origin,
}

/// How a task's fields become a task of one agent or workflow.
#[derive(Clone)]
pub(crate) struct TaskFactory {
    pub(crate) name: String,
    /// `None` for the job as it is written.
    pub(crate) variant: Option<Arc<str>>,
    /// The digest of the identity of its job or variant, for a run over rows.
    pub(crate) job: Option<i64>,
    /// Of the agent's model, on its tier. `None` for a workflow.
    pub(crate) price: Option<Price>,
    /// The fields that are used, as the job file spells them.
    pub(crate) fields: Vec<String>,
    /// A hash of the templates that read them.
    pub(crate) templates: i64,
    /// The properties of the agent's output schema.
    pub(crate) answer_fields: serde_json::Map<String, Value>,
    /// It depends on other agents, and so is set once all are known.
    pub(crate) answer_shape: Shape,
    pub(crate) prompt: Arc<PromptFn>,
    /// `None` if nothing is attached.
    pub(crate) attacher: Option<Attacher>,
    /// Where paths may lead. Without one, only bytes can be attached.
    pub(crate) root: Option<AttachRoot>,
    /// Whether a template calls `read`.
    pub(crate) reads_files: bool,
    pub(crate) workflow: Option<Arc<Inputs>>,
    /// The fields that some row must have, besides those without which a row is bad.
    pub(crate) columns: Unseen,
}

/// What a task is made of, besides its fields.
struct Parts {
    prompt: String,
    attachments: Vec<Attachment>,
    /// The files that were read for it.
    documents: Documents,
}

impl TaskFactory {
    /// It blocks if the factory [opens files](Self::opens_files).
    pub(crate) fn task(&self, mut input: Value) -> Result<Task, String> {
        let parts = self.parts(&mut input)?;
        Ok(self.assemble(input, parts))
    }

    /// The same for a row, whose task records what it asks.
    pub(crate) fn task_of_row(&self, mut input: Value) -> Result<Task, String> {
        let parts = self.parts(&mut input)?;
        let origin = self.origin(&input, &parts);
        let mut task = self.assemble(input, parts);
        task.start.origin = Some(origin);
        Ok(task)
    }

    fn assemble(&self, input: Value, Parts { prompt, attachments, documents }: Parts) -> Task {
        let mut task = Task::new(prompt).agent(&self.name).input(input);
        task.start.variant.clone_from(&self.variant);
        task.start.document_digests = media::digests_of(&documents);
        // An agent has them in its prompt.
        if self.workflow.is_some() {
            task.start.documents = documents;
        }
        attachments.into_iter().fold(task, Task::attach)
    }

    /// Leaves the fields as the task's result will have them.
    fn parts(&self, input: &mut Value) -> Result<Parts, String> {
        crate::schema::check_depth(input)?;
        let attach = |attacher: &Attacher| attacher.attach(input, self.root.as_ref(), &self.files());
        let attachments = self.attacher.as_ref().map(attach).transpose()?.unwrap_or_default();
        self.parts_with(input, attachments)
    }

    fn parts_with(&self, input: &Value, attachments: Vec<Attachment>) -> Result<Parts, String> {
        if !self.reads_files {
            return Ok(Parts { prompt: (self.prompt)(input, &Files::NONE)?, attachments, documents: Documents::new() });
        }
        let log = FileLog::new(self.files());
        if let Some(workflow) = &self.workflow {
            workflow.read_ahead(input, &log)?;
        }
        Ok(Parts { prompt: (self.prompt)(input, log.files())?, attachments, documents: log.into_documents() })
    }

    /// It blocks if the template reads files.
    pub(crate) fn prompt_of(&self, input: &Value) -> Result<String, String> {
        (self.prompt)(input, &self.files())
    }

    fn files(&self) -> Files {
        if self.reads_files { media::files(Documents::new(), self.root.clone()) } else { Files::NONE }
    }

    /// Hashes all that models and tools get from a row. The row has changed only if this question has.
    fn origin(&self, input: &Value, Parts { prompt, attachments, documents }: &Parts) -> Origin {
        // A workflow has no prompt, and reads the fields and the documents as it goes.
        let read_later = if prompt.is_empty() { self.fields.as_slice() } else { &[] };
        let row = LazyCell::new(|| Data::row(input));
        let field = |name: &String| Some((name.clone(), row.get(name)?.to_json().ok()?));
        let fields: Map<_, _> = read_later.iter().filter_map(field).collect();
        let digests: Vec<_> = attachments.iter().map(Attachment::digest).collect();
        let texts: Vec<_> = media::digests_of(documents).into_values().collect();
        let documents = (!texts.is_empty()).then(|| fingerprint(&json!(texts)));
        let question = json!([xxh3_64(prompt.as_bytes()), fields, digests, documents.filter(|_| prompt.is_empty())]);
        Origin { templates: self.templates, question: fingerprint(&question), documents, job: self.job }
    }

    /// The question of a stored task. If other templates made the task, it is what these make of the same row, so
    /// that a change of the job is not taken for one of every row. `None` if they cannot use that row, or if its
    /// files have changed.
    pub(crate) fn question_of(&self, start: &Start) -> Option<i64> {
        self.question_with(start, &Value::Null)
    }

    /// The same, where `row` supplies the fields that the stored row lacks, which only the new templates can have read.
    pub(crate) fn question_with(&self, start: &Start, row: &Value) -> Option<i64> {
        if let Some(origin) = start.origin.filter(|origin| origin.templates == self.templates) {
            return Some(origin.question);
        }
        let mut input = start.input.clone();
        // Without an origin it is not known that the templates are new.
        if let (Some(_), Some(stored), Some(row)) = (start.origin, input.as_object_mut(), row.as_object()) {
            let known = Data::row(&start.input);
            stored.extend(
                row.iter()
                    .filter(|(name, _)| known.get(name).is_none())
                    .map(|(name, value)| (name.clone(), value.clone())),
            );
        }
        let now = self.origin(&input, &self.parts_with(&input, start.attachments.clone()).ok()?);
        let documents = start.origin.and_then(|origin| origin.documents).zip(now.documents);
        documents.is_none_or(|(before, now)| before == now).then_some(now.question)
    }

    pub(crate) fn attaches(&self) -> bool {
        self.attacher.is_some()
    }

    pub(crate) fn opens_files(&self) -> bool {
        self.attaches() || self.reads_files
    }

    /// Has relative paths start in the `folder` of the tasks.
    pub(crate) fn for_tasks_in(self, folder: &Path) -> Self {
        Self { root: Some(AttachRoot::for_tasks_in(folder, self.root)), ..self }
    }

    /// Checks a task's fields and files, and leaves the fields as its result will have them. It blocks.
    pub(crate) fn check(&self, input: &mut Value) -> Result<CheckedTask, String> {
        let parts = self.parts(input)?;
        let text_bytes = match parts.prompt.len() {
            0 => input.to_string().len() + parts.documents.values().map(|text| text.len()).sum::<usize>(),
            length => length,
        };
        let size = text_bytes as u64 + MediaCount::of(&parts.attachments).likely_tokens() * BYTES_PER_TOKEN;
        Ok(CheckedTask { size, origin: self.origin(input, &parts), attachments: parts.attachments })
    }

    /// A task from a person's own words. They fill the template if that needs nothing else.
    pub(crate) fn message_as_it_is(&self, text: &str) -> Task {
        let input = serde_json::json!({"prompt": text});
        self.task(input.clone()).unwrap_or_else(|_| Task::new(text).agent(&self.name).input(input))
    }

    /// A copy that falls back on a task's `prompt` field where the template cannot be filled.
    pub(crate) fn lenient(&self) -> Self {
        let strict = Arc::clone(&self.prompt);
        let prompt = move |input: &Value, files: &Files| match (strict(input, files), input["prompt"].as_str()) {
            (Err(_), Some(text)) if !text.trim().is_empty() => Ok(text.to_owned()),
            (rendered, _) => rendered,
        };
        // One prompt has no fields that could name a file.
        Self { prompt: Arc::new(prompt), attacher: None, columns: Unseen::default(), ..self.clone() }
    }

    pub(crate) fn variant_name(&self) -> Arc<str> {
        self.variant.clone().unwrap_or_else(|| BASE.into())
    }

    /// A task that fails without running.
    pub(crate) fn bad_task(&self, input: Value, why: impl std::fmt::Display) -> Task {
        let mut task = Task::new("").agent(&self.name).input(input).failing(TaskError::bad_task(why));
        task.start.variant.clone_from(&self.variant);
        task
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

pub(crate) fn render_prompt(template: &Template, input: &Value, files: &Files) -> Result<String, String> {
    let prompt = template
        .render_in(&Data::row(input).with_files(files))
        .map_err(|error| format!("the prompt template fails: {error}"))?;
    if prompt.trim().is_empty() { Err("its prompt is empty".to_owned()) } else { Ok(prompt) }
}
