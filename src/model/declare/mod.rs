//! An agent's tools and output schema in the form that one provider takes, and the way back for its replies.
//!
//! The loop checks every call and answer against the schemas as they were written, so a rule that a provider is
//! not given still holds.

mod aliases;
mod members;
mod output_schema;
#[cfg(test)]
mod tests;
mod tool_schema;

use serde_json::Value;

pub(super) use self::aliases::Aliases;
use self::output_schema::{AddedNulls, Rules};
use super::{Api, DialectOptions, Model, ModelOptions, RequestPrefix, SchemaForm};
use crate::transcript::{Part, Reply, ToolSpec};

/// What a request declares.
#[derive(Debug)]
pub(super) struct Declarations {
    pub(super) tools: Vec<ToolSpec>,
    pub(super) format: Option<OutputFormat>,
    pub(super) aliases: Aliases,
}

/// An output schema as it is sent.
#[derive(Debug)]
pub(super) struct OutputFormat {
    pub(super) schema: Value,
    pub(super) is_strict: bool,
    added_nulls: AddedNulls,
}

impl Declarations {
    pub(super) fn new(prefix: &RequestPrefix, options: &DialectOptions) -> Self {
        let mut tools = prefix.tools.clone();
        for tool in &mut tools {
            tool_schema::rewrite(tool, options.api);
        }
        let aliases = Aliases::apply_to(&mut tools, options);
        let schema = prefix.options.output_schema.as_ref();
        let format = schema.and_then(|schema| Enforcement::of(schema, !tools.is_empty(), options).format);
        Self { tools, format, aliases }
    }

    /// Makes a reply fit the tools and the schema as the agent wrote them.
    pub(super) fn restore(&self, reply: &mut Reply) {
        for part in &mut reply.parts {
            match (part, &self.format) {
                (Part::Call(call), _) => self.aliases.restore(call),
                (Part::Text { text, .. }, Some(format)) => format.added_nulls.remove_from(text),
                _ => {}
            }
        }
    }
}

/// How much of an output schema a provider enforces.
struct Enforcement {
    format: Option<OutputFormat>,
    /// What it does not, each as the object of "does not enforce".
    gaps: Vec<String>,
}

impl Enforcement {
    fn of(schema: &Value, has_tools: bool, options: &DialectOptions) -> Self {
        if !options.supports.structured_output {
            return Self::none("`native_output` is off");
        }
        if schema["type"] != "object" {
            return Self::none("providers take only the schema of an object");
        }
        let rules = match options.api {
            Api::Anthropic => Rules::Anthropic,
            // On many compatible servers a response format keeps the model from calling tools.
            Api::OpenAiChat if has_tools => return Self::none("in Chat Completions it would hinder the use of tools"),
            Api::OpenAiChat | Api::OpenAiResponses => Rules::OpenAi,
        };
        let as_written =
            || Some(OutputFormat { schema: schema.clone(), is_strict: false, added_nulls: AddedNulls::default() });
        let form = options.supports.schema_form;
        let needs_strict = options.api != Api::OpenAiChat || form == SchemaForm::Strict;
        match output_schema::rewrite(schema, rules) {
            Ok(strict) if needs_strict => Self { format: Some(strict.format), gaps: strict.left_out },
            Ok(strict)
                if strict.format.schema == *schema
                    || (form == SchemaForm::StrictIfLossless && strict.left_out.is_empty()) =>
            {
                Self { format: Some(strict.format), gaps: Vec::new() }
            }
            Err(why) if rules == Rules::Anthropic => Self::none(&why),
            Err(why) if needs_strict => Self { format: as_written(), ..Self::none(&why) },
            Ok(_) | Err(_) => Self { format: as_written(), gaps: Vec::new() },
        }
    }

    fn none(why: &str) -> Self {
        Self { format: None, gaps: vec![format!("any of it, since {why}")] }
    }
}

impl Model {
    /// What of an agent's output schema this model's provider does not enforce, such as "`minimum` at `/age`" or
    /// "any of it, since `native_output` is off". Empty for a custom client, of which nothing is known.
    pub(crate) fn not_enforced(&self, options: &ModelOptions, has_tools: bool) -> Vec<String> {
        match (&options.output_schema, self.dialect.as_deref()) {
            (Some(schema), Some(dialect)) => Enforcement::of(schema, has_tools, dialect).gaps,
            _ => Vec::new(),
        }
    }
}
