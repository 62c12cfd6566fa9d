//! A model request, the same in every dialect.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use serde_json::Value;

use super::Dialect;

/// One piece of a conversation.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Item {
    User(String),
    Assistant(String),
    /// The signature or ciphertext of some reasoning.
    Reasoning(String),
    Call {
        id: String,
        name: String,
        arguments: String,
    },
    Result {
        id: String,
        envelope: String,
    },
}

impl Item {
    pub fn is_from_model(&self) -> bool {
        !matches!(self, Self::User(_) | Self::Result { .. })
    }

    pub fn text(&self) -> &str {
        let (Self::User(text)
        | Self::Assistant(text)
        | Self::Reasoning(text)
        | Self::Call { arguments: text, .. }
        | Self::Result { envelope: text, .. }) = self;
        text
    }
}

/// A tool as it is offered to the model.
#[derive(Debug, PartialEq, Hash)]
pub struct Offer {
    pub name: String,
    pub description: String,
    /// As text, because a change in the order of its keys would spoil a provider's cache.
    pub schema: String,
}

#[derive(Debug)]
pub struct Request {
    pub dialect: Dialect,
    pub body: Value,
    pub model: String,
    pub stream: bool,
    pub max_output: u64,
    pub system: String,
    pub tools: Vec<Offer>,
    pub items: Vec<Item>,
    /// Its images and PDFs, as data URLs.
    pub files: Vec<String>,
    pub at: Instant,
    /// How many requests with the same prompt and turn came before.
    pub attempt: usize,
    /// How many requests were unanswered when this one came, itself included.
    pub in_flight: usize,
    /// What the provider charged, in dollars.
    pub cost: f64,
}

impl Request {
    /// The user's first message, by which scripts tell tasks apart.
    pub fn prompt(&self) -> &str {
        self.items[0].text()
    }

    /// The text of the last item.
    pub fn latest(&self) -> &str {
        self.items.last().map_or("", Item::text)
    }

    /// The text of all items, one to a line.
    pub fn transcript(&self) -> String {
        self.items.iter().map(Item::text).collect::<Vec<_>>().join("\n")
    }

    /// How often the model has spoken so far.
    pub fn turn(&self) -> usize {
        self.items.windows(2).filter(|pair| !pair[0].is_from_model() && pair[1].is_from_model()).count()
    }

    pub fn tool_names(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| tool.name.as_str()).collect()
    }

    pub fn is_summary(&self) -> bool {
        self.system.starts_with("You condense")
    }

    pub fn pieces_of_reasoning(&self) -> usize {
        self.items.iter().filter(|item| matches!(item, Item::Reasoning(_))).count()
    }

    pub fn envelopes(&self) -> Vec<Value> {
        let results = self.items.iter().filter(|item| matches!(item, Item::Result { .. }));
        results.map(|result| serde_json::from_str(result.text()).unwrap()).collect()
    }

    /// The data or the error of each tool result.
    pub fn outcomes(&self) -> Vec<Result<Value, String>> {
        let outcome = |envelope: Value| match envelope["success"] == true {
            true => Ok(envelope["data"].clone()),
            false => Err(envelope["error"].as_str().unwrap().to_owned()),
        };
        self.envelopes().into_iter().map(outcome).collect()
    }

    pub fn input_tokens(&self) -> u64 {
        let tools = self.tools.iter().map(|tool| tool.name.len() + tool.description.len() + tool.schema.len());
        tokens(self.system.len() + tools.chain(self.items.iter().map(|item| item.text().len())).sum::<usize>())
    }

    /// For each place in the conversation, and for its end, a hash of all that a signature there
    /// covers: the model and everything earlier but reasoning.
    pub(super) fn contexts(&self) -> Vec<u64> {
        let mut hasher = DefaultHasher::new();
        (&self.model, &self.system, &self.tools).hash(&mut hasher);
        let mut contexts = vec![hasher.finish()];
        for item in &self.items {
            if !matches!(item, Item::Reasoning(_)) {
                item.hash(&mut hasher);
            }
            contexts.push(hasher.finish());
        }
        contexts
    }
}

pub(super) fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(4).max(1) as u64
}
