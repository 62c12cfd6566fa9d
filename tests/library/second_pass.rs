//! A sample, a redo, a comparison and an export, from a program.

use std::num::NonZeroU32;
use std::path::Path;

use regie::job::{Batch, Ending, Export, Job, Output, Redo, Summary, Tasks};
use regie::report::Comparison;
use regie::store::Archive;
use regie::{Control, Usd};

const JOB: &str = "
    agents.clerk.model = 'sim/one'
    sim.latency = '1ms'
    scores.early.value = 'input.n < 10'";

async fn run(folder: &Path, output: &str, settings: impl FnOnce(Batch) -> Batch) -> Summary {
    let job = Job::load(folder.join("job.toml")).unwrap().model_of("clerk", "sim/two").prepare().await.unwrap();
    let batch = Batch::new(Tasks::file(folder.join("rows.jsonl")), Output::file(folder.join(output)));
    settings(batch).start(job).await.unwrap().finish(|_| ()).await
}

#[tokio::test]
async fn each_part_is_reachable() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("job.toml"), JOB).unwrap();
    let rows: String = (0..40).map(|n| format!("{{\"prompt\": \"row {n}\", \"n\": {n}}}\n")).collect();
    std::fs::write(folder.join("rows.jsonl"), rows).unwrap();

    let sampled = run(folder, "a.jsonl", |batch| batch.sample(12, 0)).await;
    assert_eq!((sampled.scores["early"].rows, sampled.projection.unwrap().rows), (12, 40));
    let twice = |batch: Batch| batch.repeat(NonZeroU32::new(2).unwrap());
    let whole = run(folder, "b.jsonl", twice).await;
    assert_eq!((whole.scores["early"].mean, whole.projection), (Some(0.25), None));
    let redone = run(folder, "b.jsonl", |batch| twice(batch).redo(Redo::Where("scores.early".into()))).await;
    assert!(redone.usage.output_tokens > 0 && redone.usage.output_tokens < whole.usage.output_tokens / 2);

    let [a, b] = ["a.jsonl.db", "b.jsonl.db"].map(|name| Archive::open(folder.join(name)).unwrap());
    let comparison = Comparison::of(&a, &b).unwrap();
    assert_eq!((comparison.rows, comparison.b.unpaired, comparison.scores["early"].is_clear()), (12, 28, false));
    assert_eq!(Export::default().only("scores.early").write(&b, std::io::sink()).unwrap().conversations, 20);
}

#[tokio::test]
async fn a_panic_while_the_tasks_are_read_is_not_their_end() {
    struct Panicking;

    impl std::io::Read for Panicking {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            panic!("the source broke")
        }
    }

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("job.toml"), JOB).unwrap();
    let job = Job::load(folder.path().join("job.toml")).unwrap().prepare().await.unwrap();
    let batch = Batch::new(Tasks::lines(Panicking), Output::lines(std::io::sink()));
    assert_ne!(batch.start(job).await.unwrap().finish(|_| ()).await.ending, Ending::Finished);
}

#[tokio::test]
async fn a_budget_that_a_controller_lowered_holds_for_the_next_run() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("job.toml"), JOB).unwrap();
    let start = async || {
        let job = Job::load(folder.join("job.toml")).unwrap().prepare().await.unwrap();
        Batch::new(Tasks::prompt("hello"), Output::file(folder.join("out.jsonl"))).start(job).await.unwrap()
    };
    let first = start().await;
    first.controller()(Control::Budget(Usd::new(2.0))).unwrap();
    first.finish(|_| ()).await;
    assert_eq!(start().await.progress().budget_usd, Some(Usd::new(2.0)));
}
