//! The parts of a Chat Completions reply that are read.

use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess};

use super::chat_calls::CallPiece;
use super::in_place::{Members, Place};
use super::json::Field;

/// A whole reply or one chunk of a stream.
#[derive(Default)]
pub(super) struct Completion<'a> {
    pub(super) choice: Option<Choice<'a>>,
    pub(super) usage: Field<'a>,
    pub(super) x_groq: Field<'a>,
    pub(super) service_tier: Field<'a>,
    pub(super) model: Field<'a>,
    pub(super) error: Field<'a>,
}

#[derive(Default)]
pub(super) struct Choice<'a> {
    pub(super) message: Option<Delta<'a>>,
    pub(super) delta: Option<Delta<'a>>,
    pub(super) finish_reason: Field<'a>,
    pub(super) error: Field<'a>,
}

#[derive(Default)]
pub(super) struct Delta<'a> {
    pub(super) content: Field<'a>,
    pub(super) refusal: Field<'a>,
    pub(super) tool_calls: Option<Vec<CallPiece<'a>>>,
    pub(super) function_call: Field<'a>,
    pub(super) reasoning: Field<'a>,
    pub(super) reasoning_content: Field<'a>,
    pub(super) reasoning_details: Field<'a>,
}

/// The keys of all three.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub(super) enum Key {
    Choices,
    Usage,
    XGroq,
    ServiceTier,
    Model,
    Error,
    Message,
    Delta,
    FinishReason,
    Content,
    Refusal,
    ToolCalls,
    FunctionCall,
    Reasoning,
    ReasoningContent,
    ReasoningDetails,
    #[serde(other)]
    Other,
}

impl<'a> Members<'a> for Completion<'a> {
    type Key = Key;

    fn read<A: MapAccess<'a>>(&mut self, key: Key, object: &mut A) -> Result<(), A::Error> {
        match key {
            Key::Choices => object.next_value_seed(Place(&mut self.choice))?,
            Key::Usage => self.usage = object.next_value()?,
            Key::XGroq => self.x_groq = object.next_value()?,
            Key::ServiceTier => self.service_tier = object.next_value()?,
            Key::Model => self.model = object.next_value()?,
            Key::Error => self.error = object.next_value()?,
            _ => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}

impl<'a> Members<'a> for Choice<'a> {
    type Key = Key;

    fn read<A: MapAccess<'a>>(&mut self, key: Key, object: &mut A) -> Result<(), A::Error> {
        match key {
            Key::Message => object.next_value_seed(Place(&mut self.message))?,
            Key::Delta => object.next_value_seed(Place(&mut self.delta))?,
            Key::FinishReason => self.finish_reason = object.next_value()?,
            Key::Error => self.error = object.next_value()?,
            _ => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}

impl<'a> Members<'a> for Delta<'a> {
    type Key = Key;

    fn read<A: MapAccess<'a>>(&mut self, key: Key, object: &mut A) -> Result<(), A::Error> {
        match key {
            Key::Content => self.content = object.next_value()?,
            Key::Refusal => self.refusal = object.next_value()?,
            Key::ToolCalls => self.tool_calls = object.next_value()?,
            Key::FunctionCall => self.function_call = object.next_value()?,
            Key::Reasoning => self.reasoning = object.next_value()?,
            Key::ReasoningContent => self.reasoning_content = object.next_value()?,
            Key::ReasoningDetails => self.reasoning_details = object.next_value()?,
            _ => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}
