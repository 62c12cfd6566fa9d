//! Warnings about a job that is valid, and unlikely to do what was meant.

use jsonschema::Draft;
use serde_json::Value;

use super::load::Job;
use crate::agent::Agent;
use crate::template::Template;
use crate::tool::Tool;

/// Descriptions more alike than this give a model nothing to choose by.
const TOO_ALIKE: f64 = 0.9;
/// Keywords that check nothing, which the validator therefore does not count as its own.
const ANNOTATIONS: [&str; 8] =
    ["$comment", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"];

pub(super) fn is_used(job: &Job, agents: &[Agent], tool: &str) -> bool {
    let mut steps = job.file.workflows.values().flat_map(|workflow| workflow.steps.values());
    agents.iter().flat_map(|agent| &agent.tools).any(|used| used.spec.name == tool)
        || steps.any(|step| step.tool.as_deref() == Some(tool))
}

/// What makes models misuse tools.
pub(super) fn advice(job: &Job, agents: &[Agent], tools: &[Tool]) -> Vec<String> {
    let mut warnings = Vec::new();
    let declared: Vec<_> =
        tools.iter().map(|tool| &tool.spec).filter(|spec| job.file.tools.contains_key(&spec.name)).collect();
    for (position, spec) in declared.iter().enumerate() {
        let name = &spec.name;
        let previews = |tool: &Tool| matches!(&tool.policy.preview, Some(crate::tool::Preview::Tool(other)) if other.spec.name == *name);
        if !is_used(job, agents, name) && !tools.iter().any(previews) {
            warnings.push(format!("tool `{name}` is unused: no agent lists it"));
        }
        if spec.description.trim().is_empty() {
            warnings.push(format!("tool `{name}` has no description, so a model can only guess when to use it"));
        }
        for other in declared[..position].iter().filter(|_| !spec.description.trim().is_empty()) {
            if strsim::normalized_levenshtein(&spec.description.to_lowercase(), &other.description.to_lowercase())
                >= TOO_ALIKE
            {
                warnings.push(format!(
                    "tools `{}` and `{name}` have nearly the same description, so a model will mix them up",
                    other.name
                ));
            }
        }
        let parameters = &spec.input_schema["properties"];
        for (parameter, _) in
            parameters.as_object().into_iter().flatten().filter(|(_, schema)| schema["description"].is_null())
        {
            warnings.push(format!("parameter `{parameter}` of tool `{name}` has no description"));
        }
    }
    warnings
}

/// What is misspelt, and so would be ignored without a word.
pub(super) fn slips(job: &Job, agents: &[Agent], tools: &[Tool]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut check_schema = |owner: &str, key: &str, schema: Option<&Value>| {
        let unknown = schema.into_iter().flat_map(unknown_keywords);
        warnings.extend(
            unknown.map(|word| format!("the `{key}` of `{owner}` has `{word}`, which is no JSON Schema keyword")),
        );
    };
    let declared = || tools.iter().filter_map(|tool| Some((tool, job.file.tools.get(&tool.spec.name)?)));
    for agent in agents {
        check_schema(agent.name(), "output_schema", agent.options.output_schema.as_ref());
    }
    for (Tool { spec, policy, .. }, _) in declared() {
        check_schema(&spec.name, "input_schema", Some(&spec.input_schema));
        check_schema(&spec.name, "output_schema", policy.output_schema.as_ref());
    }
    for (tool, table) in declared() {
        let (name, parameters) = (&tool.spec.name, &tool.spec.input_schema["properties"]);
        let templates = table
            .http
            .iter()
            .flat_map(|http| http.headers.values().chain([&http.url]))
            .filter_map(|text| Template::new(text).ok());
        for template in templates {
            for field in template.fields().filter(|&field| parameters.get(field).is_none()) {
                warnings.push(format!("tool `{name}` puts `{field}` into its request, but has no such parameter"));
            }
        }
    }
    for model in job.file.models.keys().filter(|model| !model.contains('/')) {
        warnings.push(format!("[models.\"{model}\"] applies to no model; name it as provider/model"));
    }
    warnings
}

/// Extensions that start with `x-` are meant to be unknown.
fn unknown_keywords(schema: &Value) -> Vec<&str> {
    let draft = Draft::Draft202012;
    let keywords = schema.as_object().into_iter().flat_map(|keywords| keywords.keys().map(String::as_str));
    let own =
        keywords.filter(|word| !(draft.is_known_keyword(word) || ANNOTATIONS.contains(word) || word.starts_with("x-")));
    own.chain(draft.subresources_of(schema).flat_map(unknown_keywords)).collect()
}
