//! What the README, the manual and `config/` show has to work.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|kind| kind == "md")).chain([root().join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_job_in_the_manual_is_valid() {
    let pages = pages();
    let jobs = pages.iter().flat_map(|(_, page)| blocks(page, "toml")).filter(|block| block.contains("[agents."));
    let jobs = Vec::from_iter(jobs);
    assert!(jobs.len() > 5, "{jobs:?}");
    each(jobs, |job| {
        let rig = Rig::new();
        rig.write("job.toml", job);
        rig.regie("check job.toml").exits(0);
    });
}

#[test]
fn the_readme_shows_the_example_that_is_compiled() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    assert_contains(include_str!("../../examples/quickstart.rs"), blocks(&readme, "rust").next().unwrap());
}

#[test]
fn every_link_to_a_file_leads_somewhere() {
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(path.with_file_name(target).exists(), "{} links to {target}", path.display());
        }
    }
}

#[test]
fn the_demo_runs_without_a_key() {
    let config = root().join("config");
    let line = format!("run '{0}/demo.toml' '{0}/tasks.csv' --limit 5", config.display());
    let rows = Row::parse_all(&Rig::new().regie(&line).exits(0).stdout);
    assert!(rows.len() == 5 && rows.iter().all(|row| row.cost() > 0.0), "{rows:?}");
}

#[test]
fn the_worked_teams_run_on_the_simulated_model() {
    each(
        [
            ("triage", "tickets.jsonl"),
            ("research", "questions.txt"),
            ("review", "files.txt"),
            ("evaluate", "questions.csv"),
        ],
        |(name, tasks)| {
            let line =
                format!("run '{0}/job.toml' '{0}/{tasks}' --limit 1", root().join("config").join(name).display());
            let rows = Row::parse_all(&Rig::new().regie(&line).exits(0).stdout);
            assert!(rows.len() == 1 && !rows[0].output().is_null(), "{rows:?}");
        },
    );
}
