//! A store of format 1 stays readable. `tests/fixtures/store-v1.toml` says how it was made.

use regie::Decision;
use regie::store::{Archive, TaskFilter};
use regie::store::{SqliteStore, Store};

use crate::support::*;

fn open_copy() -> (SqliteStore, Archive, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    std::fs::write(&path, include_bytes!("../fixtures/store-v1.db")).unwrap();
    (SqliteStore::open(&path).unwrap(), Archive::open(&path).unwrap(), folder)
}

#[tokio::test]
async fn every_journal_is_read_and_gives_the_result_that_was_stored() {
    let (store, archive, _folder) = open_copy();
    let mut states = Vec::new();
    for task in archive.tasks(&TaskFilter::default()).unwrap() {
        assert_eq!(TaskResult::from_records(&task.id, &store.load(&task.id).await.unwrap()), task.result);
        let ended = task.result.map(|result| format!("{} in {}", result.status(), result.turns));
        states.push(format!("{} {}", task.agent, ended.as_deref().unwrap_or("open")));
    }
    let batch = ["lead completed in 3", "hasty failed in 1", "report completed in 1", "clerk open"];
    assert_eq!(states, [&batch[..], &["helper completed in 1"; 2]].concat());
    assert_eq!(store.spent().await.unwrap(), Usd::new(0.000_672));
}

#[tokio::test]
async fn its_parked_task_and_its_session_go_on() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Nothing {}

    let (store, archive, _folder) = open_copy();
    let [approval] = &archive.approvals(None).unwrap()[..] else { panic!("one call waits") };
    assert!(archive.decide(&approval.id, &Decision::Approve).unwrap());

    let pay = Tool::function("pay", "Pays.", |_: Nothing, context| async move { Ok(context.idempotency_key()) });
    let clerk =
        scripted(|request| Reply::answer(last_outcomes(request).unwrap()[0].clone().unwrap().as_str().unwrap()));
    let helper = scripted(|request| Reply::answer(prompts(request).join(" ")));
    let builder = Runtime::builder()
        .agent(Agent::new("clerk", priced(clerk)).tool(pay.approval(true)))
        .agent(Agent::new("helper", priced(helper)));
    let runtime = builder.store(store).start().await.unwrap();
    let run = async |task| runtime.run(task).await.unwrap();

    let resumed = run(Task::new("").id("clerk")).await;
    assert_eq!((resumed.answer().unwrap().as_str(), resumed.turns), ("f65ecbfda772f8be-0", 2));
    assert_eq!(run(Task::new("Three.").agent("helper").session("talk")).await.output, "One. Two. Three.");
    assert_eq!(failure(&run(Task::new("").id("hasty")).await), Some(FailureKind::MaxTurns));
    runtime.shutdown().await;
}

fn open_interrupted() -> (SqliteStore, Archive, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    std::fs::write(&path, include_bytes!("../fixtures/store-v1-interrupted.db")).unwrap();
    (SqliteStore::open(&path).unwrap(), Archive::open(&path).unwrap(), folder)
}

#[tokio::test]
async fn its_money_in_doubt_is_found_and_can_be_written_off_once() {
    let (store, archive, _folder) = open_interrupted();
    let doubt = store.in_doubt().await.unwrap();
    assert_eq!(doubt, Usd::new(0.101_048));
    assert_eq!(store.write_off().await.unwrap(), doubt);
    assert_eq!(store.write_off().await.unwrap(), Usd::ZERO);
    assert_eq!(store.in_doubt().await.unwrap(), Usd::ZERO);
    assert_eq!(store.spent().await.unwrap(), Usd::new(0.027));
    let last = archive.records("lost").unwrap().pop().unwrap();
    assert!(matches!(last.event, regie::Event::WrittenOff { requests: 1, .. }), "{last:?}");
    assert_eq!(archive.approvals(None).unwrap().len(), 1);
}

#[tokio::test]
async fn nothing_is_written_off_while_a_cluster_may_know_more() {
    let (store, _archive, _folder) = open_interrupted();
    let file = rusqlite::Connection::open(store.path()).unwrap();
    file.execute("UPDATE run SET manifest = json_set(manifest, '$.unfinished_cluster_run', 'epoch')", []).unwrap();
    assert!(store.write_off().await.unwrap_err().to_string().contains("--cluster"));
    assert_eq!(store.in_doubt().await.unwrap(), Usd::new(0.101_048));
}

#[tokio::test]
async fn a_session_is_read_once_and_again_only_after_a_change() {
    let (store, _archive, _folder) = open_copy();
    let first = store.history("talk", "next").await.unwrap();
    assert_eq!(first.len(), 2);
    // Damage shows whether the journals are read again.
    let file = rusqlite::Connection::open(store.path()).unwrap();
    file.execute("UPDATE journal SET checksum = 0 WHERE task IN (SELECT key FROM tasks WHERE session = 'talk')", [])
        .unwrap();
    assert_eq!(store.history("talk", "next").await.unwrap(), first);
    file.execute("UPDATE totals SET revision = revision + 1", []).unwrap();
    assert!(store.history("talk", "next").await.unwrap_err().to_string().contains("damaged"));
}

#[tokio::test]
#[cfg(feature = "job")]
async fn a_dropped_batch_leaves_its_tasks_open_and_its_store_free() {
    use regie::job::{Batch, Job, Output, Tasks};

    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    std::fs::write(path("job.toml"), "[agents.main]\nmodel = 'sim/demo'\n[sim]\nlatency = '1h'\n").unwrap();
    let job = Job::load(path("job.toml")).unwrap().prepare().await.unwrap();
    let running = Batch::new(Tasks::prompt("Wait."), Output::file(path("out.jsonl"))).start(job).await.unwrap();
    let _outlives_the_run = running.stopper();
    let sent = tokio::sync::Notify::new();
    let watch = |progress: &regie::report::Progress| {
        if progress.stats.in_flight > 0 {
            sent.notify_one();
        }
    };
    tokio::select! {
        summary = running.finish(watch) => panic!("the run ended: {summary:?}"),
        () = sent.notified() => {}
    }

    let reopened = async {
        while SqliteStore::open(path("out.jsonl.db")).is_err() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), reopened).await.expect("the store should be freed");
    let [task] =
        Archive::open(path("out.jsonl.db")).unwrap().tasks(&TaskFilter::default()).unwrap().try_into().unwrap();
    assert_eq!(task.result, None);
}
