//! Warnings about a job that is valid, and unlikely to do what was meant.

use std::collections::BTreeSet;
use std::time::SystemTime;

use jsonschema::Draft;
use serde_json::Value;

use super::placeholders;
use crate::agent::Agent;
use crate::job::spec::{HttpTable, JobSpec};
use crate::model::{Model, price_table};
use crate::template::Template;
use crate::text::list;
use crate::tool::{Preview, Tool};
use crate::transcript::ToolSpec;

/// Descriptions more alike than this give a model nothing to choose by.
const TOO_ALIKE: f64 = 0.9;
/// Keywords that check nothing, which the validator therefore does not count as its own.
const ANNOTATIONS: [&str; 8] =
    ["$comment", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"];

pub(crate) fn is_used(job: &JobSpec, agents: &[Agent], tool: &str) -> bool {
    let mut steps = job.file.workflows.values().flat_map(|workflow| workflow.steps.values());
    agents.iter().flat_map(|agent| &agent.tools).any(|used| used.spec.name == tool)
        || steps.any(|step| step.tool.as_deref() == Some(tool))
}

fn is_preview(tools: &[Tool], name: &str) -> bool {
    tools.iter().any(|tool| matches!(&tool.policy.preview, Some(Preview::Tool(preview)) if preview.spec.name == name))
}

/// Warns of declared tools that are unused, or described so that a model will misuse them.
pub(crate) fn tool_advice(job: &JobSpec, agents: &[Agent], tools: &[Tool]) -> Vec<String> {
    let mut warnings = Vec::new();
    let declared: Vec<_> =
        tools.iter().map(|tool| &tool.spec).filter(|spec| job.file.tools.contains_key(&spec.name)).collect();
    for (position, spec) in declared.iter().enumerate() {
        let name = &spec.name;
        let is_judge = job.file.scores.values().any(|score| score.tool.as_ref() == Some(name));
        if !is_used(job, agents, name) && !is_judge && !is_preview(tools, name) {
            warnings.push(format!("tool `{name}` is unused: no agent lists it"));
        }
        warnings.extend(description_warnings(spec, &declared[..position]));
        warnings.extend(parameter_warnings(spec));
    }
    warnings
}

fn description_warnings(spec: &ToolSpec, earlier: &[&ToolSpec]) -> Vec<String> {
    let name = &spec.name;
    if spec.description.trim().is_empty() {
        return vec![format!("tool `{name}` has no description, so a model can only guess when to use it")];
    }
    let description = spec.description.to_lowercase();
    let mut warnings = Vec::new();
    for other in earlier {
        if strsim::normalized_levenshtein(&description, &other.description.to_lowercase()) >= TOO_ALIKE {
            warnings.push(format!(
                "tools `{}` and `{name}` have nearly the same description, so a model will mix them up",
                other.name
            ));
        }
    }
    warnings
}

fn parameter_warnings(spec: &ToolSpec) -> Vec<String> {
    let Some(parameters) = spec.input_schema["properties"].as_object() else { return Vec::new() };
    parameters
        .iter()
        .filter(|(_, schema)| schema["description"].is_null())
        .map(|(parameter, _)| format!("parameter `{parameter}` of tool `{}` has no description", spec.name))
        .collect()
}

/// Warns of names that are probably misspelt, and would otherwise be ignored in silence.
pub(crate) fn likely_mistakes(job: &JobSpec, agents: &[Agent], tools: &[Tool]) -> Vec<String> {
    let mut in_schemas = Vec::new();
    let mut in_requests = Vec::new();
    for agent in agents {
        if let Some(schema) = &agent.options.output_schema {
            in_schemas.extend(schema_warnings(agent.name(), "output_schema", schema));
        }
    }
    for Tool { spec, policy, .. } in tools {
        let Some(table) = job.file.tools.get(&spec.name) else { continue };
        in_schemas.extend(schema_warnings(&spec.name, "input_schema", &spec.input_schema));
        if let Some(schema) = &policy.output_schema {
            in_schemas.extend(schema_warnings(&spec.name, "output_schema", schema));
        }
        if let Some(http) = &table.http {
            in_requests.extend(request_warnings(spec, http));
        }
    }
    [in_schemas, in_requests, model_warnings(job), placeholders::warnings(job, agents)].concat()
}

/// Warns where the built-in table may not give the right price.
pub(crate) fn price_warnings(job: &JobSpec, models: &[Model]) -> Vec<String> {
    let mut warnings = BTreeSet::new();
    let age_in_days = price_table::age(SystemTime::now()).as_secs() / (24 * 3600);
    for model in models {
        let name = model.name();
        if job.file.models.get(name).is_some_and(|table| table.price.is_some()) {
            continue;
        }
        if price_table::find(name).is_none() {
            if let Some(nearest) = price_table::nearest_name(name) {
                warnings.insert(format!("the price of {name} is not known; did you mean {nearest}?"));
            }
        } else if age_in_days > price_table::FRESH_FOR_DAYS {
            warnings.insert(format!(
                "the built-in prices are {age_in_days} days old, and a budget holds only if they are right; \
                 check them with `regie prices`, and set any that has changed under [models]"
            ));
        }
    }
    warnings.into_iter().collect()
}

/// Warns of settings that an agent's first model is known to refuse. Its other models get only those that they take.
pub(crate) fn refused_settings(agent: &Agent) -> Option<String> {
    let refused = agent.model().refused_settings(&agent.options);
    (!refused.is_empty()).then(|| {
        format!(
            "agent `{}` asks for {}, which {} is known to refuse; remove that, or try the job with `regie check --live`",
            agent.name(),
            list(&refused),
            agent.model().name()
        )
    })
}

fn schema_warnings(owner: &str, key: &str, schema: &Value) -> Vec<String> {
    unknown_keywords(schema)
        .into_iter()
        .map(|word| format!("the `{key}` of `{owner}` has `{word}`, which is no JSON Schema keyword"))
        .collect()
}

fn unknown_keywords(schema: &Value) -> Vec<&str> {
    let draft = Draft::Draft202012;
    // Extensions start with `x-`, and are meant to be unknown.
    let is_known = |word: &str| draft.is_known_keyword(word) || ANNOTATIONS.contains(&word) || word.starts_with("x-");
    let mut unknown = Vec::new();
    if let Some(keywords) = schema.as_object() {
        unknown.extend(keywords.keys().map(String::as_str).filter(|word| !is_known(word)));
    }
    for subschema in draft.subresources_of(schema) {
        unknown.extend(unknown_keywords(subschema));
    }
    unknown
}

fn request_warnings(spec: &ToolSpec, http: &HttpTable) -> Vec<String> {
    let name = &spec.name;
    let parameters = &spec.input_schema["properties"];
    let mut warnings = Vec::new();
    for text in http.headers.values().chain([&http.url]) {
        let Ok(template) = Template::new(text) else { continue };
        for field in template.fields().filter(|&field| parameters.get(field).is_none()) {
            warnings.push(format!("tool `{name}` puts `{field}` into its request, but has no such parameter"));
        }
    }
    warnings
}

fn model_warnings(job: &JobSpec) -> Vec<String> {
    let without_provider = job.file.models.keys().filter(|model| !model.contains('/'));
    without_provider
        .map(|model| format!("[models.\"{model}\"] applies to no model; name it as provider/model"))
        .collect()
}
