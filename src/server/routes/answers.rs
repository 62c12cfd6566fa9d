//! A session's message as the answer to a question that waits in that session.

use std::sync::Arc;

use axum::http::StatusCode;

use crate::agent::Decision;
use crate::server::{ApiError, App, Result};
use crate::store::{Archive, StateFilter, StoreError, TaskFilter};

/// A message that is an answer if a question waits.
pub(super) struct Answer {
    /// The session's key in the store.
    pub(super) session: String,
    /// With one, a repeat answers no further question and starts no task.
    pub(super) id: Option<String>,
    pub(super) text: String,
    pub(super) agent: Option<String>,
    pub(super) has_attachments: bool,
}

/// The task whose question a message has answered.
pub(super) struct Asker {
    pub(super) key: String,
    /// Whether the message's id was used before, for another answer.
    pub(super) text_differs: bool,
}

enum Delivery {
    NoQuestion,
    Answered(Asker),
    /// The message has something that an answer cannot carry.
    Refused(&'static str),
}

impl Answer {
    /// `None` if the message is no answer.
    pub(super) async fn deliver(self, app: &Arc<App>) -> Result<Option<Asker>> {
        match app.read(move |archive| self.write(archive)).await? {
            Delivery::NoQuestion => Ok(None),
            Delivery::Answered(asker) => Ok(Some(asker)),
            Delivery::Refused(what) => Err(ApiError::new(
                StatusCode::CONFLICT,
                format!(
                    "a question waits in this session, and an answer cannot {what}; \
                     answer it in words or deny it, and then send this message"
                ),
            )),
        }
    }

    fn write(&self, archive: &Archive) -> Result<Delivery, StoreError> {
        let answered = |key, text_differs| Delivery::Answered(Asker { key, text_differs });
        let state = Some(StateFilter::Waiting);
        let filter = TaskFilter { session: Some(self.session.clone()), state, limit: Some(1), ..TaskFilter::default() };
        let task = archive.tasks(&filter)?.pop();
        let question = task.as_ref().map(|task| archive.question(&task.id)).transpose()?.flatten();
        // Read after the question, so that a twin request which has just answered that is seen.
        if let Some(id) = &self.id
            && let Some(earlier) = archive.named_answer(&self.session, id)?
        {
            let differs = !earlier.says(&self.text) || self.has_attachments;
            return Ok(answered(earlier.task, differs));
        }
        let Some((task, question)) = task.zip(question) else { return Ok(Delivery::NoQuestion) };
        if self.has_attachments {
            return Ok(Delivery::Refused("have attachments"));
        }
        if self.agent.as_ref().is_some_and(|agent| *agent != task.agent) {
            return Ok(Delivery::Refused("go to another agent"));
        }
        Ok(match &self.id {
            Some(id) => match archive.answer_once(&self.session, id, &question, &self.text)? {
                Some(answer) => answered(answer.task.clone(), !answer.says(&self.text)),
                None => Delivery::NoQuestion,
            },
            None if archive.decide(&question.id, &Decision::Answer(self.text.clone()))? => answered(task.id, false),
            None => Delivery::NoQuestion,
        })
    }
}
