//! What all processes of one run must agree on.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::prepared::PreparedJob;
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
            let limits = json!([agent.cap.usd, agent.cap.tokens, agent.max_turns, agent.max_output_tokens]);
            add(format!("the limits of agent `{}`", agent.name), limits);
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
        for Tool { spec, policy, .. } in self.used_tools() {
            add(format!("`approval` of tool `{}`", spec.name), json!(policy.approval));
            add(format!("`idempotent` of tool `{}`", spec.name), json!(policy.idempotent));
            add(format!("`rate` of tool `{}`", spec.name), json!(policy.rate.map(Rate::interval)));
        }
        parts
    }
}
