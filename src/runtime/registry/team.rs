//! The agents, workflows and tools of one variant: checked, compiled and wired to their limits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::reach::{self, Reachable};
use super::{BuildError, ModelChoices};
use crate::agent::{Agent, Callables, CompiledAgent, Hooks, InputSize, Start};
use crate::limit::{CostGuess, Scheduler, TaskNeeds, ToolId};
use crate::media::MediaCount;
use crate::runtime::actors::{BackendLimits, WorkerGroup};
use crate::runtime::flow::{Flow, FlowNeeds};
use crate::runtime::footprint;
use crate::text::list;
use crate::tool::{Preview, Tool};
use crate::usage::{Spend, Usd};

/// The agents and workflows that a [`Team`] is made from.
#[derive(Clone, Default)]
pub(crate) struct Lineup {
    pub(crate) agents: Vec<Agent>,
    pub(crate) flows: Vec<Arc<dyn Flow>>,
}

crate::text::debug_only!(Lineup, agents);

#[derive(Default)]
pub(in crate::runtime) struct Team {
    entries: HashMap<Arc<str>, Entry>,
    /// By the tool's name, for the workflow steps and judges that make one call.
    tool_steps: HashMap<String, (Callables, Caller)>,
    /// For each agent and workflow that can be given a task.
    profiles: HashMap<Arc<str>, TaskProfile>,
    pub(super) worker_groups: Vec<Arc<WorkerGroup>>,
}

pub(in crate::runtime) enum Entry {
    Agent(Box<WiredAgent>),
    Flow { flow: Arc<dyn Flow>, cap: Spend },
}

/// A compiled agent, with the routes to its models and the workers of its tools.
pub(in crate::runtime) struct WiredAgent {
    pub(in crate::runtime) compiled: CompiledAgent,
    /// For the agent's own model, then for each of its router's, and last for the one to escalate to.
    pub(in crate::runtime) choices: Vec<ModelChoices>,
    pub(in crate::runtime) caller: Caller,
}

/// Who makes a call: an agent, or a tool step.
pub(in crate::runtime) struct Caller {
    pub(in crate::runtime) name: Arc<str>,
    pub(in crate::runtime) hooks: Vec<Arc<dyn Hooks>>,
    /// The workers of each of its tools, in the same order.
    pub(in crate::runtime) worker_groups: Vec<Arc<WorkerGroup>>,
}

/// What is known of a task from its agent or workflow alone.
struct TaskProfile {
    /// The agent whose first request is used to guess the task's cost.
    first_agent: Option<Arc<str>>,
    requests: u64,
    cap: Usd,
    tools: Arc<[ToolId]>,
}

impl Team {
    /// `worker_groups` are those of earlier teams, since a tool's limits hold for all.
    pub(super) fn compile(
        Lineup { agents, flows }: &Lineup,
        judges: Option<&FlowNeeds>,
        worker_groups: Vec<Arc<WorkerGroup>>,
        scheduler: &mut Scheduler,
    ) -> Result<Self, BuildError> {
        let mut team = Self { worker_groups, ..Self::default() };
        for agent in agents {
            if let Some(summarizer) = team.add_agent(agent, agents, scheduler)? {
                team.add_agent(&summarizer, agents, scheduler)?;
            }
        }
        for flow in flows {
            team.add_flow(flow, agents, scheduler)?;
        }
        for agent in agents {
            let profile = team.profile(&[(agent.name.to_string(), 1)], &[], agent.cap, agents)?;
            team.profiles.insert(Arc::clone(&agent.name), profile);
        }
        if let Some(judges) = judges {
            team.add_judges(judges, agents, scheduler)?;
        }
        Ok(team)
    }

    fn add(&mut self, name: &Arc<str>, entry: Entry) -> Result<(), BuildError> {
        if self.entries.insert(Arc::clone(name), entry).is_some() {
            let message = "two agents or workflows have this name".to_owned();
            return Err(BuildError::Agent { name: name.to_string(), message });
        }
        Ok(())
    }

    /// Returns the agent that writes its summaries.
    fn add_agent(
        &mut self,
        agent: &Agent,
        team: &[Agent],
        scheduler: &mut Scheduler,
    ) -> Result<Option<Agent>, BuildError> {
        let worker_groups =
            agent.tools.iter().map(|tool| self.add_tool(tool, team, scheduler)).collect::<Result<_, _>>()?;
        let compiled = CompiledAgent::compile(agent, team)
            .map_err(|message| BuildError::Agent { name: agent.name.to_string(), message })?;
        let choices = ModelChoices::all(&compiled, scheduler);
        let caller = Caller { name: Arc::clone(&agent.name), hooks: agent.hooks.clone(), worker_groups };
        let summarizer = compiled.summarizer();
        self.add(&agent.name, Entry::Agent(Box::new(WiredAgent { compiled, choices, caller })))?;
        Ok(summarizer)
    }

    fn add_flow(&mut self, flow: &Arc<dyn Flow>, team: &[Agent], scheduler: &mut Scheduler) -> Result<(), BuildError> {
        let invalid = |message| BuildError::Agent { name: flow.name().to_string(), message };
        let FlowNeeds { agents, tools, cap } = flow.needs(team).map_err(invalid)?;
        for (name, _) in &agents {
            check_known(name, team).map_err(invalid)?;
        }
        self.add_tool_steps(&tools, team, scheduler)?;
        self.add(flow.name(), Entry::Flow { flow: Arc::clone(flow), cap })?;
        let profile = self.profile(&agents, &tools, cap, team)?;
        self.profiles.insert(Arc::clone(flow.name()), profile);
        Ok(())
    }

    /// Every task is judged, so every task is expected to need what the judges do.
    fn add_judges(&mut self, judges: &FlowNeeds, team: &[Agent], scheduler: &mut Scheduler) -> Result<(), BuildError> {
        self.add_tool_steps(&judges.tools, team, scheduler)?;
        let needs = self.profile(&judges.agents, &judges.tools, judges.cap, team)?;
        for profile in self.profiles.values_mut() {
            profile.requests = profile.requests.saturating_add(needs.requests);
            let tools: BTreeSet<ToolId> = profile.tools.iter().chain(&*needs.tools).copied().collect();
            profile.tools = tools.into_iter().collect();
        }
        Ok(())
    }

    fn add_tool_steps(&mut self, tools: &[Tool], team: &[Agent], scheduler: &mut Scheduler) -> Result<(), BuildError> {
        for tool in tools {
            let name = tool.spec.name.clone();
            let worker_groups = vec![self.add_tool(tool, team, scheduler)?];
            let callables = Callables::compile(std::slice::from_ref(tool), Vec::new())
                .map_err(|message| BuildError::Tool { name: name.clone(), message })?;
            self.tool_steps
                .insert(name.clone(), (callables, Caller { name: name.into(), hooks: Vec::new(), worker_groups }));
        }
        Ok(())
    }

    fn add_tool(
        &mut self,
        tool: &Tool,
        team: &[Agent],
        scheduler: &mut Scheduler,
    ) -> Result<Arc<WorkerGroup>, BuildError> {
        let invalid = |message: String| BuildError::Tool { name: tool.spec.name.clone(), message };
        match self.group(&tool.spec.name) {
            Some(group) if group.tool == *tool => return Ok(Arc::clone(group)),
            Some(_) => return Err(invalid("two different tools have this name; clone one to share it".to_owned())),
            None => {}
        }
        if let Some(name) = &tool.policy.summarizer {
            check_known(name, team).map_err(invalid)?;
        }
        let previewer = match &tool.policy.preview {
            Some(Preview::Tool(other)) => Some(self.add_tool(other, team, scheduler)?),
            _ => None,
        };
        let backend = self.backend_limits(tool, scheduler);
        let group = WorkerGroup::new(tool.clone(), previewer, backend).map_err(|error| invalid(error.to_string()))?;
        let group = Arc::new(group);
        self.worker_groups.push(Arc::clone(&group));
        Ok(group)
    }

    pub(in crate::runtime) fn group(&self, tool: &str) -> Option<&Arc<WorkerGroup>> {
        self.worker_groups.iter().find(|group| group.tool.spec.name == tool)
    }

    fn backend_limits(&self, tool: &Tool, scheduler: &mut Scheduler) -> Arc<BackendLimits> {
        let Some(backend) = &tool.backend else {
            return Arc::new(BackendLimits::new(None, scheduler.add_tool(format!("the tool `{}`", tool.spec.name))));
        };
        let is_sibling =
            |group: &&Arc<WorkerGroup>| group.tool.backend.as_ref().is_some_and(|own| Arc::ptr_eq(own, backend));
        match self.worker_groups.iter().find(is_sibling) {
            Some(sibling) => Arc::clone(&sibling.backend),
            None => Arc::new(BackendLimits::new(
                Some(backend),
                scheduler.add_tool(format!("the MCP server `{}`", backend.name)),
            )),
        }
    }

    /// What a task can reach through these agents and tools. Under a cap, all of it needs a price.
    fn profile(
        &self,
        agents: &[(String, u64)],
        tools: &[Tool],
        cap: Spend,
        team: &[Agent],
    ) -> Result<TaskProfile, BuildError> {
        let reach = Reachable::from(agents.iter().map(|(name, _)| name.as_str()), team);
        if cap.usd < Usd::MAX
            && let Some(model) = reach.unpriced_model()
        {
            return Err(BuildError::Unpriced(model));
        }
        let worker_groups = reach.tools().chain(tools).filter_map(|tool| self.group(&tool.spec.name));
        let tools: BTreeSet<ToolId> = worker_groups.map(|group| group.backend.health.id).collect();
        let requests = agents.iter().map(|(name, runs)| reach::likely_requests(name, team).saturating_mul(*runs));
        Ok(TaskProfile {
            first_agent: agents.first().map(|(name, _)| name.as_str().into()),
            requests: requests.fold(0, u64::saturating_add),
            cap: cap.usd,
            tools: tools.into_iter().collect(),
        })
    }

    /// What a task with this start is likely to use.
    pub(in crate::runtime) fn needs(&self, start: &Start) -> TaskNeeds {
        let Some(profile) = self.profiles.get(&start.agent) else { return TaskNeeds::default() };
        let mut request = Usd::ZERO;
        let mut route = None;
        if let Some(Entry::Agent(wired)) = profile.first_agent.as_ref().and_then(|name| self.entries.get(name)) {
            let input = InputSize::uncounted(&wired.compiled, start.prompt.len() as u64);
            let input = input.with_media(MediaCount::of(&start.attachments), wired.compiled.agent.model());
            let quote = wired.choices[0].cheapest().routes[0].quote(input, wired.compiled.agent.max_output_tokens);
            request = quote.worst_case(quote.max_output).usd;
            route = wired.choices[0].cheapest().ids(0).first().copied();
        }
        let cost = CostGuess { request, requests: profile.requests, cap: Some(profile.cap) };
        TaskNeeds { cost, tools: Arc::clone(&profile.tools), route, memory: footprint::of_task(start) }
    }

    /// The setup of the first request of a branch with this start. Zero if it makes none itself.
    pub(in crate::runtime) fn setup_of(&self, start: &Start) -> u64 {
        match self.entries.get(&start.agent) {
            Some(Entry::Agent(wired)) => wired.choices[0].routes[0].setup,
            _ => 0,
        }
    }

    /// The setup of the first of the models among which a request with this one was chosen.
    pub(in crate::runtime) fn first_setup(&self, setup: u64) -> u64 {
        let choices = self.entries.keys().filter_map(|name| self.agent(name).ok()).flat_map(|wired| &wired.choices);
        let mut routes = choices.map(|choices| &choices.routes);
        routes.find(|routes| routes.iter().any(|route| route.setup == setup)).map_or(setup, |routes| routes[0].setup)
    }

    pub(in crate::runtime) fn entry(&self, name: &str) -> Result<&Entry, String> {
        self.entries.get(name).ok_or_else(|| {
            let names: BTreeSet<_> = self.profiles.keys().collect();
            format!("unknown agent `{name}`; there are: {}", list(names))
        })
    }

    pub(in crate::runtime) fn tool_step(&self, tool: &str) -> Result<&(Callables, Caller), String> {
        self.tool_steps.get(tool).ok_or_else(|| format!("no step or score uses the tool `{tool}` any more"))
    }

    pub(in crate::runtime) fn agent(&self, name: &str) -> Result<&WiredAgent, String> {
        match self.entry(name)? {
            Entry::Agent(wired) => Ok(wired),
            Entry::Flow { .. } => Err(format!("`{name}` is a workflow, not an agent")),
        }
    }
}

fn check_known(name: &str, team: &[Agent]) -> Result<(), String> {
    if reach::find(name, team).is_some() {
        return Ok(());
    }
    Err(format!("unknown agent `{name}`; the agents are: {}", list(team.iter().map(|agent| &agent.name))))
}
