//! The `shell` tool.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tool::process::{self, Stderr};
use crate::tool::{CallContext, Command, Reader, Sandbox, SetupError, Tool, ToolError};

const DESCRIPTION: &str = "Runs a shell command in the working folder and returns its exit code, stderr and stdout. \
    Files last from call to call; variables, `cd` and background processes do not. \
    It runs in a sandbox, which may deny other folders and the network.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The command line. It may use pipes and span several lines.
    command: String,
}

/// A tool that runs a command line in `sandbox`, with bash or else `sh`.
///
/// It runs in `root` or the task's scratch folder, and may change anything there. Relative paths in
/// the sandbox start at `root` or, without one, at the current folder. A non-zero exit is data, not
/// a failure.
///
/// # Errors
///
/// If `root` is not a folder, or the sandbox cannot be enforced here.
pub fn shell(name: impl Into<String>, root: Option<PathBuf>, sandbox: Sandbox) -> Result<Tool, SetupError> {
    let program = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let shell = Command::new([program, "-c", "--"])?;
    let in_scratch = root.is_none();
    let shell = Arc::new(match root {
        Some(root) => shell.dir(root).sandbox(sandbox.write(["."])),
        None => shell.sandbox(sandbox),
    });
    shell.check()?;
    Ok(Tool::function(name, DESCRIPTION, move |arguments, call| run(Arc::clone(&shell), in_scratch, arguments, call)))
}

async fn run(
    shell: Arc<Command>,
    in_scratch: bool,
    arguments: Arguments,
    context: CallContext,
) -> Result<Value, ToolError> {
    // The original keeps the scratch folder until the command has ended.
    let call = context.clone();
    let prepare = move || {
        let mut command = shell.prepare(Some(&call))?;
        if in_scratch {
            command.current_dir(call.scratch_dir()?);
        }
        command.arg(arguments.command);
        Ok(command)
    };
    let stderr = if context.reader == Reader::Step { Stderr::Whole } else { Stderr::End };
    let output = process::run("shell", prepare, &[], stderr).await?;
    // A long result is cut at its end, so standard output comes last.
    let mut data = json!({"exit_code": output.status.code()});
    if output.status.code().is_none() {
        data["killed_by"] = output.status.to_string().into();
    }
    data["stderr"] = String::from_utf8_lossy(&output.stderr).into();
    data["stdout"] = String::from_utf8_lossy(&output.stdout).into();
    Ok(data)
}
