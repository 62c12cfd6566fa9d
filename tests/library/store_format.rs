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
