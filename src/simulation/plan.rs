//! The job of a seed.

use std::fmt::Write;

use fastrand::Rng;

use super::{chance, pick};
use crate::model::Tier;
use crate::usage::Usd;

pub(super) const MAX_OUTPUT_TOKENS: u64 = 2000;
pub(super) const USERS: [&str; 3] = ["ann", "bob", "cy"];
pub(super) const PROVIDERS: [&str; 5] = ["east", "west", "spare", "strong", "sim"];

/// Dollars for a million tokens of input and of output.
pub(super) fn price(provider: &str) -> (u64, u64) {
    if provider == "strong" { (2, 10) } else { (1, 5) }
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) is_server: bool,
    pub(super) is_rehearsal: bool,
    pub(super) tier: Tier,
    /// Those that it can have.
    pub(super) tiers: Vec<Tier>,
    pub(super) job_cap: Option<Usd>,
    pub(super) task_cap: Option<Usd>,
    pub(super) user_cap: Option<Usd>,
    pub(super) is_workflow: bool,
    pub(super) needs_approval: bool,
    pub(super) has_schema: bool,
    pub(super) has_scores: bool,
    pub(super) has_judge: bool,
    pub(super) has_cache: bool,
    pub(super) dedupes: bool,
    pub(super) has_variants: bool,
    /// The model to escalate to, and when.
    pub(super) escalation: Option<(&'static str, &'static str)>,
    /// Goes into the system prompt, so that another makes another job.
    pub(super) edition: u32,
    has_pool: bool,
    has_fallback: bool,
    /// Whole tables and single keys that nothing else needs to know of.
    job_keys: String,
    agent_keys: String,
    tables: String,
}

impl Plan {
    pub(super) fn generate(rng: &mut Rng) -> Self {
        let is_server = chance(rng, 25);
        let cap =
            |rng: &mut Rng, percent, cents| chance(rng, percent).then(|| Usd::new(f64::from(rng.u32(cents)) / 100.0));
        let is_rehearsal = !is_server && chance(rng, 6);
        // Only OpenAI has flex, and the simulated model's batches end with its process.
        let is_all_openai = chance(rng, 35);
        let mut tiers = vec![Tier::Standard, Tier::Standard];
        tiers.extend([Tier::Flex; 2].into_iter().filter(|_| is_all_openai));
        tiers.extend([Tier::Batch; 2].into_iter().filter(|_| !is_rehearsal).skip(is_server.into()));
        let has_scores = !is_server && chance(rng, 50);
        let needs_approval = chance(rng, 30);
        Self {
            is_server,
            is_rehearsal,
            tier: pick(rng, &tiers),
            tiers,
            job_cap: cap(rng, 60, 2..30),
            task_cap: cap(rng, 30, 1..8),
            user_cap: cap(rng, 50, 2..15),
            is_workflow: !is_server && chance(rng, 20),
            needs_approval,
            has_schema: chance(rng, 20),
            has_scores,
            has_judge: has_scores && chance(rng, 50),
            has_cache: chance(rng, 25),
            dedupes: !is_server && chance(rng, 25),
            has_variants: !is_server && chance(rng, 25),
            escalation: (!is_rehearsal && chance(rng, 25))
                .then(|| ("strong/m", pick(rng, &["answer", "tool_errors", "output_invalid"]))),
            edition: 0,
            has_pool: chance(rng, 25),
            has_fallback: chance(rng, 25),
            job_keys: format!(
                "concurrency = {}\noutage_timeout = '20s'\ngrace = '{}s'",
                rng.u32(1..8),
                pick(rng, &[1, 25])
            ),
            agent_keys: agent_keys(rng),
            tables: providers(rng, is_all_openai) + &tools(rng, needs_approval),
        }
    }

    /// With `base`.
    pub(super) fn variant_count(&self) -> u32 {
        if self.has_variants { 3 } else { 1 }
    }

    /// Whether one reply, with its calls, may reach several tasks.
    pub(super) fn reuses_replies(&self) -> bool {
        self.has_cache || self.has_variants
    }

    pub(super) fn job_file(&self) -> String {
        let key =
            |name: &str, cap: Option<Usd>| cap.map(|cap| format!("{name} = {}\n", cap.dollars())).unwrap_or_default();
        let only_if = |holds: bool, text: &str| if holds { format!("{text}\n") } else { String::new() };
        let agent = |name: &str, model: &str| {
            format!(
                "[agents.{name}]\nmodel = {model}\nmax_output_tokens = {MAX_OUTPUT_TOKENS}\ntier = '{}'\n",
                self.tier
            ) + &format!("system = 'You are {name}. Edition {}.'\n", if name == "main" { self.edition } else { 0 })
        };
        let schema = "output_schema = { type = 'object', required = ['text'], properties.text.type = 'string' }";
        let mut parts = vec![
            format!("[job]\nagent = '{}'\n{}\n", if self.is_workflow { "flow" } else { "main" }, self.job_keys),
            key("budget_usd", self.job_cap),
            only_if(self.has_cache, "cache = 'replies.db'"),
            only_if(self.dedupes, "dedupe = true"),
            agent("main", if self.has_pool { "['east/m', 'west/m']" } else { "'east/m'" }),
            only_if(!self.is_server, "prompt = '{{ text }}'"),
            only_if(self.has_fallback, "fallback = ['spare/m']"),
            self.escalation
                .map(|(model, on)| format!("escalate_to = '{model}'\nescalate_on = ['{on}']\n"))
                .unwrap_or_default(),
            key("budget_usd", self.task_cap.filter(|_| !self.is_workflow)),
            only_if(self.has_schema, schema),
            self.agent_keys.clone(),
            agent("aide", "'west/m'") + "description = 'Helps.'\ntools = ['lookup']\n",
            agent("closer", "'east/m'") + "description = 'Closes.'\n" + &only_if(self.has_schema, schema),
            only_if(self.is_workflow, WORKFLOW),
            key("budget_usd", self.task_cap.filter(|_| self.is_workflow)),
            only_if(self.has_scores, "[scores.right]\nvalue = 'input.gold in (output | string)'"),
            only_if(self.has_judge, &(agent("judge", "'spare/m'") + JUDGED_SCORE)),
            only_if(self.has_variants, VARIANTS),
            self.tables.clone(),
        ];
        for user in USERS.into_iter().filter(|_| self.is_server) {
            parts.push(format!("[users.{user}]\ntoken_env = 'TOKEN_{user}'\napprove = true\n"));
            parts.push(key("daily_budget_usd", self.user_cap));
        }
        parts.push(only_if(self.is_server, "[users.root]\ntoken_env = 'TOKEN_root'\nadmin = true\napprove = true"));
        parts.concat()
    }
}

const WORKFLOW: &str = "[workflows.flow]
steps.draft = { agent = 'main' }
steps.find = { tool = 'lookup', arguments = { order = '{{ text }}' } }
steps.charge = { tool = 'pay', needs = ['draft'], arguments = { order = '{{ steps.draft.output | string }}' } }
steps.close = { agent = 'closer', needs = ['find', 'charge'], prompt = '{{ text }} {{ steps.charge.output }}' }
output = '{{ steps.close.output }}'";

/// `twin` begins with the request of `base`, and so has to share its reply.
const VARIANTS: &str = "[variants]
twin.agents.main.max_turns = 9
other.agents.main.system = 'You are main. Be brief.'";

const JUDGED_SCORE: &str =
    "[scores.judged]\nagent = 'judge'\nprompt = 'Judge {{ output }}'\nvalue = \"'yes!' in verdict\"";

fn agent_keys(rng: &mut Rng) -> String {
    let mut keys =
        format!("max_turns = 8\ntools = {}\n", pick(rng, &["[]", "['lookup']", "['pay']", "['lookup', 'pay']"]));
    for (percent, key) in [(20, "subagents = ['aide']\n"), (15, "handoffs = ['closer']\n"), (15, "ask_user = true\n")] {
        keys += if chance(rng, percent) { key } else { "" };
    }
    keys
}

fn providers(rng: &mut Rng, is_all_openai: bool) -> String {
    let mut text = String::new();
    for name in PROVIDERS {
        let (api, root) = pick(rng, &[("openai-chat", "/v1"), ("anthropic", "")][..if is_all_openai { 1 } else { 2 }]);
        let (stream, size, (input, output)) = (rng.bool(), pick(rng, &[2, 5, 100]), price(name));
        let _ = write!(
            text,
            "[providers.{name}]\napi = '{api}'\nbase_url = 'http://{name}.localhost{root}'\napi_key_env = 'MODEL_KEY'\n\
             stream = {stream}\ntimeout = '4s'\nidle_timeout = '3s'\nbatch_poll = '500ms'\nbatch_gather = '200ms'\n\
             batch_size = {size}\n{}[models.'{name}/m']\nprice = {{ input = {input}, output = {output} }}\n\
             tiers = {{ batch = 0.5, flex = 0.5 }}\n",
            pick(rng, &["", "", "", "requests_per_minute = 300\n", "max_in_flight = 2\n"]),
        );
    }
    text
}

fn tools(rng: &mut Rng, needs_approval: bool) -> String {
    let mut text = String::new();
    for (name, keys) in [("lookup", "idempotent = true".to_owned()), ("pay", format!("approval = {needs_approval}"))] {
        let _ = write!(
            text,
            "[tools.{name}]\ndescription = 'Does a {name}.'\n{keys}\ntimeout = '2s'\n\
             http = {{ url = 'http://tools.localhost/{name}', headers.Authorization = 'Bearer ${{TOOL_KEY}}' }}\n\
             input_schema = {{ type = 'object', required = ['order'], properties.order.type = 'string' }}\n{}",
            pick(rng, &["", "", "", "on_error = 'fail'\n", "rate = '5/s'\n", "concurrency = 1\n"]),
        );
    }
    text
}
