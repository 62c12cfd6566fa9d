//! What is said in a conversation, in a form that belongs to no provider.

mod billing;
mod envelope;
mod message;
mod user_input;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::billing::Billing;
pub use self::envelope::ToolResult;
pub use self::message::{Echo, Message, Part, Reply, Stop, ToolCall};
pub use self::user_input::UserInput;

/// What a model is told about a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    /// What the tool does and when to use it.
    pub description: String,
    /// The JSON Schema of the arguments, which are an object.
    pub input_schema: Value,
}

impl ToolSpec {
    pub(crate) const MAX_NAME_LEN: usize = 64;

    /// Whether every provider accepts `character` in the name of a tool.
    pub(crate) fn allows(character: char) -> bool {
        character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
    }

    pub(crate) fn is_valid_name(name: &str) -> bool {
        (1..=Self::MAX_NAME_LEN).contains(&name.len()) && name.chars().all(Self::allows)
    }
}
