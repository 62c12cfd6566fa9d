//! What the model says, and what it must never be shown.

use std::fmt;

use serde_json::{Value, json};

use super::World;
use super::weather::OutageKind;
use super::wire::{Question, Reply, Speaker};
use crate::simulation::plan::MAX_OUTPUT_TOKENS;
use crate::simulation::{chance, pick};

/// Follows the marker in every prompt, and has to arrive as it is.
const AWKWARD_TEXT: &str = "say \"ü\" \\ {{ x }} ${TOOL_KEY}, =1+1 🎭";

/// A row or a message. Its marker, `[[ann:3:0]]`, goes wherever its text does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    pub(crate) owner: String,
    pub(crate) number: u32,
    /// Rises with each change of a row's question.
    pub(crate) version: u32,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[[{}:{}:{}]]", self.owner, self.number, self.version)
    }
}

impl Subject {
    pub(crate) fn new(owner: &str, number: u32) -> Self {
        Self { owner: owner.to_owned(), number, version: 0 }
    }

    pub(crate) fn all_in(text: &str) -> impl Iterator<Item = Self> {
        text.match_indices("[[").filter_map(|(start, _)| {
            let mut parts = text[start + 2..].split_once("]]")?.0.split(':');
            Some(Self {
                owner: parts.next()?.to_owned(),
                number: parts.next()?.parse().ok()?,
                version: parts.next()?.parse().ok()?,
            })
        })
    }

    pub(crate) fn text(&self) -> String {
        format!("{self} {AWKWARD_TEXT}")
    }

    /// Whether the provider rejects every request about it.
    pub(crate) fn is_bad(&self) -> bool {
        self.number % 12 == 11
    }
}

impl Question {
    pub(super) fn agent(&self) -> &str {
        self.system.strip_prefix("You are ").and_then(|rest| rest.split('.').next()).unwrap_or_default()
    }

    /// Whom the user last spoke of, and the messages from there on. `None` for a control request.
    pub(super) fn topic(&self) -> Option<(Subject, &[(Speaker, String)])> {
        let mut from_user =
            self.messages.iter().enumerate().rev().filter(|(_, (speaker, _))| *speaker == Speaker::User);
        from_user.find_map(|(position, (_, text))| Some((Subject::all_in(text).last()?, &self.messages[position..])))
    }

    pub(super) fn subject(&self) -> Option<Subject> {
        self.topic().map(|(subject, _)| subject)
    }

    /// What an error message about it says. Some providers quote the prompt.
    pub(super) fn quoted(&self, what: &str) -> String {
        format!("{what} near {}", self.subject().map(|subject| subject.to_string()).unwrap_or_default())
    }
}

impl World {
    /// Checks what a request shows the provider, whether or not it is then served.
    pub(super) fn inspect(&mut self, question: &Question) {
        let text: String = question.messages.iter().map(|(_, text)| text.as_str()).collect();
        self.forbid_secrets("a request", &text);
        if text.contains("ECONNREFUSED") || text.contains("onnection refused") {
            self.violate("a model was told of a call that was never sent".to_owned());
        }
        let mut latest = question.messages.iter().rev().take_while(|(speaker, _)| *speaker == Speaker::Tool);
        if self.weather.is_out_for_good("tools", OutageKind::Status(401))
            && latest.any(|(_, result)| result.contains(&self.revocation()))
        {
            self.violate("a task continues without its tool, whose key is revoked".to_owned());
        }
        let Some((subject, since)) = question.topic() else { return };
        // A server tells the model at once, and the later tasks of a session read that too.
        if !self.plan.is_server && text.contains(super::tools::DOWN) && !self.unlucky.contains(&subject.number) {
            self.violate("a model was told of an outage that could be waited out".to_owned());
        }
        for other in Subject::all_in(&text) {
            if other.owner != subject.owner {
                self.violate(format!("a request about {subject} holds the text of {other}"));
            } else if self.consent.withdrawn.contains(&other.number) {
                self.violate(format!("{other} was withdrawn, and reached the model"));
            }
        }
        if question.agent() == "main" && !text.contains(&subject.text()) {
            self.violate(format!("the prompt was changed to {}", since[0].1));
        }
        if question.agent() != "judge" {
            self.process.subjects.insert(subject.number);
            if self.consent.subjects.as_ref().is_some_and(|asked_for| !asked_for.contains(&subject.number)) {
                self.violate(format!("{subject} is worked on, and was not asked for"));
            }
        }
    }

    /// Each reply has a number of its own, so that it can be recognised wherever it turns up.
    pub(super) fn think(&mut self, question: &Question) -> Reply {
        let serial = self.serial();
        let bytes = question.system.len() + question.messages.iter().map(|(_, text)| text.len()).sum::<usize>();
        let mut reply = Reply::default();
        let mut tokens = 3;
        if let Some((subject, since)) = question.topic() {
            let turn = since.iter().filter(|(speaker, _)| *speaker == Speaker::Model).count() as u32;
            tokens = pick(&mut self.rng, &[30, 100, 400, 1200, MAX_OUTPUT_TOKENS]);
            if turn < subject.number % 3 && !question.tools.is_empty() {
                reply.calls = (0..self.rng.u32(1..3)).map(|_| self.make_call(question, &subject)).collect();
            } else {
                reply.text =
                    format!("answer {subject} no{serial}. {}", if serial.is_multiple_of(2) { "yes!" } else { "no!" });
                let is_structured = self.plan.has_schema && matches!(question.agent(), "main" | "closer");
                if is_structured && (turn > 2 || chance(&mut self.rng, 85)) {
                    reply.text = json!({"text": reply.text}).to_string();
                } else if is_structured {
                    self.unlucky.insert(subject.number);
                }
            }
        } else {
            reply.text = "OK".to_owned();
        }
        if tokens > question.output_limit {
            reply = Reply { text: "answ".to_owned(), is_truncated: true, ..Reply::default() };
        }
        Reply { usage: Some((bytes as u64 / 2, tokens.min(question.output_limit))), ..reply }
    }

    fn make_call(&mut self, question: &Question, subject: &Subject) -> (String, String, Value) {
        let serial = self.serial();
        let (mut tool, parameters) = pick(&mut self.rng, &question.tools);
        let mut value = json!(format!("{subject} no{serial}."));
        match self.rng.u32(..20) {
            0 => tool = "invented".to_owned(),
            1 => value = json!(serial),
            _ => {}
        }
        (format!("call_{serial}"), tool, parameters.into_iter().map(|name| (name, value.clone())).collect())
    }
}
