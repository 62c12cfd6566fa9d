//! A store's conversations, in the shape of OpenAI's chat fine-tuning files.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::Arc;

use serde_json::{Value, json};

use super::condition::Condition;
use crate::agent::{Conversation, Declaration, Event, Record, TaskKey, TaskState};
use crate::job::error::{JobError, Result, unknown};
use crate::media::{Contents, data_url};
use crate::report::Scoreboard;
use crate::store::Archive;
use crate::transcript::{Message, Reply};

/// Writes a line `{"id", "messages", "tools"}` for each completed task: its last attempt that ended, as the model last saw it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Export {
    condition: Option<String>,
    step: Option<String>,
}

/// What an [`Export`] wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The lines.
    pub conversations: u64,
    /// Those among them that lack their system prompt and tools, since the run that had them did not keep them.
    pub without_prompts: u64,
    /// The duplicates that have no line, since the row that ran in their place is no longer among the rows.
    pub without_original: u64,
}

impl Export {
    /// Takes only the tasks whose result line meets this Jinja expression.
    pub fn only(mut self, condition: impl Into<String>) -> Self {
        self.condition = Some(condition.into());
        self
    }

    /// Takes the conversations of this step of a workflow. Each item or round has a line, with the id `TASK/STEP[N]`
    /// or `TASK/STEP#N`.
    pub fn step(mut self, name: impl Into<String>) -> Self {
        self.step = Some(name.into());
        self
    }

    /// Writes the lines in order of id. It blocks. A reader that leaves early is no error.
    ///
    /// # Errors
    ///
    /// If the condition or the step is not valid, the store cannot be read, or `out` cannot be written.
    pub fn write(&self, archive: &Archive, out: impl Write) -> Result<Exported> {
        let _snapshot = archive.snapshot()?;
        let condition = self.condition.as_deref().map(|source| compile(source, archive)).transpose()?;
        let out = io::BufWriter::new(out);
        let mut writer = Writer { archive, out, exported: Exported::default(), has_reader_left: false };
        let mut steps_seen = BTreeSet::new();
        let written = archive.for_each_result(|task, line| -> Result<()> {
            let line: Value = serde_json::from_str(line).map_err(JobError::new)?;
            if !line["error"].is_null() {
                return Ok(());
            }
            if let Some(condition) = &condition
                && !condition.holds(line, false).map_err(JobError::new)?
            {
                return Ok(());
            }
            let Some((ran, state)) = conversations_of(archive, task)? else {
                writer.exported.without_original += 1;
                return Ok(());
            };
            // The task of a workflow has no conversation of its own, so its steps are noted instead.
            if self.step.is_none() && writer.write_branch(task, &ran, &state, None)? {
                return Ok(());
            }
            for (branch, its_step) in agent_branches(&state) {
                if self.step.as_deref() == Some(its_step) {
                    let id = if branch == its_step { task.to_owned() } else { format!("{task}/{branch}") };
                    writer.write_branch(&id, &ran, &state, Some(branch))?;
                }
                steps_seen.insert(its_step.to_owned());
            }
            Ok(())
        });
        match written.and_then(|()| writer.out.flush().map_err(|error| writer.unwritable(&error))) {
            Err(_) if writer.has_reader_left => Ok(writer.exported),
            written => written.and_then(|()| self.check_step(writer.exported, &steps_seen)),
        }
    }

    fn check_step(&self, exported: Exported, steps_seen: &BTreeSet<String>) -> Result<Exported> {
        match &self.step {
            _ if exported.conversations > 0 => Ok(exported),
            Some(step) => {
                Err(JobError::new(format!("no conversation was found: {}", unknown("step", step, steps_seen))))
            }
            None if steps_seen.is_empty() => Ok(exported),
            None => Err(JobError::new(format!(
                "a workflow has no conversation of its own; name one of its steps with --step: {}",
                crate::text::list(steps_seen)
            ))),
        }
    }
}

/// The id and the state of the task whose conversations gave `task` its result. For a duplicate that is another.
fn conversations_of(archive: &Archive, task: &str) -> Result<Option<(Arc<str>, TaskState)>> {
    let state = archive.state(task)?.up_to_result();
    let Some(original) = state.original() else { return Ok(Some((task.into(), state))) };
    let id = TaskKey { row: original.row.as_str().into(), ..archive.key_of(task)? }.id();
    Ok(archive.state(&id)?.up_to_attempt(original.nonce).map(|state| (id, state)))
}

fn compile(source: &str, archive: &Archive) -> Result<Condition> {
    let scores = Scoreboard::of(archive)?.score_names();
    let output = archive.manifest()?.answer_shape;
    let scores: Vec<_> = scores.iter().map(String::as_str).collect();
    let condition = Condition::new(source, output.as_ref(), &scores, archive)?;
    condition.columns().check_inputs(archive)?;
    Ok(condition)
}

/// The branches directly beneath the task's own in which an agent was asked, before any judge, each with its step.
fn agent_branches(state: &TaskState) -> impl Iterator<Item = (&str, &str)> {
    state.own_work().iter().filter_map(|record| match (&record.event, &record.branch) {
        (Event::Started(start), Some(path)) if start.call.is_none() => Some((&**path, path.step()?)),
        _ => None,
    })
}

struct Writer<'a, W: Write> {
    archive: &'a Archive,
    out: io::BufWriter<W>,
    exported: Exported,
    has_reader_left: bool,
}

impl<W: Write> Writer<'_, W> {
    fn unwritable(&mut self, error: &io::Error) -> JobError {
        self.has_reader_left = error.kind() == io::ErrorKind::BrokenPipe;
        JobError::new(format!("the export cannot be written: {error}"))
    }

    /// Returns false if the branch has no reply, or has failed.
    fn write_branch(&mut self, id: &str, task: &str, state: &TaskState, branch: Option<&str>) -> Result<bool> {
        let attempt = state.attempt();
        let is_own = |record: &&Record| record.branch.as_deref() == branch;
        let last_reply =
            attempt.iter().rposition(|record| is_own(&record) && matches!(record.event, Event::Replied { .. }));
        let Some(last_reply) = last_reply else { return Ok(false) };
        if state.end(branch).is_none_or(|end| end.outcome.is_err()) {
            return Ok(false);
        }
        let conversation = Conversation::replay(state.branch(branch));
        let agent = conversation.agent.as_deref().unwrap_or_default();
        let variant = state.start_of(None).and_then(|start| start.variant.clone());
        let declaration = self.archive.declaration_at(
            agent,
            variant.as_deref(),
            task,
            state.records().len() - attempt.len() + last_reply,
        )?;
        self.exported.conversations += 1;
        self.exported.without_prompts += u64::from(declaration.is_none());
        let mut contents = Contents::new();
        for attachment in conversation.messages.iter().flat_map(Message::attachments) {
            contents.extend(
                self.archive.attachment(attachment.digest())?.map(|content| (attachment.key(), content.into())),
            );
        }
        let line = chat_line(id, &declaration.unwrap_or_default(), &conversation.messages, &contents);
        writeln!(self.out, "{line}").map_err(|error| self.unwritable(&error))?;
        Ok(true)
    }
}

fn chat_line(id: &str, declaration: &Declaration, conversation: &[Message], contents: &Contents) -> Value {
    let mut messages = Vec::new();
    if let Some(system) = &declaration.system {
        messages.push(json!({"role": "system", "content": system}));
    }
    let mut call_ids = Vec::new();
    for message in conversation {
        match message {
            Message::User(text) if message.attachments().next().is_none() => {
                messages.push(json!({"role": "user", "content": **text}));
            }
            Message::User(text) => messages.push(user_message_with_files(message, text, contents)),
            Message::Assistant { reply, .. } => {
                call_ids = reply.calls().map(|call| &call.id).collect();
                messages.push(assistant_message(reply));
            }
            Message::Results(results) => {
                for (call_id, result) in call_ids.iter().zip(results) {
                    messages.push(json!({"role": "tool", "tool_call_id": call_id, "content": result.as_str()}));
                }
                if message.attachments().next().is_some() {
                    messages.push(user_message_with_files(message, "These came with the results above.", contents));
                }
            }
        }
    }
    let mut tools = Vec::new();
    for tool in &declaration.tools {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
        tools.push(json!({"type": "function", "function": function}));
    }
    json!({"id": id, "messages": messages, "tools": tools})
}

fn user_message_with_files(message: &Message, text: &str, contents: &Contents) -> Value {
    let mut parts = Vec::new();
    for attachment in message.attachments() {
        let url = contents.get(attachment.digest()).map(|content| data_url(attachment, content).to_string());
        parts.push(if attachment.is_pdf() {
            json!({"type": "file", "file": {"filename": "attachment.pdf", "file_data": url}})
        } else {
            json!({"type": "image_url", "image_url": {"url": url}})
        });
    }
    parts.push(json!({"type": "text", "text": text}));
    json!({"role": "user", "content": parts})
}

fn assistant_message(reply: &Reply) -> Value {
    let mut calls = Vec::new();
    for call in reply.calls() {
        let function = json!({"name": call.name, "arguments": call.arguments});
        calls.push(json!({"id": call.id, "type": "function", "function": function}));
    }
    let text = reply.text();
    if calls.is_empty() {
        return json!({"role": "assistant", "content": text});
    }
    json!({"role": "assistant", "content": (!text.is_empty()).then_some(text), "tool_calls": calls})
}
