//! An agent's routes: its model or pool, and its fallbacks.

use tokio::sync::Semaphore;

use crate::agent::{CompiledAgent, InputSize, Role};
use crate::limit::{Lane, Limits, Quote, RouteId, Scheduler};
use crate::model::{Api, Model, RequestPrefix, Tier};
use crate::runtime::reuse::setup_of;
use crate::transcript::Message;

/// Providers cache nothing shorter than 512 to 1,024 tokens.
pub(in crate::runtime) const CACHEABLE_BYTES: u64 = 3000;

/// A first choice of model or the members of its pool, followed by the fallbacks.
pub(in crate::runtime) struct ModelChoices {
    pub(in crate::runtime) routes: Vec<Route>,
    pub(in crate::runtime) pool_size: usize,
    /// A provider may take every first request and reject every one that carries a tool's result, so the
    /// two are judged apart.
    first_turn_ids: Vec<RouteId>,
    later_turn_ids: Vec<RouteId>,
    /// The same models on the agent's tier, unless that is the standard one.
    cheaper: Option<Box<Self>>,
}

/// What one agent needs to send requests to one model.
pub(in crate::runtime) struct Route {
    pub(in crate::runtime) model: Model,
    pub(in crate::runtime) prefix: RequestPrefix,
    /// As in [`Event::Replied`](crate::Event::Replied).
    pub(in crate::runtime) setup: u64,
    /// Lets one request through to write the shared prompt to the cache. Closed once that is done.
    pub(in crate::runtime) warmup: Semaphore,
}

impl ModelChoices {
    pub(super) fn all(compiled: &CompiledAgent, scheduler: &mut Scheduler) -> Vec<Self> {
        let agent = &compiled.agent;
        let others = agent.models_as(Role::Routed).chain(agent.models_as(Role::Escalation));
        [agent.model()].into_iter().chain(others).map(|first| Self::new(compiled, first, scheduler)).collect()
    }

    fn new(compiled: &CompiledAgent, first: &Model, scheduler: &mut Scheduler) -> Self {
        let mut choices = Self::on_tier(compiled, first, Tier::Standard, scheduler);
        if compiled.agent.tier != Tier::Standard {
            choices.cheaper = Some(Box::new(Self::on_tier(compiled, first, compiled.agent.tier, scheduler)));
        }
        choices
    }

    pub(in crate::runtime) fn cheapest(&self) -> &Self {
        self.cheaper.as_deref().unwrap_or(self)
    }

    fn on_tier(compiled: &CompiledAgent, first: &Model, tier: Tier, scheduler: &mut Scheduler) -> Self {
        let agent = &compiled.agent;
        let mut models = vec![first];
        if first.name == agent.model().name {
            add_new(&mut models, agent.models_as(Role::Member));
        }
        let pool_size = models.len();
        add_new(&mut models, agent.models_as(Role::Fallback));
        let routes: Vec<_> = models.into_iter().map(|model| Route::new(compiled, model, tier)).collect();
        let mut register = || routes.iter().map(|route| route.register(scheduler)).collect();
        Self { first_turn_ids: register(), later_turn_ids: register(), routes, pool_size, cheaper: None }
    }

    /// The position of the pool's member that wrote the last reply among `messages`.
    pub(in crate::runtime) fn last_member(&self, messages: &[Message]) -> Option<usize> {
        let author = messages.iter().rev().find_map(|message| match message {
            Message::Assistant { echo_to, .. } => Some(echo_to.as_ref()),
            _ => None,
        })??;
        self.routes[..self.pool_size].iter().position(|route| route.model.name == *author)
    }

    /// How the scheduler knows each route, for a conversation that has had this many turns.
    pub(in crate::runtime) fn ids(&self, turns: u32) -> &[RouteId] {
        if turns == 0 { &self.first_turn_ids } else { &self.later_turn_ids }
    }
}

fn add_new<'a>(models: &mut Vec<&'a Model>, more: impl Iterator<Item = &'a Model>) {
    for model in more {
        if models.iter().all(|known| known.name != model.name) {
            models.push(model);
        }
    }
}

impl Route {
    pub(in crate::runtime) fn new(compiled: &CompiledAgent, model: &Model, tier: Tier) -> Self {
        // Only a fallback can lack the tier.
        let tier = if model.check_tier(tier).is_ok() { tier } else { Tier::Standard };
        let warmup = Semaphore::new(1);
        let caching_pays = model.provider.caches_prompts && model.price.is_none_or(|price| price.rewards_caching());
        let is_worth_caching = caching_pays && compiled.fixed_bytes >= CACHEABLE_BYTES;
        if !is_worth_caching || tier != Tier::Standard {
            warmup.close();
        }
        let mut prefix = compiled.prefix(model);
        prefix.options.tier = tier;
        // The requests of a batch are served minutes apart, by when an ordinary cache entry has expired.
        prefix.options.caches_long = is_worth_caching && tier == Tier::Batch && model.speaks(Api::Anthropic);
        let setup = setup_of(&prefix, compiled.agent.own_service.as_deref());
        Self { model: model.clone().timeout(tier.at_least_its_wait(model.provider.timeout)), prefix, setup, warmup }
    }

    pub(in crate::runtime) fn is_batched(&self) -> bool {
        self.prefix.options.tier == Tier::Batch
    }

    fn register(&self, scheduler: &mut Scheduler) -> RouteId {
        let model = &self.model;
        if self.is_batched() {
            // Batches are outside the rates of the provider and of the model.
            let limits = Limits { lane: Lane::Batch, ..Limits::default() };
            return scheduler.add_route((&model.provider.name, limits), (&model.name, limits));
        }
        let lane = if self.prefix.options.tier == Tier::Flex { Lane::Flex } else { Lane::Standard };
        scheduler
            .add_route((&model.provider.name, model.provider.limits), (&model.name, Limits { lane, ..model.limits }))
    }

    /// The most that a request can cost. Without a price only its tokens count.
    pub(in crate::runtime) fn quote(&self, input: InputSize, max_output_tokens: u64) -> Quote {
        let input_tokens = self.model.billable_input(input.at_most);
        let (input_usd, usd_per_output_token) =
            self.model.worst_case(&self.prefix.options, input_tokens).unwrap_or_default();
        let max_output = self.model.output_limit(max_output_tokens, input.likely);
        Quote { input_tokens, input_usd, usd_per_output_token, max_output }
    }
}
