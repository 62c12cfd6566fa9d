//! One real request outside any task, which shows whether a model takes an agent's requests. No tool runs.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::billing::{ReplyCost, Terms, check_reply};
use super::cut_prompt::Prompt;
use super::outcome::names_output_limit;
use crate::agent::{BYTES_PER_TOKEN, CompiledAgent, InputSize};
use crate::limit::Quote;
use crate::media::Contents;
use crate::model::{CacheMarks, ClientState, LeftOut, Model, ModelError, ModelErrorKind, Price, Request, Tier};
use crate::retry::backoff;
use crate::runtime::Route;
use crate::runtime::registry::routes::CACHEABLE_BYTES;
use crate::transcript::{Message, Reply, Stop};
use crate::usage::{Spend, Usage, Usd};

/// A lower output limit would say little, since a model may need this much to begin.
const LEAST_OUTPUT_TOKENS: u64 = 256;
/// What a model without a price is taken to cost: the dollars per million tokens of an expensive one,
/// and the usual tokens of an image or a page.
const ASSUMED_PRICE: (f64, f64) = (10.0, 50.0);
const ASSUMED_FILE_TOKENS: u64 = 5000;
/// Every provider that caches on request does so for a prompt of this size.
const SURELY_CACHED_TOKENS: u64 = 5000;
/// How often, and how long at most, a busy provider is waited for.
const MOST_WAITS: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// What one real request to a model has shown.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelTrial {
    /// As `provider/id`.
    pub model: String,
    /// The agent whose request it was.
    pub agent: String,
    /// Why the model would not serve the job, in the provider's words if it gave any.
    pub failure: Option<String>,
    /// What was sent, and what went as expected.
    pub findings: Vec<String>,
    /// What went otherwise, and would not stop a run.
    pub warnings: Vec<String>,
    /// What it cost, or may have cost if the reply does not say. `None` for a model without a price.
    pub cost_usd: Option<Usd>,
    /// What it takes of the check's budget.
    pub(crate) spent: Usd,
}

/// A request that is ready to be sent.
pub(crate) struct Trial<'a> {
    compiled: &'a CompiledAgent,
    /// The model as the job has it. The route's has an assumed price if this has none.
    model: &'a Model,
    route: Route,
    messages: [Message; 1],
    input: InputSize,
    quote: Quote,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(compiled: &'a CompiledAgent, model: &'a Model, message: Message) -> Self {
        let mut priced = model.clone();
        if priced.price.is_none() {
            priced = priced.price(Price::per_million(ASSUMED_PRICE.0, ASSUMED_PRICE.1));
            let bound = |known: Option<u64>| known.unwrap_or(ASSUMED_FILE_TOKENS);
            priced = priced
                .max_image_tokens(bound(model.facts.max_image_tokens))
                .max_page_tokens(bound(model.facts.max_page_tokens));
        }
        // A batch may take a day.
        let tier = if compiled.agent.tier == Tier::Batch { Tier::Standard } else { compiled.agent.tier };
        let route = Route::new(compiled, &priced, tier);
        let messages = [message];
        let input = InputSize::of(compiled, &messages, &route.model);
        let quote = route.quote(input, compiled.agent.max_output_tokens);
        Self { compiled, model, route, messages, input, quote }
    }

    /// Its worst case at the lowest output limit that is worth sending.
    pub(crate) fn least_worst_case(&self) -> Usd {
        self.worst_case(LEAST_OUTPUT_TOKENS.min(self.quote.max_output))
    }

    fn worst_case(&self, output_limit: u64) -> Usd {
        self.quote.input_usd + self.quote.usd_per_output_token * output_limit
    }

    /// Sends it with an output limit that keeps its worst case within `allowance`, and adds what happens to `trial`.
    pub(crate) async fn run(&self, allowance: Usd, trial: &mut ModelTrial) {
        let for_output = (allowance - self.quote.input_usd).picos();
        let affordable = for_output.checked_div(self.quote.usd_per_output_token.picos()).unwrap_or(u64::MAX);
        let output_limit = self.quote.max_output.min(affordable);
        let terms = Terms {
            input: self.input,
            output_limit,
            is_lowered: output_limit < self.quote.max_output,
            reserved: Spend { usd: self.worst_case(output_limit), tokens: 0 },
        };
        let began = Instant::now();
        match self.send(output_limit, trial).await {
            Ok(reply) => self.judge(reply, terms, began.elapsed(), trial),
            Err(error) => {
                trial.spent = if error.maybe_billed { terms.reserved.usd } else { Usd::ZERO };
                trial.cost_usd = self.model.price.map(|_| trial.spent);
                let mut failure = error.short_message();
                if is_busy(&error) {
                    failure += " (the provider stayed busy, which a run would wait out)";
                } else if terms.is_lowered && names_output_limit(&failure) {
                    failure += &format!(" (the check's budget lowered the output limit to {output_limit})");
                }
                trial.failure = Some(failure);
            }
        }
    }

    /// Goes again only after a refusal that is free: of an extra, or by a provider that is busy.
    async fn send(&self, max_output_tokens: u64, trial: &mut ModelTrial) -> Result<Reply, ModelError> {
        let Route { model, prefix, .. } = &self.route;
        let mut contents = Contents::new();
        for attachment in self.messages[0].attachments() {
            let unreadable = |error| ModelError::new(ModelErrorKind::NotSent, format!("{error}"));
            contents.extend(attachment.read().await.map_err(unreadable)?.map(|content| (attachment.key(), content)));
        }
        let mut left_out = LeftOut::default();
        let mut waits = 0;
        loop {
            let request = Request {
                prefix,
                messages: &self.messages,
                contents: &contents,
                max_output_tokens,
                is_first_turn: true,
                left_out: left_out.for_dispatch(prefix),
                listener: None,
                client_state: &mut ClientState::default(),
            };
            let wait = model.provider.timeout;
            let late = |_| ModelError::timed_out(format!("no reply within {}", humantime::format_duration(wait)));
            match timeout(wait, model.client.complete(request)).await.map_err(late)? {
                Err(error) if left_out.handle_failure(model, prefix, &self.messages, &error) => {}
                Err(error) if is_busy(&error) && waits < MOST_WAITS => {
                    waits += 1;
                    sleep(error.retry_after.unwrap_or_default().max(backoff(waits)).min(LONGEST_WAIT)).await;
                }
                Err(error) => return Err(error),
                Ok(reply) => {
                    left_out.handle_reply(prefix, |_, notice| trial.warnings.push(notice.to_string()));
                    trial.warnings.dedup();
                    return Ok(reply);
                }
            }
        }
    }

    fn judge(&self, mut reply: Reply, terms: Terms, took: Duration, trial: &mut ModelTrial) {
        let system = self.route.prefix.system.as_deref().unwrap_or_default();
        let prompt = Prompt { system, messages: &self.messages, counted_before: None };
        if reply.usage.is_some_and(|usage| prompt.was_cut(usage, self.model)) {
            reply.stop = Stop::PromptCut;
        }
        let cost = ReplyCost::of(&reply, self.model, terms.reserved.usd);
        trial.cost_usd = cost.usd;
        trial.spent = cost.usd.or(ReplyCost::of(&reply, &self.route.model, terms.reserved.usd).usd).unwrap_or_default();
        check_reply(&reply, &cost, self.model, terms, |_, concern| trial.warnings.push(concern.to_string()));

        let after = format!("after {:.1} s", took.as_secs_f64());
        match (&reply.stop, self.compiled.check_first_reply(&reply)) {
            (Stop::PromptCut, outcome) => trial.failure = outcome.err(),
            (Stop::Length, _) if terms.is_lowered => {
                trial
                    .findings
                    .push(format!("Reply: {after}, cut off at the check's limit of {} tokens", terms.output_limit));
            }
            (_, Ok(what)) => trial.findings.push(format!("Reply: {after}, {what}")),
            (_, Err(why)) => trial.warnings.push(format!("the request was served {after}, but {why}")),
        }
        if let Some(usage) = reply.usage {
            trial.findings.push(format!("Usage: {} tokens in and {} out", usage.input_tokens, usage.output_tokens));
            self.judge_caching(usage, trial);
        }
        if terms.is_lowered {
            let (own, sent) = (self.quote.max_output, terms.output_limit);
            trial.findings.push(format!("Not tried: the output limit of {own}, since the budget allowed {sent}"));
        }
        match cost.usd {
            Some(usd) if self.model.price.is_some() => {
                trial.findings.push(format!("Price: {usd}, of the {} that was reserved", terms.reserved.usd));
            }
            _ => trial.warnings.push("it has no price, so a run cannot have a budget; set `price` for it".to_owned()),
        }
    }

    fn judge_caching(&self, usage: Usage, trial: &mut ModelTrial) {
        let shared_tokens = self.compiled.fixed_bytes / BYTES_PER_TOKEN;
        let is_marked = self.model.capabilities().cache_marks != CacheMarks::None;
        let finding = match (usage.cache_write_tokens, usage.cache_read_tokens) {
            (0, 0) if !self.model.provider.caches_prompts => "off".to_owned(),
            (0, 0) if self.compiled.fixed_bytes < CACHEABLE_BYTES => {
                "none, as expected of so short a system prompt".to_owned()
            }
            (0, 0) if !is_marked => {
                "none yet; a provider that caches unasked shows it from the second request".to_owned()
            }
            (0, 0) if shared_tokens < SURELY_CACHED_TOKENS => {
                format!("none; about {shared_tokens} shared tokens may be below the model's minimum")
            }
            (0, 0) => {
                let warning =
                    format!("nothing was cached, so each row may pay in full for about {shared_tokens} shared tokens");
                return trial.warnings.push(warning);
            }
            (written, read) => format!("{written} tokens written and {read} read"),
        };
        trial.findings.push(format!("Caching: {finding}"));
    }
}

fn is_busy(error: &ModelError) -> bool {
    matches!(error.kind, ModelErrorKind::RateLimited | ModelErrorKind::Overloaded) && !error.maybe_billed
}
