//! The `mcpServers` file of a desktop client. It belongs to another program, so unknown keys are passed over.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::McpServer;
use crate::tool::{Command, SetupError};

/// The servers of a file that are not disabled.
#[derive(Default)]
pub(crate) struct DesktopConfig {
    pub(crate) servers: Vec<(String, Connection)>,
    /// A sentence for each server that is left out because its transport is not supported.
    pub(crate) warnings: Vec<String>,
}

/// How to reach a server. It holds keys, so it is not `Debug` outside tests.
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(crate) enum Connection {
    Stdio { argv: Vec<String>, env: BTreeMap<String, String>, cwd: PathBuf },
    Http { url: String, headers: BTreeMap<String, String> },
}

impl DesktopConfig {
    /// Reads by hand, because serde's errors would quote a misplaced key.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is not JSON: {error}"))?;
        let servers = ["mcpServers", "servers"].into_iter().find_map(|key| file[key].as_object());
        let mut config = Self::default();
        for (name, entry) in servers.ok_or("it has no `mcpServers` object")? {
            if entry["disabled"] == true || entry["enabled"] == false {
                continue;
            }
            match entry["type"].as_str() {
                Some(kind @ ("sse" | "ws" | "websocket")) => config.warnings.push(format!(
                    "the MCP server `{name}` is left out: `{kind}` is neither stdio nor streamable HTTP"
                )),
                _ => {
                    let connection = Connection::read(entry).map_err(|why| format!("the server `{name}`: {why}"))?;
                    config.servers.push((name.clone(), connection));
                }
            }
        }
        Ok(config)
    }
}

impl Connection {
    fn read(entry: &Value) -> Result<Self, String> {
        let url = ["url", "serverUrl", "httpUrl"].into_iter().find_map(|key| entry[key].as_str());
        let program = entry["command"].as_str().filter(|program| !program.is_empty());
        match (program, url) {
            (Some(program), _) => {
                let mut argv = vec![program.to_owned()];
                argv.extend(string_list(entry, "args")?);
                let cwd = entry["cwd"].as_str().unwrap_or_default().into();
                Ok(Self::Stdio { argv, env: table(entry, "env")?, cwd })
            }
            (None, Some(url)) => Ok(Self::Http { url: url.to_owned(), headers: table(entry, "headers")? }),
            (None, None) => Err("it needs a `command` or a `url`, as a string".to_owned()),
        }
    }

    /// Connects. A command runs in `dir`, or in its `cwd` taken from there.
    pub(crate) async fn connect(self, name: &str, dir: &Path) -> Result<McpServer, SetupError> {
        match self {
            Self::Http { url, headers } => McpServer::http(name, &url, headers).await,
            Self::Stdio { argv, env, cwd } => {
                // Arguments stay as they are: some servers expand `${VAR}` in them from `env`, to hide it from `ps`.
                let mut command = Command::new(argv)?.dir(dir.join(cwd));
                for (variable, value) in env {
                    let failed = |why| SetupError(format!("cannot use the MCP server `{name}`: {why}"));
                    command = command.expanded_env(variable, &value).map_err(failed)?;
                }
                McpServer::stdio(name, command).await
            }
        }
    }
}

/// The list at `key`, which may be absent.
fn string_list(entry: &Value, key: &str) -> Result<Vec<String>, String> {
    let invalid = || format!("`{key}` must be a list of strings");
    match &entry[key] {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items.iter().map(|item| scalar(item).ok_or_else(invalid)).collect(),
        _ => Err(invalid()),
    }
}

/// The object at `key`, which may be absent.
fn table(entry: &Value, key: &str) -> Result<BTreeMap<String, String>, String> {
    let invalid = || format!("`{key}` must be an object of strings");
    let mut table = BTreeMap::new();
    if entry[key].is_null() {
        return Ok(table);
    }
    for (name, value) in entry[key].as_object().ok_or_else(invalid)? {
        table.insert(name.clone(), scalar(value).ok_or_else(invalid)?);
    }
    Ok(table)
}

/// People write ports and switches without quotes.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_is_read_as_desktop_clients_write_it() {
        let file = json!({"globalShortcut": "", "mcpServers": {
            "files": {"command": "npx", "args": ["-y", 8], "env": {"DEBUG": true}, "cwd": "work", "autoApprove": []},
            "docs": {"type": "http", "url": "https://example.com/mcp", "headers": {"X-Key": "${KEY}"}},
            "off": {"disabled": true},
            "old": {"type": "sse", "url": "https://example.com/sse"},
        }});
        let config = DesktopConfig::parse(&format!("\u{feff}{file}")).unwrap();
        let one = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
        let argv = ["npx", "-y", "8"].map(String::from).into();
        let files = Connection::Stdio { argv, env: one("DEBUG", "true"), cwd: "work".into() };
        let docs = Connection::Http { url: "https://example.com/mcp".to_owned(), headers: one("X-Key", "${KEY}") };
        assert_eq!(config.servers, [("files".to_owned(), files), ("docs".to_owned(), docs)]);
        assert!(matches!(&config.warnings[..], [warning] if warning.contains("`old`")));
    }

    #[test]
    fn a_mistake_is_named_without_its_value() {
        let error = |text: &str| DesktopConfig::parse(text).err().unwrap();
        assert!(error("{\n,").contains("line 2"));
        assert_eq!(error("[]"), "it has no `mcpServers` object");
        assert_eq!(error(r#"{"servers": {"a": 1}}"#), "the server `a`: it needs a `command` or a `url`, as a string");
        assert_eq!(
            error(r#"{"mcpServers": {"a": {"command": "a", "env": "KEY=secret"}}}"#),
            "the server `a`: `env` must be an object of strings"
        );
    }
}
