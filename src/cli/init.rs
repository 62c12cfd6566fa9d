//! `regie init`.

use std::path::Path;

use super::terminal::say;
use super::{Exit, Outcome};
use crate::job::JobError;

const FILES: [(&str, &str); 2] = [
    ("job.toml", include_str!("../../config/starter/job.toml")),
    ("tasks.csv", include_str!("../../config/starter/tasks.csv")),
];

pub(super) fn init(folder: &Path) -> Outcome {
    let files = FILES.map(|(name, text)| (if folder == "." { name.into() } else { folder.join(name) }, text));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(JobError::file(path, "it exists already; name another folder"));
    }
    std::fs::create_dir_all(folder).map_err(|error| JobError::file(folder, error))?;
    for (path, text) in &files {
        std::fs::write(path, text).map_err(|error| JobError::file(path, error))?;
    }
    let [job, tasks] = files.map(|(path, _)| path.display().to_string());
    say(format!(
        "Wrote {job} and {tasks}. Run them, with no key, on the simulated model:\n\n  regie run {job} {tasks} -o results.jsonl"
    ));
    Ok(Exit::Done)
}
