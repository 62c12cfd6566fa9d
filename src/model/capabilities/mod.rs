//! What a model supports at its provider. The values come from a built-in table, which a program can override.

mod table;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) use self::table::{Subject, vendor_of};

/// What a model supports at its provider. The default is what an unknown server is taken to support.
///
/// ```
/// use regie::model::{Api, CacheMarks, Provider};
///
/// let gateway = Provider::new("work", Api::OpenAiResponses, "https://llm.example.com/v1")?
///     .supports(|supports| supports.cache_marks = CacheMarks::None);
/// assert_eq!(gateway.model("gpt-6-luna").capabilities().cache_marks, CacheMarks::None);
/// # Ok::<(), regie::model::ProviderError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether the provider can enforce an output schema.
    pub structured_output: bool,
    /// The form in which Chat Completions gets that schema.
    pub schema_form: SchemaForm,
    /// How the end of the prompt that all tasks share is marked for the cache.
    pub cache_marks: CacheMarks,
    /// With [`CacheMarks::CacheControl`]: whether a request takes one more mark, which follows its last message.
    pub moving_cache_mark: bool,
    /// Whether it has batches in the shape of OpenAI's or Anthropic's.
    pub batches: bool,
    /// Whether a request can ask for the flex tier.
    pub flex: bool,
    /// Whether it can return log-probabilities.
    pub logprobs: bool,
    /// Whether it takes images.
    pub images: bool,
    /// Whether it takes PDFs.
    pub pdfs: bool,
    /// Whether Chat Completions takes a PDF in an `image_url` part, and not in a `file` part.
    pub pdf_as_image: bool,
    /// The largest image file.
    pub max_image_bytes: Option<u64>,
    /// The longest side of an image, in pixels.
    pub max_image_side: Option<u32>,
    /// The most pages of a PDF.
    pub max_pdf_pages: Option<u32>,
    /// The settings that it refuses.
    pub refuses: Vec<Setting>,
    /// The values of `reasoning_effort` that it takes, if they are known.
    pub efforts: Option<Vec<String>>,
    /// Whether a stream in Chat Completions is asked for its usage.
    pub stream_usage: bool,
    /// Whether Chat Completions names the output limit `max_completion_tokens`, and not `max_tokens`.
    pub max_completion_tokens: bool,
    /// Whether Messages takes the current `anthropic-version`.
    pub current_api_version: bool,
    /// What it demands in an earlier reply that lacks its own reasoning.
    pub reasoning_placeholder: ReasoningPlaceholder,
    /// Whether the id of a call must be nine letters or digits.
    pub short_call_ids: bool,
    /// Whether a tool's name may start with a digit.
    pub digit_starts_tool_name: bool,
    /// Whether the cost in a reply is the whole bill, in dollars.
    pub reports_cost: bool,
    /// Whether it waives the refusals that Anthropic does not bill.
    pub free_refusals: bool,
    /// Whether its limit on tokens a minute counts the whole output limit of a request.
    pub rate_counts_output_limit: bool,
    /// The output tokens that a budget reserves on top of the output limit, where that leaves out reasoning.
    pub tokens_beyond_limit: u64,
}

/// The form of an output schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SchemaForm {
    /// The subset of OpenAI's strict mode.
    Strict,
    /// Any schema, from which the server compiles a grammar.
    AsWritten,
    /// The strict form if that loses nothing, since the server may be a gateway to one that needs it.
    StrictIfLossless,
}

/// How a request asks for the prompt cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CacheMarks {
    /// The provider caches unasked, or not at all.
    None,
    /// Anthropic's `cache_control`, in Messages and Chat Completions.
    CacheControl,
    /// OpenAI's `prompt_cache_breakpoint`, in Responses and Chat Completions.
    Breakpoint,
}

/// A setting of an agent that some models refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Setting {
    /// A `temperature`.
    Temperature,
    /// A `tool_choice` that demands a call.
    ForcedCall,
}

/// What stands in for the reasoning of a reply that another model wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReasoningPlaceholder {
    /// Nothing.
    None,
    /// Gemini's signature that skips its check.
    Signature,
    /// An empty `reasoning_content`.
    EmptyReasoning,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            structured_output: true,
            schema_form: SchemaForm::StrictIfLossless,
            cache_marks: CacheMarks::None,
            moving_cache_mark: true,
            batches: true,
            flex: true,
            logprobs: true,
            images: true,
            pdfs: true,
            pdf_as_image: false,
            max_image_bytes: None,
            max_image_side: None,
            max_pdf_pages: None,
            refuses: Vec::new(),
            efforts: None,
            stream_usage: true,
            // Some servers ignore that name, and would then have no limit.
            max_completion_tokens: false,
            current_api_version: true,
            reasoning_placeholder: ReasoningPlaceholder::None,
            short_call_ids: false,
            digit_starts_tool_name: true,
            reports_cost: false,
            free_refusals: false,
            rate_counts_output_limit: false,
            tokens_beyond_limit: 0,
        }
    }
}

/// New values for some capabilities, as a `supports` table has them. They are checked as they are read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(crate) struct CapabilityChanges(Map<String, Value>);

impl TryFrom<Map<String, Value>> for CapabilityChanges {
    type Error = String;

    fn try_from(changes: Map<String, Value>) -> Result<Self, String> {
        let changes = Self(changes);
        match changes.applied_to(&Capabilities::default()) {
            Ok(_) => Ok(changes),
            Err(error) => Err(format!("in `supports`: {error}")),
        }
    }
}

impl CapabilityChanges {
    pub(crate) fn apply(&self, capabilities: &mut Capabilities) {
        *capabilities = self.applied_to(capabilities).expect("each change was checked as it was read");
    }

    fn applied_to(&self, capabilities: &Capabilities) -> serde_json::Result<Capabilities> {
        let mut fields = serde_json::to_value(capabilities)?;
        for (key, value) in &self.0 {
            fields[key] = value.clone();
        }
        serde_json::from_value(fields)
    }
}
