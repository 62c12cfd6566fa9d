//! The parts of a request that Regie adds on its own, and leaves out once a provider refuses them.
//!
//! A refusal may also be about the row, and only quote such a part. So a part is left out for all requests only while
//! none has succeeded with it, and comes back if leaving it out did not help.

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;
use strum::VariantArray;

use super::{Api, CacheMarks, Cloud, DialectOptions, Model, ModelError, ModelErrorKind, RequestPrefix, Tier};
use crate::text::excerpt;
use crate::transcript::Message;

/// In the order in which they are given up, where a refusal names several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
enum Extra {
    OutputFormat,
    MovingCacheMark,
    CacheMarks,
    StreamUsage,
    Stream,
    MaxTokens,
    ApiVersion,
}

impl Extra {
    const fn bit(self) -> u8 {
        1 << self as u8
    }

    /// How providers name it in a refusal, in lower case.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::OutputFormat => &[
                "output_config",
                "output_format",
                "output format",
                "response_format",
                "response format",
                "response_schema",
                "text.format",
                "json_schema",
                "json schema",
                "structured_output",
                "structured output",
                "allowedpartnermodelfeatures",
                "schema is too complex",
                "grammar",
                "too many states",
                // Gemini says no more than this of a schema with too many bounds.
                "request contains an invalid argument",
            ],
            Self::MovingCacheMark => &["cache_control"],
            Self::CacheMarks => &["cache_control", "prompt_cache_breakpoint", "prompt_cache_options", "prompt caching"],
            Self::StreamUsage => &["stream_options", "include_usage"],
            Self::Stream => &["stream", "streaming"],
            // A server that ignores the other name would have no limit, so nothing less than this advice counts.
            Self::MaxTokens => &["use 'max_completion_tokens' instead"],
            Self::ApiVersion => &["anthropic-version", "anthropic_version"],
        }
    }

    fn is_named_in(self, text: &str) -> bool {
        let text = text.to_lowercase();
        match self {
            // Whole words only, since gateways speak of their upstream.
            Self::Stream => {
                text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| self.names().contains(&word))
            }
            _ => self.names().iter().any(|name| text.contains(name)),
        }
    }

    /// Whether a refusal that names it may only be quoting the conversation.
    fn is_named_by(self, messages: &[Message]) -> bool {
        messages.iter().any(|message| match message {
            Message::User(input) => self.is_named_in(input),
            Message::Assistant { reply, .. } => self.is_named_in(&reply.text()),
            Message::Results(results) => results.iter().any(|result| self.is_named_in(result.as_str())),
        })
    }

    fn may_be_sent(self, prefix: &RequestPrefix, options: &DialectOptions) -> bool {
        let supports = &options.supports;
        let is_live = prefix.options.tier != Tier::Batch;
        match self {
            Self::OutputFormat => supports.structured_output && prefix.options.output_schema.is_some(),
            Self::MovingCacheMark => {
                is_live && supports.moving_cache_mark && options.marks_with(CacheMarks::CacheControl)
            }
            Self::CacheMarks => supports.cache_marks != CacheMarks::None,
            Self::StreamUsage => is_live && options.stream && supports.stream_usage && options.api == Api::OpenAiChat,
            // At Vertex the address says whether to stream.
            Self::Stream => is_live && options.stream && options.cloud != Some(Cloud::Vertex),
            Self::MaxTokens => !supports.max_completion_tokens && options.api == Api::OpenAiChat,
            Self::ApiVersion => is_live && supports.current_api_version && options.api == Api::Anthropic,
        }
    }

    fn remove_from(self, options: &mut DialectOptions) {
        let supports = &mut options.supports;
        match self {
            Self::OutputFormat => supports.structured_output = false,
            Self::MovingCacheMark => supports.moving_cache_mark = false,
            Self::CacheMarks => supports.cache_marks = CacheMarks::None,
            Self::StreamUsage => supports.stream_usage = false,
            Self::Stream => options.stream = false,
            Self::MaxTokens => supports.max_completion_tokens = true,
            Self::ApiVersion => supports.current_api_version = false,
        }
    }

    /// What was refused, and what Regie does now.
    fn describe(self) -> &'static str {
        match self {
            Self::OutputFormat => "the native output format, so Regie continues without it and checks each answer",
            Self::MovingCacheMark | Self::CacheMarks => "a cache mark, so Regie continues without it",
            Self::StreamUsage => "to be asked for a stream's usage, so Regie continues without asking",
            Self::Stream => "to stream, so Regie continues without streaming",
            Self::MaxTokens => "`max_tokens`, so Regie continues with `max_completion_tokens`",
            Self::ApiVersion => "the current API version, so Regie continues with the earlier one",
        }
    }
}

/// A set of [`Extra`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras(u8);

impl Extras {
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    fn has(self, extra: Extra) -> bool {
        self.0 & extra.bit() != 0
    }
}

impl DialectOptions {
    pub(super) fn without(&self, left_out: Extras) -> Cow<'_, Self> {
        let mut options = Cow::Borrowed(self);
        for extra in Extra::VARIANTS.iter().filter(|&&extra| left_out.has(extra)) {
            extra.remove_from(options.to_mut());
        }
        options
    }
}

/// What one agent's requests to one model have shown of the extras.
#[derive(Debug, Default)]
pub(crate) struct ExtrasSeen {
    refused: AtomicU8,
    accepted: AtomicU8,
    /// The provider's message for the first refusal of each.
    reasons: Mutex<Vec<(Extra, String)>>,
}

impl ExtrasSeen {
    /// Leaves these out of all requests, unless one has succeeded with them.
    fn suspect(&self, bits: u8) {
        self.refused.fetch_or(bits & !self.accepted.load(Relaxed), Relaxed);
    }
}

/// The extras that one request leaves out at one model.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LeftOut {
    /// Those that this request was refused for.
    own: Extras,
    /// Those that its last dispatch went without.
    last: Extras,
}

impl LeftOut {
    /// What the next dispatch goes without.
    pub(crate) fn for_dispatch(&mut self, prefix: &RequestPrefix) -> Extras {
        self.last = Extras(self.own.0 | prefix.extras.refused.load(Relaxed));
        self.last
    }

    /// Returns whether the error names an extra, without which the request should go again.
    pub(crate) fn handle_failure(
        &mut self,
        model: &Model,
        prefix: &RequestPrefix,
        messages: &[Message],
        error: &ModelError,
    ) -> bool {
        let (Some(options), ModelErrorKind::Rejected, false) = (&model.dialect, error.kind, error.maybe_billed) else {
            return false;
        };
        let (seen, options) = (&prefix.extras, options.without(self.last));
        let is_named = |extra: &Extra| extra.may_be_sent(prefix, &options) && extra.is_named_in(&error.message);
        let Some(extra) = Extra::VARIANTS.iter().copied().find(is_named) else {
            seen.refused.fetch_and(!self.own.0, Relaxed);
            return false;
        };
        self.own.0 |= extra.bit();
        if !extra.is_named_by(messages) {
            seen.suspect(extra.bit());
        }
        let mut reasons = seen.reasons.lock();
        if reasons.iter().all(|&(known, _)| known != extra) {
            reasons.push((extra, excerpt(&error.message, 300).into_owned()));
        }
        true
    }

    /// Calls `notify` with a key and a sentence for each extra that the request succeeded without.
    pub(crate) fn handle_reply(self, prefix: &RequestPrefix, mut notify: impl FnMut(&'static str, fmt::Arguments<'_>)) {
        let (seen, kept) = (&prefix.extras, !self.last.0);
        // Nearly every reply shows nothing new, and a write would be contended.
        if kept & !seen.accepted.load(Relaxed) != 0 {
            seen.accepted.fetch_or(kept, Relaxed);
            seen.refused.fetch_and(!kept, Relaxed);
        }
        if self.last.is_empty() {
            return;
        }
        seen.suspect(self.own.0);
        for (extra, reason) in seen.reasons.lock().iter().filter(|&&(extra, _)| self.last.has(extra)) {
            let what = extra.describe();
            notify(what, format_args!("{} refuses {what}. It said: {reason}", prefix.model));
        }
    }
}
