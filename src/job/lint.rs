//! Warnings about what makes models misuse tools.

use super::load::Job;
use crate::agent::Agent;
use crate::template::Template;
use crate::tool::Tool;

/// Descriptions more alike than this give a model nothing to choose by.
const TOO_ALIKE: f64 = 0.9;

pub(super) fn is_used(job: &Job, agents: &[Agent], tool: &str) -> bool {
    let mut steps = job.file.workflows.values().flat_map(|workflow| workflow.steps.values());
    agents.iter().flat_map(|agent| &agent.tools).any(|used| used.spec.name == tool)
        || steps.any(|step| step.tool.as_deref() == Some(tool))
}

pub(super) fn warnings(job: &Job, agents: &[Agent], tools: &[Tool]) -> Vec<String> {
    let mut warnings = Vec::new();
    let declared: Vec<_> =
        tools.iter().filter_map(|tool| Some((&tool.spec, job.file.tools.get(&tool.spec.name)?))).collect();
    for (position, (spec, table)) in declared.iter().enumerate() {
        let name = &spec.name;
        let previews = |tool: &Tool| matches!(&tool.policy.preview, Some(crate::tool::Preview::Tool(other)) if other.spec.name == *name);
        if !is_used(job, agents, name) && !tools.iter().any(previews) {
            warnings.push(format!("tool `{name}` is unused: no agent lists it"));
        }
        if spec.description.trim().is_empty() {
            warnings.push(format!("tool `{name}` has no description, so a model can only guess when to use it"));
        }
        for (other, _) in declared[..position].iter().filter(|_| !spec.description.trim().is_empty()) {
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
