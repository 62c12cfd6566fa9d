//! A cache, duplicates, variants and a requirement, from a program.

use std::path::Path;

use regie::job::{Batch, Job, Output, Requirement, Summary, Tasks};
use regie::report::Experiment;
use regie::store::{Archive, Cache};

const JOB: &str = "
    agents.clerk.model = 'sim/one'
    sim.latency = '1ms'
    scores.by_one.value = 'model == \"one\"'
    variants.two.agents.clerk.model = 'sim/two'";

async fn run(folder: &Path, output: &str, settings: impl FnOnce(Job) -> Job) -> Summary {
    let job = Job::load(folder.join("job.toml")).unwrap().cache(folder.join("replies.db")).dedupe(true);
    let batch = Batch::new(Tasks::file(folder.join("rows.jsonl")), Output::file(folder.join(output)));
    batch.start(settings(job).prepare().await.unwrap()).await.unwrap().finish(|_| ()).await
}

#[tokio::test]
async fn each_part_is_reachable() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("job.toml"), JOB).unwrap();
    let rows: String = (0..12).map(|n| format!("{{\"prompt\": \"row {}\", \"half\": {}}}\n", n % 10, n / 6)).collect();
    std::fs::write(folder.join("rows.jsonl"), rows).unwrap();

    let plain = run(folder, "plain.jsonl", |job| job).await;
    assert_eq!((plain.reuse.replies, plain.reuse.duplicates), (0, 2));
    let grid = run(folder, "grid.jsonl", |job| job.variants(["all"])).await;
    assert_eq!((grid.reuse.replies, grid.variants["two"].scores["by_one"].mean), (10, Some(0.0)));
    let varied = run(folder, "varied.jsonl", |job| job.vary("agents.clerk.model", "sim/one,sim/two")).await;
    assert_eq!((varied.reuse.replies, Cache::size(folder.join("replies.db")).unwrap().replies), (20, 20));

    let found = Experiment::of(&[Archive::open(folder.join("grid.jsonl.db")).unwrap()], Some("half")).unwrap();
    assert_eq!(found.groups.as_ref().unwrap()["1"].runs[1].rows, 6);
    let failure = |condition| Requirement::new(condition).unwrap().failure(&found).unwrap();
    assert_eq!(failure("runs[1].scores.by_one.difference == -1"), None);
    assert!(failure("runs[1].scores.by_one.difference_low > 0").is_some());
}
