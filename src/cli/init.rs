//! `regie init`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::terminal::say;
use super::{Exit, Outcome};
use crate::job::{JobError, default_interpreter};

const JOB: &str = include_str!("../../config/starter/job.toml");
const TASKS: &str = include_str!("../../config/starter/tasks.csv");
const TOOL: &str = include_str!("../../config/starter/weather.py");
const PYTHON_TABLE: &str = "[tools.get_weather]\npython = ";

pub(super) fn init(folder: &Path) -> Outcome {
    let path = |name: &str| if folder == "." { PathBuf::from(name) } else { folder.join(name) };
    let job = if has_python() { JOB.to_owned() } else { without_python(JOB) };
    let files = [(path("job.toml"), job.as_str()), (path("tasks.csv"), TASKS), (path("weather.py"), TOOL)];
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(JobError::file(path, "it exists already; name another folder"));
    }
    std::fs::create_dir_all(folder).map_err(|error| JobError::file(folder, error))?;
    for (path, text) in &files {
        std::fs::write(path, text).map_err(|error| JobError::file(path, error))?;
    }
    let [job, tasks, tool] = files.map(|(path, _)| path.display().to_string());
    say(format!(
        "Wrote {job}, {tasks} and {tool}. Run them, with no key, on the simulated model:\n\n  \
         regie run {job} {tasks} -o results.jsonl"
    ));
    Ok(Exit::Done)
}

fn has_python() -> bool {
    let mut command = Command::new(default_interpreter());
    command.args(["-c", "import sys; sys.exit(sys.version_info < (3, 10))"]);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

fn without_python(job: &str) -> String {
    let as_comment = format!("# With Python 3.10 or later:\n# {}", PYTHON_TABLE.replace('\n', "\n# "));
    job.replace("\"get_weather\", ", "").replace(PYTHON_TABLE, &as_comment)
}
