//! An agent's ways to its models.

use tokio::sync::Semaphore;

use crate::agent::{CompiledAgent, InputSize};
use crate::limit::{Quote, RouteId, Scheduler};
use crate::model::{Model, RequestPrefix};

/// Providers cache nothing shorter than 512 to 1,024 tokens.
const CACHEABLE_BYTES: u64 = 3000;

/// A first choice of model, followed by the fallbacks.
pub(in crate::runtime) struct ModelChoices {
    pub(in crate::runtime) routes: Vec<Route>,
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
        let fallbacks = compiled.agent.fallback.iter().filter(|model| model.name != first.name);
        let routes: Vec<_> = std::iter::once(first).chain(fallbacks).map(|model| Route::new(compiled, model)).collect();
        let mut register = || {
            let add = |Route { model, .. }: &Route| {
                scheduler.add_route((&model.provider.name, model.provider.limits), (&model.name, model.limits))
            };
            routes.iter().map(add).collect()
        };
        Self { first_turn_ids: register(), later_turn_ids: register(), routes }
    }

    /// How the scheduler knows each route, for a conversation that has had this many turns.
    pub(in crate::runtime) fn ids(&self, turns: u32) -> &[RouteId] {
        if turns == 0 { &self.first_turn_ids } else { &self.later_turn_ids }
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
