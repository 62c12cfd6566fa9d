//! Warns of placeholders that nothing fills, so that a model or a program would get them as they are written.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::agent::Agent;
use crate::job::spec::JobSpec;
use crate::template::Template;

static JINJA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{[^{}]*\}\}|\{%-?\s*(if|for)\s[^{}]*%\}").expect("it is valid"));
/// As in Python's format strings.
static SINGLE_BRACES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([A-Za-z_]\w*)\}").expect("it is valid"));

pub(crate) fn warnings(job: &JobSpec, agents: &[Agent]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut check = |owner: &str, key: &str, texts: Vec<&str>, advice: &str| {
        if let Some(found) = texts.into_iter().find_map(placeholder) {
            warnings.push(format!("`{key}` of {owner} is not a template, so `{found}` is not filled in; {advice}"));
        }
    };
    let into_prompt = "a row's fields go into `prompt`";
    for agent in agents {
        let Some(table) = job.file.agents.get(agent.name()) else { continue };
        let owner = format!("agent `{}`", agent.name());
        let key = if table.system_file.is_some() { "system_file" } else { "system" };
        check(&owner, key, Vec::from_iter(agent.system.as_deref()), into_prompt);
        check(&owner, "description", Vec::from_iter(table.description.as_deref()), into_prompt);
        for (key, fields) in [("output_schema", &table.output_schema), ("extra_body", &table.extra_body)] {
            let texts = fields.iter().flat_map(|fields| fields.values()).flat_map(strings_in).collect();
            check(&owner, key, texts, "it is the same for every row");
        }
    }
    for (name, table) in &job.file.tools {
        let owner = format!("tool `{name}`");
        let command = table.command.iter().flatten().map(String::as_str).collect();
        check(&owner, "command", command, "the program reads its arguments as JSON from standard input");
        check(&owner, "description", Vec::from_iter(table.description.as_deref()), into_prompt);
    }
    for (name, table) in &job.file.mcp {
        let owner = format!("MCP server `{name}`");
        let advice = "all tasks share the server";
        check(&owner, "command", table.command.iter().flatten().map(String::as_str).collect(), advice);
        check(&owner, "url", Vec::from_iter(table.url.as_deref()), advice);
        check(&owner, "headers", table.headers.values().map(String::as_str).collect(), advice);
    }
    for (name, table) in &job.file.providers {
        let headers = table.headers.values().map(String::as_str).collect();
        check(&format!("provider `{name}`"), "headers", headers, "they are the same for every row");
    }
    warnings.extend(agents.iter().filter_map(|agent| single_brace_warning(job, agent.name())));
    warnings
}

/// Braces that name no field, as around JSON or in another language's template, are meant as they are.
fn placeholder(text: &str) -> Option<&str> {
    let names_field = |found: &&str| Template::new(found).is_ok_and(|template| template.fields().next().is_some());
    JINJA.find_iter(text).map(|found| found.as_str()).find(|found| found.starts_with("{%") || names_field(found))
}

fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

fn single_brace_warning(job: &JobSpec, agent: &str) -> Option<String> {
    let prompt = job.file.agents.get(agent)?.prompt.as_deref()?;
    let field = SINGLE_BRACES.captures(prompt)?.get(1)?.as_str();
    Template::new(prompt).ok()?.fields().next().is_none().then(|| {
        format!("`prompt` of agent `{agent}` is the same for every row; for a field, write `{{{{ {field} }}}}`, not `{{{field}}}`")
    })
}
