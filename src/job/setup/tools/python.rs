//! From `python = "file.py:function"` to a tool.

use std::path::PathBuf;

use super::process;
use crate::env::setting;
use crate::job::spec::{JobSpec, ToolTable};
use crate::tool::{Command, SetupError, Tool};

/// What an interpreter goes by in finding packages. None holds a key.
const VARIABLES: [&str; 5] = ["PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV", "CONDA_PREFIX"];
const PRINT_PLACES: &str = "import sys; print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')";

pub(super) async fn tool(job: &JobSpec, name: &str, function: &str, table: &ToolTable) -> Result<Tool, SetupError> {
    let mut program = interpreter(job);
    let mut sandbox = table.sandbox.as_ref().map(|sandbox| process::sandbox(job, sandbox));
    if let Some(confined) = sandbox.take() {
        // A version manager's script would need more than the interpreter behind it does.
        let (executable, mut readable) = find_places(job, &program).await?;
        program = executable;
        readable.extend(script(job, function));
        sandbox = Some(confined.read(readable));
    }
    let env = table.env.as_deref().unwrap_or_default();
    let mut command = Command::new([program])?.dir(&job.folder).inherit_env(env).inherit_settings(&VARIABLES);
    if let Some(sandbox) = sandbox {
        command = command.sandbox(sandbox);
    }
    Tool::python(name, function, command).await
}

/// The file that holds a function, unless that is in a module.
pub(super) fn script(job: &JobSpec, function: &str) -> Option<PathBuf> {
    let (file, _) = function.rsplit_once(':')?;
    Some(job.folder.join(file)).filter(|path| path.is_file())
}

pub(crate) fn default_interpreter() -> String {
    let inside = if cfg!(windows) { ["Scripts/python.exe", "python.exe"] } else { ["bin/python"; 2] };
    for (variable, inside) in ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().zip(inside) {
        if let Some(path) =
            setting(variable).map(|prefix| PathBuf::from(prefix).join(inside)).filter(|path| path.exists())
        {
            return path.to_string_lossy().into_owned();
        }
    }
    if cfg!(windows) { "python" } else { "python3" }.to_owned()
}

fn interpreter(job: &JobSpec) -> String {
    job.file.job.python.clone().unwrap_or_else(default_interpreter)
}

/// The interpreter's own program, and the folders of its libraries.
async fn find_places(job: &JobSpec, program: &str) -> Result<(String, Vec<PathBuf>), SetupError> {
    let command = Command::new([program, "-c", PRINT_PLACES])?.dir(&job.folder).inherit_settings(&VARIABLES);
    let printed = command.output().await.map_err(|error| SetupError(error.to_string()))?;
    let mut lines = printed.lines();
    Ok((lines.next().unwrap_or(program).to_owned(), lines.map(PathBuf::from).collect()))
}
