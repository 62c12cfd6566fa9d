//! The hashes that stores of formats 1 and 2 have for a job or a judge which is the same today.
//!
//! Without them an upgrade would refuse to continue a job, or would pay every judge again. None of this may change.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::prepared::PreparedJob;
use crate::agent::Agent;
use crate::job::spec::{Builtin, JobSpec};
use crate::store::sqlite::format::fingerprint;
use crate::store::{Identity, Part};
use crate::tool::Tool;
use crate::transcript::ToolSpec;

pub(crate) struct FormerHashes(Vec<(Part, i64)>);

impl FormerHashes {
    /// A `system_file` was hashed with its byte order mark and line endings, and a `prompt_file` with bare carriage
    /// returns.
    pub(crate) fn of(job: &PreparedJob) -> Self {
        let mut hashes = Vec::new();
        for tool in job.used_tools() {
            hashes
                .push((Part::Tool { name: tool.spec.name.clone() }, fingerprint(&json!(former_spec(&job.spec, tool)))));
        }
        for name in job.agents.iter().map(Agent::name) {
            let table = &job.spec.file.agents[name];
            let mut add = |key: &str, text: String| {
                hashes.push((Part::Agent { name: name.to_owned(), key: key.to_owned() }, fingerprint(&text.into())));
            };
            if let (Some(prompt), Some(_)) = (&table.prompt, &table.prompt_file) {
                add("prompt", prompt.replace('\n', "\r"));
            }
            let Some(as_saved) = system_as_saved(&job.spec, name) else { continue };
            let text = table.system.as_deref().unwrap_or_default();
            let with_crlf = text.replace('\n', "\r\n");
            for former in [as_saved, format!("\u{feff}{text}"), format!("\u{feff}{with_crlf}"), with_crlf] {
                add("system", former);
            }
        }
        Self(hashes)
    }

    /// `recorded`, with each of these hashes replaced by the one that its part has `now`.
    pub(crate) fn renew(&self, mut recorded: Identity, now: &Identity) -> Identity {
        for former in &self.0 {
            if recorded.parts.remove(former) {
                recorded.parts.extend(now.parts.iter().filter(|(part, _)| *part == former.0).cloned());
            }
        }
        recorded
    }
}

fn system_as_saved(job: &JobSpec, agent: &str) -> Option<String> {
    let path = job.file.agents[agent].system_file.as_ref()?;
    std::fs::read_to_string(job.folder.join(path)).ok().filter(|text| !text.is_empty())
}

/// A tool's declaration as stores of format 2 may have hashed it, when `read_file` had no `start_char`.
pub(super) fn former_spec(job: &JobSpec, tool: &Tool) -> ToolSpec {
    let mut spec = tool.spec.clone();
    let table = job.file.tools.get(&spec.name);
    if table.is_some_and(|table| table.builtin == Some(Builtin::ReadFile) && table.input_schema.is_none())
        && let Some(parameters) = spec.input_schema["properties"].as_object_mut()
    {
        parameters.shift_remove("start_char");
    }
    spec
}

/// The keys of an agent that format 2 had. All but `description` are in [`former_judge_parts`].
pub(super) const FORMER_JUDGE_KEYS: &str = "description model system prompt output_schema tools attach temperature reasoning_effort tool_choice extra_body pool";

/// What named the verdicts of an agent in a store of format 2.
pub(super) fn former_judge_parts(job: &JobSpec, agent: &Agent) -> BTreeMap<String, i64> {
    let (keys, options) = (job.keys_of_agent(agent), &agent.options);
    let key = |name: &str| keys.get(name).cloned();
    let parts = [
        ("the model", key("model")),
        ("the system prompt", Some(json!(system_as_saved(job, agent.name()).or_else(|| agent.system.clone())))),
        ("the prompt", key("prompt")),
        ("the output_schema", Some(json!(options.output_schema))),
        ("the list of tools", key("tools")),
        ("`attach`", key("attach").filter(|templates| *templates != json!([]))),
        ("the temperature", Some(json!(options.temperature))),
        ("the reasoning_effort", Some(json!(options.reasoning_effort))),
        ("the tool_choice", Some(json!(format!("{:?}", options.tool_choice)))),
        ("the extra_body", Some(json!(options.extra_body))),
        ("the pool", key("pool")),
    ];
    let hashed = |(what, value): (&str, Option<Value>)| {
        Some((format!("{what} of agent `{}`", agent.name), fingerprint(&value?)))
    };
    parts.into_iter().filter_map(hashed).collect()
}
