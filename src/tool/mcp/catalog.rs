//! A server's list as tools: named so that providers accept them, and without those that cannot be used.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::schema::Schema;
use crate::schema::repair::repair;
use crate::text::excerpt;
use crate::tool::{ResultChecks, Tool, ToolHandler};
use crate::transcript::ToolSpec;

/// Leaves room for a tool's own name.
const MAX_SERVER_CHARS: usize = 48;

pub(super) struct Catalog {
    /// By the server's names. Sorted, so that prompts stay the same when a server lists in another order.
    pub(super) tools: Vec<(String, Tool)>,
    pub(super) warnings: Vec<String>,
}

impl Catalog {
    pub(super) fn new<H: ToolHandler>(server: &str, listed: Vec<Value>, handler: impl Fn(&str) -> H) -> Self {
        let mut warnings = Vec::new();
        let mut warn = |what: String| warnings.push(format!("the MCP server `{server}` {}", excerpt(&what, 400)));
        if listed.is_empty() {
            warn("offers no tools".to_owned());
        }
        let mut entries = BTreeMap::new();
        for entry in &listed {
            match entry["name"].as_str().filter(|name| !name.is_empty()) {
                None => warn("lists a tool without a name, which is left out".to_owned()),
                Some(name) if entries.contains_key(name) => warn(format!("lists `{name}` again; the first is used")),
                Some(name) => {
                    entries.insert(name, entry);
                }
            }
        }

        let own_names: Vec<_> = entries.keys().copied().collect();
        let names = names(server, &own_names);
        let mut tools = Vec::new();
        for ((own_name, entry), name) in entries.into_iter().zip(names) {
            let description = entry["description"].as_str().or(entry["title"].as_str()).unwrap_or_default();
            let mut schema = entry["inputSchema"].clone();
            if Schema::compile(&schema).is_err() {
                repair(&mut schema);
            }
            let tool = Tool::new(name, description, schema, handler(own_name));
            let tool = Tool { mcp_method: Some("tools/call"), ..tool };
            match ResultChecks::compile(&tool) {
                Ok(_) => tools.push((own_name.to_owned(), tool)),
                Err(why) => warn(format!("has a tool `{own_name}` that is left out: {why}")),
            }
        }
        Self { tools, warnings }
    }
}

/// A valid and unique name for each of `tools`, which are distinct. A name that is valid as it is
/// stays; the others are sanitized and, where they then clash, numbered.
fn names(server: &str, tools: &[&str]) -> Vec<String> {
    let server = sanitize(server, MAX_SERVER_CHARS);
    let mut names: Vec<_> = tools.iter().map(|tool| format!("{server}__{tool}")).collect();
    let mut taken: HashSet<_> = names.iter().filter(|name| ToolSpec::is_valid_name(name)).cloned().collect();
    for name in &mut names {
        if !ToolSpec::is_valid_name(name) {
            *name = unused_name(name, &taken);
            taken.insert(name.clone());
        }
    }
    names
}

/// A valid name like `wanted` that is not among `taken`.
fn unused_name(wanted: &str, taken: &HashSet<String>) -> String {
    let mut name = sanitize(wanted, ToolSpec::MAX_NAME_LEN);
    let mut number = 1;
    while taken.contains(&name) {
        number += 1;
        let suffix = format!("_{number}");
        name = sanitize(wanted, ToolSpec::MAX_NAME_LEN - suffix.len()) + &suffix;
    }
    name
}

/// The start of `text`, with `_` for each character that a tool's name cannot have.
fn sanitize(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).map(|character| if ToolSpec::allows(character) { character } else { '_' }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tool::Command;

    fn catalog(listed: Value) -> Catalog {
        Catalog::new("srv", serde_json::from_value(listed).unwrap(), |_| Command::new(["true"]).unwrap())
    }

    #[test]
    fn a_valid_name_is_kept_and_others_make_way_for_it() {
        let names = names("my files", &["a.b", "a/b", "a_b", "get-env", "größe"]);
        assert_eq!(names, ["a_b_2", "a_b_3", "a_b", "get-env", "gr__e"].map(|tool| format!("my_files__{tool}")));
    }

    #[test]
    fn long_names_are_cut_and_stay_unique() {
        let tools: Vec<_> = (0..12).map(|number| format!("{}{number}", "x".repeat(70))).collect();
        let names = names(&"s".repeat(70), &tools.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(names.iter().all(|name| ToolSpec::is_valid_name(name) && name.contains("__x")));
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), 12);
    }

    #[test]
    fn the_order_of_the_list_changes_nothing() {
        let named = |order: [&str; 2]| {
            let tools = catalog(order.map(|name| json!({"name": name, "inputSchema": {}})).into()).tools;
            tools.into_iter().map(|(own_name, tool)| (own_name, tool.spec.name)).collect::<Vec<_>>()
        };
        assert_eq!(named(["a.b", "a/b"]), named(["a/b", "a.b"]));
    }

    #[test]
    fn a_tool_with_a_look_ahead_or_an_old_keyword_is_kept() {
        let email = json!({"type": "string", "pattern": "^(?!x).+$", "required": true});
        let listed = json!([{"name": "mail", "inputSchema": {"type": "object", "properties": {"to": email}}}]);
        assert_eq!(catalog(listed).tools.len(), 1);
    }

    #[test]
    fn a_tool_that_cannot_be_used_is_left_out_alone() {
        let Catalog { tools, warnings } = catalog(json!([
            {"name": "good", "description": "Works.", "inputSchema": {"type": "object"}},
            {"name": "good", "description": "Again.", "inputSchema": {"type": "object"}},
            {"name": "broken", "inputSchema": {"properties": {"a": {"type": "text"}}}},
            {"name": "bare"},
            7,
        ]));
        let specs: Vec<_> = tools.iter().map(|(_, tool)| (&*tool.spec.name, &*tool.spec.description)).collect();
        assert_eq!(specs, [("srv__good", "Works.")]);
        assert_eq!(warnings.len(), 4);
        assert!(warnings.iter().any(|warning| warning.contains("`broken`")));
    }
}
