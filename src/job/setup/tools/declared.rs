//! From a `[tools.NAME]` table to a Python, command, HTTP or built-in tool.

use std::fmt::Display;

use serde_json::Value;

use super::{ToolSetup, process, python};
use crate::job::error::{JobError, Result, unknown};
use crate::job::spec::JobSpec;
use crate::job::spec::file::{Builtin, HttpTable, PreviewKey, ToolTable, apply};
use crate::tool::{Http, Sandbox, SetupError, Tool, builtin};

impl ToolSetup<'_> {
    /// `may_have_preview` is false for a tool that previews another, so previews cannot form a cycle.
    pub(super) async fn declared_tool(&mut self, name: &str, may_have_preview: bool) -> Result<Tool> {
        if let Some(tool) = self.tools.get(name) {
            return Ok(tool.clone());
        }
        let job = self.job;
        let table = &job.file.tools[name];
        check_keys_fit_kind(job, name, table)?;
        let mut tool = tool_without_policy(job, name, table).await?.select(&table.select);
        apply!(tool, table; &description, &error_when);
        apply!(tool, table; timeout, rate, concurrency, output_schema, max_result_chars);
        apply!(tool, table; idempotent, max_retries, on_error, wait_for_recovery, approval);
        tool = self.apply_overflow(tool, table.on_overflow, table.summarize_model.as_deref(), ["tools", name])?;
        if let Some(preview) = &table.preview {
            let keys = ["tools", name, "preview"];
            if !may_have_preview || table.approval != Some(true) {
                return Err(job.error(&keys, "`preview` needs `approval = true`, and a preview tool can have neither"));
            }
            tool = Box::pin(self.apply_preview(tool, preview, &keys)).await?;
        }
        let tool = self.rehearsed(tool.hiding(&self.secrets), table.is_harmless());
        self.tools.insert(name.to_owned(), tool.clone());
        Ok(tool)
    }

    async fn apply_preview(&mut self, tool: Tool, preview: &PreviewKey, keys: &[&str]) -> Result<Tool> {
        match preview {
            PreviewKey::Template(template) => Ok(tool.preview(template)),
            PreviewKey::Tool { tool: other } if self.job.file.tools.contains_key(other) => {
                Ok(tool.preview_with(self.declared_tool(other, false).await?))
            }
            PreviewKey::Tool { tool: other } => {
                Err(self.job.error(keys, unknown("tool", other, self.job.file.tools.keys())))
            }
        }
    }
}

fn tool_error(job: &JobSpec, name: &str, key: &str, why: impl Display) -> JobError {
    job.error(&["tools", name, key], format!("tool `{name}`: {why}"))
}

/// Refuses a key that this kind of tool would ignore.
fn check_keys_fit_kind(job: &JobSpec, name: &str, table: &ToolTable) -> Result<()> {
    let misplaced = |key: &str, kinds: &str| tool_error(job, name, key, format!("`{key}` applies only to {kinds}"));
    let is_process = table.command.is_some() || table.python.is_some();
    if table.env.is_some() && !is_process {
        return Err(misplaced("env", "a `command` or `python`"));
    }
    if table.sandbox.is_some() && !is_process && table.builtin != Some(Builtin::Shell) {
        return Err(misplaced("sandbox", "a `command`, `python` or the built-in shell"));
    }
    if table.root.is_some() && matches!(table.builtin, None | Some(Builtin::Fetch)) {
        return Err(misplaced("root", "the built-in shell and file tools"));
    }
    if table.allow.is_some() && table.builtin != Some(Builtin::Fetch) {
        return Err(misplaced("allow", "the built-in fetch"));
    }
    Ok(())
}

async fn tool_without_policy(job: &JobSpec, name: &str, table: &ToolTable) -> Result<Tool> {
    let schema = Value::Object(table.input_schema.clone().unwrap_or_default());
    // A job may narrow what the model can ask of a tool that has a schema of its own.
    let narrowed = |mut tool: Tool| {
        if table.input_schema.is_some() {
            tool.spec.input_schema = schema.clone();
        }
        tool
    };
    if let Some(hosted) = &table.hosted {
        return Ok(narrowed(hosted.tool.clone()));
    }
    match (&table.command, &table.http, table.builtin, &table.python) {
        (None, None, None, Some(function)) => python::tool(job, name, function, table)
            .await
            .map(narrowed)
            .map_err(|error| tool_error(job, name, "python", error)),
        (Some(argv), None, None, None) => {
            let env = table.env.as_deref().unwrap_or_default();
            let command = process::command(job, argv, env, table.sandbox.as_ref())
                .map_err(|error| tool_error(job, name, "command", error))?;
            Ok(Tool::new(name, "", schema, command))
        }
        (None, Some(http), None, None) => {
            let http = http_endpoint(http).map_err(|error| tool_error(job, name, "http", error))?;
            let is_safe = http.is_safe();
            Ok(Tool::new(name, "", schema, http).idempotent(is_safe))
        }
        (None, None, Some(kind), None) => {
            builtin_tool(job, name, kind, table).map(narrowed).map_err(|error| tool_error(job, name, "builtin", error))
        }
        _ => Err(tool_error(job, name, "", "it needs exactly one of `python`, `command`, `http` and `builtin`")),
    }
}

fn http_endpoint(table: &HttpTable) -> Result<Http, SetupError> {
    let mut http = Http::new(table.method.as_deref().unwrap_or("POST"), &table.url)?;
    for (name, value) in &table.headers {
        http = http.header(name, value)?;
    }
    Ok(http)
}

fn builtin_tool(job: &JobSpec, name: &str, kind: Builtin, table: &ToolTable) -> Result<Tool, SetupError> {
    let root = table.root.as_ref().map(|root| job.folder.join(root));
    match kind {
        Builtin::Shell => {
            let sandbox = match &table.sandbox {
                Some(sandbox_table) => process::sandbox(job, sandbox_table),
                None => Sandbox::default(),
            };
            builtin::shell(name, root, sandbox)
        }
        Builtin::ReadFile => builtin::read_file(name, root),
        Builtin::WriteFile => builtin::write_file(name, root),
        Builtin::EditFile => builtin::edit_file(name, root),
        Builtin::ListFiles => builtin::list_files(name, root),
        Builtin::SearchFiles => builtin::search_files(name, root),
        Builtin::Fetch => builtin::fetch(name, table.allow.clone().unwrap_or_default()),
    }
}
