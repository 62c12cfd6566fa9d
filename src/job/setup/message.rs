//! Turns a person's message into a task. It goes through the agent's prompt template wherever it can.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::task_factory::TaskFactory;
use crate::agent::{Record, Start};
use crate::runtime::Task;
use crate::store::{Archive, StoreError, TaskFilter};
use crate::text::list;

/// A person's own words, as opposed to an object of fields.
pub(crate) struct UserMessage<'a> {
    pub(crate) text: &'a str,
    /// If so, they take the place of those that `attach` would name.
    pub(crate) has_attachments: bool,
    /// How the [first task](session_opening) of its session started, if there is one.
    pub(crate) opening: Option<&'a Start>,
}

pub(crate) fn session_opening(archive: &Archive, session: &str) -> Result<Option<Start>, StoreError> {
    let filter = TaskFilter { session: Some(session.to_owned()), limit: Some(1), ..TaskFilter::default() };
    let Some(first) = archive.tasks(&filter)?.pop() else { return Ok(None) };
    Ok(archive.records(&first.id)?.iter().find_map(Record::task_start).cloned())
}

impl TaskFactory {
    /// Whether a task has any field but `prompt`. Only then does the opening of a message's session matter.
    pub(crate) fn has_own_fields(&self) -> bool {
        self.fields.iter().any(|field| field != "prompt")
    }

    /// The message fills the template. It goes as it is if the template needs several fields, or if its session began
    /// with the template's fields, so that it is a reply within that conversation. It blocks if the factory
    /// [opens files](Self::opens_files).
    pub(crate) fn task_for_message(&self, message: &UserMessage<'_>) -> Result<Task, String> {
        let &UserMessage { text, has_attachments, opening } = message;
        let began_with_fields = |start: &Start| *start.agent == self.name && start.input.get("prompt").is_none();
        if opening.is_some_and(began_with_fields) || self.needs_several_fields() {
            return Ok(self.message_as_it_is(text));
        }
        let task = self.fill(text).and_then(|(input, prompt)| {
            let mut task = match self.task(input.clone()) {
                Err(_) if has_attachments => Task::new("").agent(&self.name).input(input),
                task => task?,
            };
            task.start.prompt = prompt.into();
            Ok(task)
        });
        match task {
            Err(_) if opening.is_some() => Ok(self.message_as_it_is(text)),
            task => task.map_err(|why| self.refusal(&why)),
        }
    }

    /// Whether a message becomes something else than the prompt, or than a workflow's field of that name.
    pub(crate) fn has_template(&self) -> bool {
        self.has_own_fields()
            || (self.workflow.is_none() && self.prompt_of(&json!({"prompt": "?"})).as_deref() != Ok("?"))
    }

    /// Whether no message can fill an agent's template. A workflow has no prompt that a message could stand in for.
    pub(crate) fn needs_several_fields(&self) -> bool {
        let has_several = self.fields.iter().any(|field| *field != self.fields[0]);
        self.workflow.is_none() && has_several && self.fill("text").is_err()
    }

    /// What the model is sent for `text`.
    pub(crate) fn prompt_for_message(&self, text: &str) -> Result<String, String> {
        self.fill(text).map(|(_, prompt)| prompt).map_err(|why| self.refusal(&why))
    }

    /// Whether [`Self::message_as_it_is`] would send `text` without the template.
    pub(crate) fn skips_template(&self, text: &str) -> bool {
        self.prompt_of(&json!({"prompt": text})).is_err()
    }

    /// The fields and the prompt. The text is the field `prompt`, and also the one field that the template needs.
    fn fill(&self, text: &str) -> Result<(Value, String), String> {
        let with_field = |field: &str| {
            let input_of = |text: &str| {
                let mut input = json!({"prompt": text});
                input[field] = text.into();
                input
            };
            let prompt = self.prompt_of(&input_of(text)).ok()?;
            // A field that only switches a part of the template on would not bring the text to the model.
            let other = self.prompt_of(&input_of(&format!("Not {text}")));
            let is_used =
                if prompt.is_empty() { self.prompt_of(&json!({})).is_err() } else { other.as_ref() != Ok(&prompt) };
            is_used.then(|| (input_of(text), prompt))
        };
        if let Some(filled) = with_field("prompt") {
            return Ok(filled);
        }
        let fields: BTreeSet<_> = self.fields.iter().map(String::as_str).collect();
        let mut filled: Vec<_> = fields.iter().copied().filter_map(with_field).collect();
        // A template that asks for `prompt` and for another field must not get the same text for both.
        if filled.len() == 1 && !fields.contains("prompt") {
            return Ok(filled.remove(0));
        }
        let input = json!({"prompt": text});
        match self.prompt_of(&input)? {
            // A workflow has no prompt of its own.
            prompt if prompt.is_empty() => Ok((input, prompt)),
            // The template has no place for the text.
            prompt => Ok((input, format!("{}\n\n{text}", prompt.trim_end()))),
        }
    }

    fn refusal(&self, why: &str) -> String {
        let fields: BTreeSet<_> = self.fields.iter().map(|field| format!("`{field}`")).collect();
        format!(
            "one message cannot fill the fields of `{}` ({}): {why}. Give them as a row of a task file or as the \
             `input` object of /v1/tasks, or use a template with one field",
            self.name,
            list(fields)
        )
    }
}
