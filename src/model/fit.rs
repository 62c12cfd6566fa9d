//! Fits an agent's settings to the model that gets the request.

use super::{Api, Model, ModelOptions, Setting, ToolChoice};

/// From least to most.
const EFFORTS: &[&str] = &["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/// Those that every provider with such a setting takes.
const COMMON_EFFORTS: &[&str] = &["low", "medium", "high"];
/// For the server's chat template.
const TEMPLATE_TOKENS: u64 = 256;

impl Model {
    /// The output limit for a request: `asked`, lowered to what the model can write and to what fits its window beside
    /// the input. Some servers refuse a request unless the whole limit fits.
    pub(crate) fn output_limit(&self, asked: u64, likely_input: u64) -> u64 {
        let asked = asked.min(self.facts.max_output_tokens.unwrap_or(u64::MAX));
        let Some(window) = self.context_window else { return asked };
        // The size of the input is an estimate, so a tenth is spared, as for compaction.
        if asked <= window.saturating_sub(likely_input + likely_input / 9) {
            return asked;
        }
        // The limit has to be lowered anyway, so it also allows for text that is dense in tokens.
        let beside_dense_input = window.saturating_sub(likely_input + likely_input / 2 + TEMPLATE_TOKENS);
        let half_of_rest = window.saturating_sub(likely_input) / 2;
        // An input that fills the window is better refused, and then compacted, than answered in a few tokens.
        let least = window.div_ceil(16);
        asked.min(beside_dense_input.max(half_of_rest).max(least))
    }

    /// `options`, which were written for `first`, as this model takes them when it stands in for that one.
    /// A setting in doubt is left out, since a refusal would show only during an outage.
    pub(crate) fn fallback_options(&self, options: &ModelOptions, first: &Self) -> ModelOptions {
        let mut options = options.clone();
        // A custom client decides for itself.
        let Some(dialect) = &self.dialect else { return options };
        if self.name == first.name {
            return options;
        }
        // Every server of Messages is Anthropic's own, or follows it.
        let is_same_api = first.dialect.as_ref().is_some_and(|other| {
            other.api == dialect.api && (other.vendor == dialect.vendor || dialect.api == Api::Anthropic)
        });
        if !is_same_api {
            options.extra_body.clear();
        }

        let is_known = self.capabilities.efforts.is_some();
        // The current models of both Anthropic and OpenAI refuse a temperature.
        let may_refuse = !is_known && !is_same_api && dialect.api != Api::OpenAiChat;
        if may_refuse || self.capabilities.refuses.contains(&Setting::Temperature) {
            options.temperature = None;
        } else if dialect.api == Api::Anthropic {
            options.temperature = options.temperature.map(|temperature| temperature.min(1.0));
        }

        options.reasoning_effort = match (options.reasoning_effort, &self.capabilities.efforts) {
            (Some(effort), Some(taken)) => nearest_effort(&effort, taken),
            (Some(effort), None) if !is_same_api => nearest_effort(&effort, COMMON_EFFORTS),
            (effort, _) => effort,
        };

        if options.tool_choice.is_forced() && self.capabilities.refuses.contains(&Setting::ForcedCall) {
            options.tool_choice = ToolChoice::Auto;
        }
        options
    }

    /// The settings among `options` that this model is known to refuse, each as the user wrote it.
    pub(crate) fn refused_settings(&self, options: &ModelOptions) -> Vec<String> {
        let supports = &self.capabilities;
        let effort = options.reasoning_effort.as_deref();
        let mut refused = Vec::new();
        // OpenAI's models take a temperature while they do not reason.
        if options.temperature.is_some() && effort != Some("none") && supports.refuses.contains(&Setting::Temperature) {
            refused.push("`temperature`".to_owned());
        }
        if options.tool_choice.is_forced() && supports.refuses.contains(&Setting::ForcedCall) {
            refused.push("a `tool_choice` that demands a call".to_owned());
        }
        if let Some((effort, taken)) = effort.zip(supports.efforts.as_ref())
            && !taken.iter().any(|taken| taken == effort)
        {
            refused.push(format!("`reasoning_effort = \"{effort}\"`"));
        }
        if !supports.logprobs && ["logprobs", "top_logprobs"].iter().any(|&key| options.extra_body.contains_key(key)) {
            refused.push("log-probabilities".to_owned());
        }
        refused
    }
}

impl ToolChoice {
    fn is_forced(&self) -> bool {
        matches!(self, Self::Required | Self::Tool(_))
    }
}

fn nearest_effort(wanted: &str, taken: &[impl AsRef<str>]) -> Option<String> {
    let rank = |effort: &str| EFFORTS.iter().position(|&known| known == effort);
    let wanted = rank(wanted)?;
    let nearest = taken.iter().filter_map(|effort| rank(effort.as_ref())).min_by_key(|rank| rank.abs_diff(wanted))?;
    Some(EFFORTS[nearest].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Provider;

    fn model(name: &str, api: Api) -> Model {
        let (provider, id) = Model::split(name).unwrap();
        Provider::new(provider, api, "http://127.0.0.1").unwrap().model(id)
    }

    #[test]
    fn the_output_limit_fits_the_window_and_the_model() {
        let small = model("local/tiny", Api::OpenAiChat).context_window(8192);
        for likely_input in [10, 1000, 3600, 5000] {
            let limit = small.output_limit(8192, likely_input);
            assert!(limit > 1500 && limit + likely_input * 13 / 10 <= 8192, "{limit} beside {likely_input}");
        }
        assert_eq!((small.output_limit(2000, 5000), small.output_limit(8192, 9000)), (2000, 512));
        assert_eq!(model("local/tiny", Api::OpenAiChat).output_limit(8192, 1_000_000), 8192);
        assert_eq!(model("openai/gpt-4-turbo", Api::OpenAiChat).output_limit(8192, 10), 4096);
    }

    #[test]
    fn a_fallback_gets_only_the_settings_that_it_takes() {
        let first = model("local/tiny", Api::OpenAiChat);
        let options = ModelOptions {
            tool_choice: ToolChoice::Required,
            temperature: Some(1.5),
            reasoning_effort: Some("minimal".into()),
            output_schema: None,
            tier: Default::default(),
            caches_long: false,
            extra_body: [("seed".to_owned(), 7.into())].into_iter().collect(),
        };
        for (name, api, temperature, effort, has_extra, is_forced) in [
            ("local/tiny", Api::OpenAiChat, Some(1.5), Some("minimal"), true, true),
            ("replica/tiny", Api::OpenAiChat, Some(1.5), Some("minimal"), true, true),
            ("groq/unlisted", Api::OpenAiChat, Some(1.5), Some("low"), false, true),
            ("gateway/unlisted", Api::Anthropic, None, Some("low"), false, true),
            ("anthropic/claude-haiku-4-5", Api::Anthropic, Some(1.0), None, false, true),
            ("anthropic/claude-opus-5-5", Api::Anthropic, None, Some("low"), false, false),
            ("openai/gpt-4.1", Api::OpenAiResponses, Some(1.5), None, false, true),
            ("openai/gpt-5.5", Api::OpenAiResponses, None, Some("none"), false, true),
        ] {
            let fitted = model(name, api).fallback_options(&options, &first);
            assert_eq!((fitted.temperature, fitted.reasoning_effort.as_deref()), (temperature, effort), "{name}");
            assert_eq!(fitted.extra_body.contains_key("seed"), has_extra, "{name}");
            assert_eq!(fitted.tool_choice == ToolChoice::Required, is_forced, "{name}");
        }
    }
}
