//! `regie host-query`, by which the Python package learns what only Regie can tell.

use serde_json::json;

use super::Outcome;
use super::args::HostQuery;
use super::terminal::print_json;
use crate::job::JobError;
use crate::store::Archive;

pub(super) fn answer(query: HostQuery) -> Outcome {
    match query {
        HostQuery::Agents(job) => {
            let scores = serde_json::from_reader(std::io::stdin().lock())
                .map_err(|error| JobError::new(format!("the scores are not valid: {error}")))?;
            print_json(&json!({"agents": job.load()?.working_agents(scores)?}))
        }
        HostQuery::Digest { store } => {
            print_json(&json!({"digest": format!("{:016x}", Archive::open(store)?.results_digest()?)}))
        }
    }
}
