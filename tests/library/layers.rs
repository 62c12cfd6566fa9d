//! The folders of `src/` depend one way, as `docs/architecture.md` says.

use std::fs;
use std::path::Path;

/// From the top. A module may import only from those after it.
const CRATE: &str = "
    server cluster job report workflow runtime store telemetry agent model tool sim limit
    transcript usage media schema template net program retry env threads clock json text fuzz";
const JOB: &str = "run setup spec eval data error";

/// Each line of code beneath `path`, with its file.
fn lines(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| lines(&entry.unwrap().path())).collect();
    }
    let text = if path.extension().is_some_and(|kind| kind == "rs") {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    };
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.map(|line| (path.display().to_string(), line.to_owned())).collect()
}

/// The imports in `folder` that lead upwards, or through a re-export, which would hide where they lead.
fn upward_imports(folder: &str, prefix: &str, order: &str) -> Vec<String> {
    let order: Vec<_> = order.split_whitespace().collect();
    let mut found = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        // The command line and the simulation are clients of the whole crate.
        if ["lib", "mod", "main", "cli", "simulation"].contains(&name) {
            continue;
        }
        let layer = order.iter().position(|&layer| layer == name).unwrap_or_else(|| panic!("`{name}` has no layer"));
        // The seams of the simulation exist only in test builds, and every part of a job has its one error type.
        let allowed = [&order[layer..], &["simulation", "JobError", "Result"]].concat();
        for (file, line) in lines(&path) {
            let line = line.replace("{JobError, Result}", "JobError");
            let mut targets =
                line.split(prefix).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next());
            if targets.any(|target| !allowed.contains(&target)) {
                found.push(format!("{file}: {}", line.trim()));
            }
        }
    }
    found
}

#[test]
fn no_folder_imports_from_one_above_it() {
    let found = [upward_imports("src", "crate::", CRATE), upward_imports("src/job", "crate::job::", JOB)].concat();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn an_upward_import_is_found() {
    assert!(!upward_imports("src/job", "crate::job::", "setup run spec eval data error").is_empty());
}
