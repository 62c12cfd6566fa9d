//! A chat request, and the task that its messages make.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::job::TaskFactory;
use crate::runtime::Task;
use crate::server::new_task::new_task;
use crate::server::{ApiError, Result, Service};

#[derive(Deserialize, ToSchema)]
pub(in crate::server::routes) struct ChatRequest {
    /// An agent or workflow.
    pub(super) model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    /// JSON needs an agent whose output schema has the fields that are asked for.
    response_format: Option<Value>,
    /// Only 1.
    n: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct ChatMessage {
    role: String,
    /// Text, or a list of text, `image_url` and `file` parts. Those two hold `data:` URLs.
    content: Option<Value>,
    /// Calls to the caller's own tools. They and their results reach the model as the user's words.
    tool_calls: Option<Vec<Value>>,
}

/// Stands before an assistant's greeting, since a conversation starts with the user.
const OPENING: &str = "[The conversation begins.]";

/// What the user said, and what the assistant answered.
#[derive(Default)]
struct Exchange {
    user: String,
    assistant: String,
}

impl ChatRequest {
    pub(super) fn wants_stream(&self) -> bool {
        self.stream == Some(true)
    }

    pub(super) fn wants_usage_chunk(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    fn check_format(&self, agent: &TaskFactory) -> Result<()> {
        if self.n.is_some_and(|choices| choices != 1) {
            return Err(ApiError::invalid("`n` must be 1: an agent gives one answer"));
        }
        let format = self.response_format.as_ref().unwrap_or(&Value::Null);
        if format.is_null() || format["type"] == "text" {
            return Ok(());
        }
        let refusal =
            |why: String| ApiError::invalid(format!("`response_format` cannot be met: `{}` {why}", self.model));
        if agent.answer_fields.is_empty() {
            return Err(refusal("has no `output_schema` in the job file".to_owned()));
        }
        let required = format["json_schema"]["schema"]["required"].as_array();
        for field in required.into_iter().flatten().filter_map(Value::as_str) {
            if !agent.answer_fields.contains_key(field) {
                return Err(refusal(format!("answers by its own `output_schema`, which has no `{field}`")));
            }
        }
        Ok(())
    }

    /// The caller's system messages and tools count as the user's words, so they cannot pass for the agent's own. The
    /// images and files of all messages go with the last.
    pub(super) async fn to_task(&self, service: &Arc<Service>) -> Result<Task> {
        let task_factory = service.task_factory(Some(&self.model))?;
        self.check_format(task_factory)?;
        let mut files = Vec::new();
        let mut earlier = Vec::new();
        let mut last = Exchange::default();
        let mut instructions = String::new();
        for message in &self.messages {
            let text = message.text(&mut files)?;
            let said = match message.role.as_str() {
                "assistant" => {
                    add_paragraph(&mut last.assistant, &text);
                    let Some(calls) = message.describe_calls() else { continue };
                    calls
                }
                "tool" => format!("[A tool returned: {text}]"),
                _ => text,
            };
            if !last.assistant.is_empty() {
                earlier.push(std::mem::take(&mut last));
            }
            // The template's field is for what the user says.
            let is_instruction = matches!(message.role.as_str(), "system" | "developer") && task_factory.has_template();
            add_paragraph(if is_instruction { &mut instructions } else { &mut last.user }, &said);
        }
        if !instructions.is_empty() && service.is_workflow(task_factory) {
            return Err(ApiError::invalid(format!("the workflow `{}` has no place for a system message", self.model)));
        }
        if last.user.is_empty() && !files.is_empty() {
            last.user = "See the attachment.".to_owned();
        }
        if last.user.is_empty() || !last.assistant.is_empty() {
            return Err(ApiError::invalid("the last message must be the user's"));
        }
        if !earlier.is_empty() && service.is_workflow(task_factory) {
            let why = format!("`{}` is a workflow, which cannot see earlier turns; send it one message", self.model);
            return Err(ApiError::invalid(why));
        }

        if task_factory.needs_several_fields() {
            // An OpenAI client takes the agent for a model, and could not tell that the template was left out.
            task_factory.prompt_for_message(&last.user).map_err(ApiError::invalid)?;
        }
        let mut task = new_task(service, Some(&self.model), last.user.into(), files, None).await?;
        for Exchange { user, assistant } in &earlier {
            // The model sees each earlier turn as it did then.
            let asked = match user.as_str() {
                "" => OPENING.to_owned(),
                text => task_factory.prompt_for_message(text).map_err(ApiError::invalid)?,
            };
            task = task.after(after_instructions(&mut instructions, &asked).as_str(), assistant);
        }
        task.start.prompt = after_instructions(&mut instructions, &task.start.prompt).into();
        Ok(task)
    }
}

/// The instructions come once, before the first prompt.
fn after_instructions(instructions: &mut String, prompt: &str) -> String {
    let mut text = std::mem::take(instructions);
    add_paragraph(&mut text, prompt);
    text
}

impl ChatMessage {
    fn describe_calls(&self) -> Option<String> {
        let calls = self.tool_calls.as_ref().filter(|calls| !calls.is_empty())?;
        let describe =
            |call: &Value| match call["function"]["name"].as_str().zip(call["function"]["arguments"].as_str()) {
                Some((name, arguments)) => format!("[A tool was called: {name} {arguments}]"),
                None => format!("[A tool was called: {call}]"),
            };
        Some(calls.iter().map(describe).collect::<Vec<_>>().join("\n"))
    }

    /// The data URLs of its images and files are added to `files`.
    fn text(&self, files: &mut Vec<String>) -> Result<String> {
        let not_text = || ApiError::invalid("a message can hold only text, and images and PDFs as `data:` URLs");
        match &self.content {
            None => Ok(String::new()),
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Array(parts)) => {
                let mut texts = Vec::new();
                for part in parts {
                    // Responses has the last two.
                    let places = ["/image_url/url", "/file/file_data", "/image_url", "/file_data"];
                    let url = places.into_iter().find_map(|place| part.pointer(place)?.as_str());
                    match url.filter(|url| url.starts_with("data:")) {
                        Some(url) => files.push(url.to_owned()),
                        None => texts.push(part["text"].as_str().ok_or_else(not_text)?),
                    }
                }
                Ok(texts.join("\n"))
            }
            Some(_) => Err(not_text()),
        }
    }
}

fn add_paragraph(text: &mut String, paragraph: &str) {
    if text.is_empty() {
        text.push_str(paragraph.trim());
    } else if !paragraph.trim().is_empty() {
        text.push_str("\n\n");
        text.push_str(paragraph.trim_end());
    }
}
