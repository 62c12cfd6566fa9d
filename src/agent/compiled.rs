//! An agent, checked and compiled: what the loop consults at each step.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::definition::Strategy;
use super::{Agent, Role};
use crate::model::{ExtrasSeen, Model, RequestPrefix, ToolChoice};
use crate::schema::Schema;
use crate::text::list;
use crate::tool::{OnError, Tool};
use crate::transcript::ToolSpec;

/// Fields of a request that budgets or the loop rely on.
const RESERVED_FIELDS: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "n_predict",
    "n",
    "best_of",
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "tool_choice",
    "stream",
];
const SCHEMA_INSTRUCTION: &str = "Answer with one JSON value, and nothing else, that follows this JSON Schema:";
/// Providers add tokens of their own to a request; most of all, a system prompt about using tools.
const OVERHEAD_TOKENS: u64 = 96;
const TOOL_OVERHEAD_TOKENS: u64 = 768;

#[derive(Debug)]
pub(crate) struct CompiledAgent {
    pub(crate) agent: Agent,
    pub(crate) callables: Callables,
    pub(crate) output: Option<Schema>,
    system: Option<String>,
    /// A true upper bound on the tokens of a request that has no messages.
    pub(crate) fixed_token_bound: u64,
    /// The bytes of the system prompt and the tool declarations.
    pub(crate) fixed_bytes: u64,
}

/// Something that a model may call.
#[derive(Debug)]
pub(crate) struct Callable {
    pub(crate) name: Arc<str>,
    pub(crate) spec: ToolSpec,
    pub(crate) schema: Schema,
    pub(crate) target: Target,
    /// Whether a failed call fails the task.
    pub(crate) is_fatal: bool,
}

/// All that one agent, or one tool step, may call.
#[derive(Debug, Default)]
pub(crate) struct Callables(Vec<Callable>);

impl Callables {
    /// Each [`Target::Tool`] is a position in `tools`.
    pub(crate) fn compile(tools: &[Tool], others: Vec<(ToolSpec, Target)>) -> Result<Self, String> {
        let own = tools.iter().enumerate().map(|(position, tool)| (tool.spec.clone(), Target::Tool(position)));
        let mut all = Self::default();
        for (spec, target) in own.chain(others) {
            if !ToolSpec::is_valid_name(&spec.name) {
                return Err(format!("`{}` cannot name a tool: use 1 to 64 letters, digits, `_` or `-`", spec.name));
            }
            if all.get(&spec.name).is_some() {
                return Err(format!("two of its tools, sub-agents or handoffs are named `{}`", spec.name));
            }
            let schema =
                Schema::compile(&spec.input_schema).map_err(|why| format!("the schema of `{}`: {why}", spec.name))?;
            let is_fatal = matches!(target, Target::Tool(position) if tools[position].policy.on_error == OnError::Fail);
            all.0.push(Callable { name: spec.name.as_str().into(), spec, schema, target, is_fatal });
        }
        Ok(all)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Callable> {
        self.iter().find(|callable| *callable.name == *name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Callable> {
        self.0.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// By its position among the agent's tools.
    Tool(usize),
    Subagent,
    Handoff(Arc<str>),
    AskUser,
}

/// What a model is told besides the conversation.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Declaration {
    pub(crate) system: Option<String>,
    pub(crate) tools: Vec<ToolSpec>,
}

impl CompiledAgent {
    /// `team` holds every agent that this one may name.
    pub(crate) fn compile(agent: &Agent, team: &[Agent]) -> Result<Self, String> {
        check_settings(agent)?;
        for (_, model) in agent.models.iter().filter(|(role, _)| *role != Role::Fallback) {
            model.check_tier(agent.tier)?;
        }
        let callables = Callables::compile(&agent.tools, other_callables(agent, team)?)?;
        if let ToolChoice::Tool(name) = &agent.options.tool_choice
            && callables.get(name).is_none()
        {
            let tools = list(callables.iter().map(|callable| &callable.name));
            return Err(format!("`tool_choice` is `{name}`; use auto, none, required or one of its tools: {tools}"));
        }

        let schema = agent.options.output_schema.as_ref();
        let output =
            schema.map(Schema::compile).transpose().map_err(|why| format!("`output_schema` is not valid: {why}"))?;
        let system = system_prompt(agent);

        let tool_bytes: usize = callables.iter().map(|callable| json!(callable.spec).to_string().len()).sum();
        let fixed_bytes = (system.as_ref().map_or(0, String::len) + tool_bytes) as u64;
        // A provider that enforces the schema puts it into the prompt once more.
        let more_bytes = json!([schema, agent.options.extra_body]).to_string().len() as u64;
        let overhead = if callables.is_empty() && schema.is_none() { OVERHEAD_TOKENS } else { TOOL_OVERHEAD_TOKENS };
        let fixed_token_bound = fixed_bytes + more_bytes + overhead;
        Ok(Self { agent: agent.clone(), callables, output, system, fixed_token_bound, fixed_bytes })
    }

    pub(crate) fn declaration(&self) -> Declaration {
        let tools = self.callables.iter().map(|callable| callable.spec.clone()).collect();
        Declaration { system: self.system.clone(), tools }
    }

    pub(crate) fn prefix(&self, model: &Model) -> RequestPrefix {
        let Declaration { system, tools } = self.declaration();
        RequestPrefix {
            model: Arc::clone(&model.name),
            model_id: model.id().to_owned(),
            system,
            tools,
            options: model.fallback_options(&self.agent.options, self.agent.model()),
            encoded: OnceLock::new(),
            extras: ExtrasSeen::default(),
        }
    }

    /// The input at which a conversation is compacted: with room for the reply, and a tenth to
    /// spare, since the size of the next request is an estimate.
    pub(crate) fn context_limit(&self, model: &Model) -> Option<u64> {
        if let Some(max_tokens) = self.agent.context.max_tokens {
            return Some(max_tokens);
        }
        let window = model.context_window?;
        let input_tokens = window.saturating_sub(self.agent.max_output_tokens).max(window / 2);
        Some(input_tokens / 10 * 9)
    }

    /// The agent that writes this one's summaries, unless old messages are simply dropped.
    pub(crate) fn summarizer(&self) -> Option<Agent> {
        if self.agent.context.strategy != Strategy::Summarize {
            return None;
        }
        let length = self.context_limit(self.agent.model()).map_or(4096, |limit| (limit / 4).clamp(64, 4096));
        let mut summarizer =
            Agent::summarizer(self.summarizer_name(), self.agent.model().clone()).max_output_tokens(length);
        summarizer.models.clone_from(&self.agent.models);
        summarizer.models.retain(|(role, _)| matches!(role, Role::Member | Role::Fallback));
        Some(summarizer)
    }

    pub(crate) fn summarizer_name(&self) -> String {
        format!("{}:summarizer", self.agent.name)
    }
}

fn check_settings(agent: &Agent) -> Result<(), String> {
    let zeros = [
        ("max_turns", agent.max_turns == 0),
        ("max_output_tokens", agent.max_output_tokens == 0),
        ("max_total_tokens", agent.cap.tokens == 0),
        ("timeout", agent.timeout.is_some_and(|timeout| timeout.is_zero())),
        ("context.max_tokens", agent.context.max_tokens == Some(0)),
    ];
    if let Some((key, _)) = zeros.iter().find(|(_, is_zero)| *is_zero) {
        return Err(format!("`{key}` must be more than zero"));
    }
    match RESERVED_FIELDS.iter().find(|&&field| agent.options.extra_body.contains_key(field)) {
        Some(field) => Err(format!(
            "`extra_body` cannot set `{field}`, which budgets or the loop rely on; the output limit is `max_output_tokens`"
        )),
        None => Ok(()),
    }
}

/// The agent's own prompt, followed by the instruction to follow its output schema.
fn system_prompt(agent: &Agent) -> Option<String> {
    let Some(schema) = &agent.options.output_schema else { return agent.system.clone() };
    let instruction = format!("{SCHEMA_INSTRUCTION}\n{schema}");
    match &agent.system {
        Some(system) => Some(format!("{system}\n\n{instruction}")),
        None => Some(instruction),
    }
}

/// What the model is told it may call besides tools: sub-agents, handoffs and `ask_user`.
fn other_callables(agent: &Agent, team: &[Agent]) -> Result<Vec<(ToolSpec, Target)>, String> {
    let mut all = Vec::new();
    for name in &agent.subagents {
        let purpose = format!("Gives a task to the agent `{name}` and returns its answer.");
        let spec = ToolSpec {
            name: name.clone(),
            description: describe_agent(name, &purpose, team)?,
            input_schema: one_text_field("prompt", "The whole task. The agent sees nothing else of this conversation."),
        };
        all.push((spec, Target::Subagent));
    }
    for name in &agent.handoffs {
        let purpose = format!("Hands this conversation over to the agent `{name}` for good.");
        let spec = ToolSpec {
            name: format!("transfer_to_{name}"),
            description: describe_agent(name, &purpose, team)?,
            input_schema: json!({"type": "object", "properties": {}}),
        };
        all.push((spec, Target::Handoff(name.as_str().into())));
    }
    if agent.ask_user {
        let description = "Asks the user for a fact that you need and cannot find out. Use it rather than guessing.";
        let spec = ToolSpec {
            name: "ask_user".into(),
            description: description.into(),
            input_schema: one_text_field("question", "One clear question."),
        };
        all.push((spec, Target::AskUser));
    }
    Ok(all)
}

/// `purpose`, followed by the description of the agent `name`.
fn describe_agent(name: &str, purpose: &str, team: &[Agent]) -> Result<String, String> {
    let Some(agent) = team.iter().find(|agent| *agent.name == *name) else {
        let agents = list(team.iter().map(|agent| &agent.name));
        return Err(format!("unknown agent `{name}`; the agents are: {agents}"));
    };
    let description = agent.description.as_deref().unwrap_or_default();
    Ok(format!("{purpose} {description}").trim_end().to_owned())
}

/// The schema of an object with one required string.
fn one_text_field(field: &str, description: &str) -> Value {
    json!({
        "type": "object",
        "properties": {field: {"type": "string", "minLength": 1, "description": description}},
        "required": [field],
    })
}
