//! A runtime's agents, workflows and tools: checked, compiled and wired to their limits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::thread::{Halt, Thread};
use super::tool_pool::ToolPool;
use super::{BuildError, RuntimeBuilder};
use crate::agent::{Agent, CompiledAgent};
use crate::limit::{LaneId, Scheduler};
use crate::model::{Model, RequestPrefix, Scripted};
use crate::text::list;
use crate::tool::{Preview, Tool};
use crate::usage::{Spend, Usd};

/// Providers cache nothing shorter than 512 to 1,024 tokens.
const CACHEABLE_BYTES: u64 = 3000;

/// A program over threads, such as a workflow. It must make the same choices when given the same
/// outputs: after a crash it runs again, and threads that have ended answer from the journal.
#[async_trait]
pub(crate) trait Flow: Send + Sync + 'static {
    fn name(&self) -> &Arc<str>;

    /// Checks the program, and says what it uses.
    fn needs(&self) -> Result<FlowNeeds, String>;

    async fn run(&self, thread: &Thread, input: &Value) -> Result<Value, Halt>;
}

pub(crate) struct FlowNeeds {
    pub(crate) agents: Vec<String>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) cap: Spend,
}

pub(super) struct Cast {
    players: HashMap<Arc<str>, Player>,
    pub(super) first: Arc<str>,
    pub(super) pools: Vec<Arc<ToolPool>>,
    /// A tool whose calls wait for a person, if there is one.
    pub(super) asker: Option<String>,
}

pub(super) enum Player {
    Agent(Box<Performer>),
    Flow(Arc<dyn Flow>, Spend),
}

/// An agent, ready to play its role.
pub(super) struct Performer {
    pub(super) compiled: CompiledAgent,
    /// One for each of the agent's [leading models](Agent::leading_models), in that order.
    pub(super) chains: Vec<Chain>,
    /// One for each of the agent's tools.
    pub(super) pools: Vec<Arc<ToolPool>>,
}

/// A first choice of model, followed by the fallbacks.
pub(super) struct Chain {
    pub(super) routes: Vec<Route>,
    pub(super) lanes: Vec<LaneId>,
}

/// One agent's way to one model.
pub(super) struct Route {
    pub(super) model: Model,
    pub(super) prefix: RequestPrefix,
    /// Lets one request through to write the shared prompt to the cache. Closed once that is done.
    pub(super) warmup: Semaphore,
}

impl Cast {
    pub(super) fn compile(builder: &RuntimeBuilder, scheduler: &mut Scheduler) -> Result<Self, BuildError> {
        if builder.concurrency == 0 {
            return Err(BuildError::Setting("`concurrency` must be at least 1"));
        }
        let first = builder.agents.first().map(|agent| &agent.name).or(builder.flows.first().map(|flow| flow.name()));
        let first = Arc::clone(first.ok_or(BuildError::Setting("a runtime needs an agent"))?);
        let mut cast = Self { players: HashMap::new(), first, pools: Vec::new(), asker: None };
        let team = &builder.agents;
        // Each entry is a cap's own agents. Whatever those can reach spends under it too.
        let mut capped: Vec<&str> = Vec::new();
        let mut flow_agents = Vec::new();

        for agent in team {
            if let Some(summarizer) = cast.add_agent(agent, team, scheduler)? {
                cast.add_agent(&summarizer, team, scheduler)?;
            }
            capped.extend((builder.budget.is_some() || agent.cap.usd < Usd::MAX).then_some(&*agent.name));
        }
        for flow in &builder.flows {
            let invalid = |message| BuildError::Agent { name: flow.name().to_string(), message };
            let needs = flow.needs().map_err(invalid)?;
            needs.agents.iter().try_for_each(|name| known(name, team)).map_err(invalid)?;
            for tool in needs.tools {
                // A tool step is a thread that starts with its call, and so never asks its model.
                let caller = Agent::new(Self::caller_of(&tool.spec.name), Scripted::new([]).into_model());
                if !cast.players.contains_key(&caller.name) {
                    cast.add_agent(&caller.tool(tool), team, scheduler)?;
                }
            }
            flow_agents.extend(needs.agents.into_iter().filter(|_| needs.cap.usd < Usd::MAX));
            cast.add(flow.name(), Player::Flow(Arc::clone(flow), needs.cap))?;
        }
        capped.extend(flow_agents.iter().map(String::as_str));
        check_prices(capped, team)?;

        let asker = cast.pools.iter().find(|pool| pool.tool.policy.approval).map(|pool| pool.tool.spec.name.as_str());
        let asker = asker.or(team.iter().any(|agent| agent.ask_user).then_some("ask_user"));
        cast.asker = asker.map(str::to_owned);
        Ok(cast)
    }

    /// The agent whose thread makes one call to `tool`.
    pub(super) fn caller_of(tool: &str) -> String {
        format!("tool:{tool}")
    }

    fn add(&mut self, name: &Arc<str>, player: Player) -> Result<(), BuildError> {
        match self.players.insert(Arc::clone(name), player) {
            None => Ok(()),
            Some(_) => Err(BuildError::Agent {
                name: name.to_string(),
                message: "two agents or workflows have this name".into(),
            }),
        }
    }

    /// Returns the agent that writes its summaries.
    fn add_agent(
        &mut self,
        agent: &Agent,
        team: &[Agent],
        scheduler: &mut Scheduler,
    ) -> Result<Option<Agent>, BuildError> {
        let pools = agent.tools.iter().map(|tool| self.pool(tool, team)).collect::<Result<_, _>>()?;
        let compiled = CompiledAgent::compile(agent, team)
            .map_err(|message| BuildError::Agent { name: agent.name.to_string(), message })?;
        let chains = agent.leading_models().map(|first| Chain::new(&compiled, first, scheduler)).collect();
        let summarizer = compiled.summarizer();
        self.add(&agent.name, Player::Agent(Box::new(Performer { compiled, chains, pools })))?;
        Ok(summarizer)
    }

    fn pool(&mut self, tool: &Tool, team: &[Agent]) -> Result<Arc<ToolPool>, BuildError> {
        let invalid = |message: String| BuildError::Tool { name: tool.spec.name.clone(), message };
        match self.pools.iter().find(|pool| pool.tool.spec.name == tool.spec.name) {
            Some(pool) if pool.tool == *tool => return Ok(Arc::clone(pool)),
            Some(_) => return Err(invalid("two different tools have this name; clone one to share it".to_owned())),
            None => {}
        }
        tool.policy.summarizer.iter().try_for_each(|name| known(name, team)).map_err(invalid)?;
        let previewer = match &tool.policy.preview {
            Some(Preview::Tool(other)) => Some(self.pool(other, team)?),
            _ => None,
        };
        let pool = Arc::new(ToolPool::new(tool.clone(), previewer).map_err(|error| invalid(error.to_string()))?);
        self.pools.push(Arc::clone(&pool));
        Ok(pool)
    }

    pub(super) fn player(&self, name: &str) -> Result<&Player, String> {
        self.players.get(name).ok_or_else(|| {
            let names: BTreeSet<_> = self.players.keys().filter(|name| !name.contains(':')).collect();
            format!("unknown agent `{name}`; there are: {}", list(names))
        })
    }

    pub(super) fn performer(&self, name: &str) -> Result<&Performer, String> {
        match self.player(name)? {
            Player::Agent(performer) => Ok(performer),
            Player::Flow(..) => Err(format!("`{name}` is a workflow, not an agent")),
        }
    }
}

impl Chain {
    fn new(compiled: &CompiledAgent, first: &Model, scheduler: &mut Scheduler) -> Self {
        let models =
            || std::iter::once(first).chain(compiled.agent.fallback.iter().filter(|model| model.name != first.name));
        let route = |model: &Model| {
            let warmup = Semaphore::new(1);
            let pays = model.provider.caches_prompts && model.price.is_none_or(|price| price.rewards_caching());
            if !pays || compiled.fixed_bytes < CACHEABLE_BYTES {
                warmup.close();
            }
            Route { model: model.clone(), prefix: compiled.prefix(model), warmup }
        };
        let lane =
            |model: &Model| scheduler.lane((&model.provider.name, model.provider.limits), (&model.name, model.limits));
        Self { routes: models().map(route).collect(), lanes: models().map(lane).collect() }
    }
}

fn known(name: &str, team: &[Agent]) -> Result<(), String> {
    if team.iter().any(|agent| *agent.name == *name) {
        return Ok(());
    }
    Err(format!("unknown agent `{name}`; the agents are: {}", list(team.iter().map(|agent| &agent.name))))
}

/// Every model that the `capped` agents can reach needs a price.
fn check_prices<'a>(mut capped: Vec<&'a str>, team: &'a [Agent]) -> Result<(), BuildError> {
    let mut seen = BTreeSet::new();
    while let Some(name) = capped.pop() {
        let Some(agent) = team.iter().find(|agent| *agent.name == *name).filter(|_| seen.insert(name)) else {
            continue;
        };
        if let Some(model) = agent.leading_models().chain(&agent.fallback).find(|model| model.price.is_none()) {
            return Err(BuildError::Unpriced(model.name.to_string()));
        }
        let summarizers = agent.tools.iter().filter_map(|tool| tool.policy.summarizer.as_ref());
        capped.extend(agent.subagents.iter().chain(&agent.handoffs).chain(summarizers).map(String::as_str));
    }
    Ok(())
}
