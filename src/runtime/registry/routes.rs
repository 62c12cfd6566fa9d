//! An agent's ways to its models.

use tokio::sync::Semaphore;

use crate::agent::{CompiledAgent, InputSize};
use crate::limit::{Quote, RouteId, Scheduler};
use crate::model::{Model, RequestPrefix};
use crate::transcript::Message;

/// Providers cache nothing shorter than 512 to 1,024 tokens.
const CACHEABLE_BYTES: u64 = 3000;

/// A first choice of model or the members of its pool, followed by the fallbacks.
pub(in crate::runtime) struct ModelChoices {
    pub(in crate::runtime) routes: Vec<Route>,
    pub(in crate::runtime) pool_size: usize,
    /// A provider may take every first request and reject every one that carries a tool's result, so the
    /// two are judged apart.
    first_turn_ids: Vec<RouteId>,
    later_turn_ids: Vec<RouteId>,
}

/// One agent's way to one model.
pub(in crate::runtime) struct Route {
    pub(in crate::runtime) model: Model,
    pub(in crate::runtime) prefix: RequestPrefix,
    /// Lets one request through to write the shared prompt to the cache. Closed once that is done.
    pub(in crate::runtime) warmup: Semaphore,
}

impl ModelChoices {
    pub(super) fn new(compiled: &CompiledAgent, first: &Model, scheduler: &mut Scheduler) -> Self {
        let agent = &compiled.agent;
        let mut models = vec![first];
        if first.name == agent.model.name {
            add_new(&mut models, &agent.pool);
        }
        let pool_size = models.len();
        add_new(&mut models, &agent.fallback);
        let routes: Vec<_> = models.into_iter().map(|model| Route::new(compiled, model)).collect();
        let mut register = || {
            let add = |Route { model, .. }: &Route| {
                scheduler.add_route((&model.provider.name, model.provider.limits), (&model.name, model.limits))
            };
            routes.iter().map(add).collect()
        };
        Self { first_turn_ids: register(), later_turn_ids: register(), routes, pool_size }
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

fn add_new<'a>(models: &mut Vec<&'a Model>, more: &'a [Model]) {
    for model in more {
        if models.iter().all(|known| known.name != model.name) {
            models.push(model);
        }
    }
}

impl Route {
    fn new(compiled: &CompiledAgent, model: &Model) -> Self {
        let warmup = Semaphore::new(1);
        let caching_pays = model.provider.caches_prompts && model.price.is_none_or(|price| price.rewards_caching());
        if !caching_pays || compiled.fixed_bytes < CACHEABLE_BYTES {
            warmup.close();
        }
        Self { model: model.clone(), prefix: compiled.prefix(model), warmup }
    }

    /// The most that a request can cost. Without a price only its tokens count.
    pub(in crate::runtime) fn quote(&self, input: InputSize, max_output_tokens: u64) -> Quote {
        let price = self.model.price_to_reserve(&self.prefix.options);
        let (input_usd, usd_per_output_token) = price.map(|price| price.worst_case(input.at_most)).unwrap_or_default();
        let max_output = self.model.output_limit(max_output_tokens, input.likely);
        Quote { input_tokens: input.at_most, input_usd, usd_per_output_token, max_output }
    }
}
