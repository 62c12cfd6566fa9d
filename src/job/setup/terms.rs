//! What all processes of one run must agree on.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::prepared::PreparedJob;
use crate::agent::Agent;
use crate::limit::Rate;
use crate::runtime::Scorer;
use crate::store::sqlite::format::{self, fingerprint};
use crate::tool::Tool;

impl PreparedJob {
    /// A hash of each part of the identity and of each limit, by its name in a message. A cap, a rate or an approval
    /// holds only if it holds in every process.
    pub(crate) fn terms(&self) -> BTreeMap<String, i64> {
        let mut parts: BTreeMap<_, _> =
            self.identity().parts.iter().map(|(part, hash)| (part.to_string(), *hash)).collect();
        let mut add = |what: String, value: Value| parts.insert(what, fingerprint(&value));
        // A worker has to write the records of the coordinator's format. One that lacks this part prints its name.
        add("Regie's release".to_owned(), json!(format::VERSION));
        add("the scores".to_owned(), json!(self.scores().map(Scorer::version)));
        for agent in self.agents.iter().chain(&self.judges) {
            add(format!("the limits of agent `{}`", agent.name), limits_of(agent));
        }
        for variant in &self.variants {
            let limits: Vec<_> = variant.agents.iter().map(limits_of).collect();
            let budgets: Vec<_> = variant.spec.file.workflows.values().map(|table| table.budget_usd).collect();
            let identity = self.identity_of(&variant.spec, &variant.agents).digest();
            add(format!("variant `{}`", variant.name()), json!([identity, limits, budgets]));
        }
        if self.spec.cache().is_some() {
            add("whether there is a cache".to_owned(), true.into());
        }
        for (name, table) in self.spec.file.workflows.iter().filter(|&(name, _)| self.spec.workers.contains(name)) {
            add(format!("the budget of workflow `{name}`"), json!(table.budget_usd));
        }
        for model in &self.models {
            let rates = [model.limits, model.provider.limits]
                .map(|limits| [limits.requests_per_minute, limits.tokens_per_minute]);
            add(format!("the price of model `{}`", model.name), json!(format!("{:?}", model.price)));
            add(format!("the rates of model `{}`", model.name), json!(rates));
        }
        let is_in_use = |tool: &Tool| {
            let variants = self.variants.iter().map(|variant| (&variant.spec, &variant.agents));
            let mut all = variants.chain([(&self.spec, &self.agents)]);
            all.any(|(spec, agents)| super::lint::is_used(spec, agents, &tool.spec.name))
        };
        for Tool { spec, policy, .. } in self.tools.iter().filter(|tool| is_in_use(tool)) {
            add(format!("`approval` of tool `{}`", spec.name), json!(policy.approval));
            add(format!("`idempotent` of tool `{}`", spec.name), json!(policy.idempotent));
            add(format!("`rate` of tool `{}`", spec.name), json!(policy.rate.map(Rate::interval)));
        }
        parts
    }
}

fn limits_of(agent: &Agent) -> Value {
    json!([agent.cap.usd, agent.cap.tokens, agent.max_turns, agent.max_output_tokens])
}
