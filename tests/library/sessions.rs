//! Conversations that go on over several tasks.

use futures::future::join_all;

use crate::support::*;

async fn with_store(store: &MemoryStore) -> Runtime {
    Runtime::builder().agent(parrot()).store(store.clone()).start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn messages_sent_at_once_run_in_order_and_each_sees_those_before_it() {
    let runtime = with_store(&MemoryStore::default()).await;
    let began = Instant::now();
    let mut handles = Vec::new();
    for (session, prompt) in [("one", "a"), ("one", "b"), ("two", "x"), ("one", "c"), ("two", "y")] {
        handles.push(runtime.submit(Task::new(prompt).session(session)).await);
    }
    let answers: Vec<_> = join_all(handles).await.into_iter().map(|result| result.unwrap().output).collect();
    assert_eq!(answers, ["a", "a b", "x", "a b c", "x y"]);
    assert_eq!(began.elapsed().as_secs(), 3, "sessions do not wait for each other");
}

#[tokio::test(start_paused = true)]
async fn a_session_outlives_its_runtime() {
    let store = MemoryStore::default();
    for (prompt, answer) in [("a", "a"), ("b", "a b")] {
        assert_eq!(with_store(&store).await.run(Task::new(prompt).session("one")).await.unwrap().output, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_store_the_caller_keeps_the_history() {
    let runtime = start(parrot()).await;
    assert_eq!(failure(&runtime.run(Task::new("b").session("one")).await.unwrap()), Some(FailureKind::BadTask));
    assert_eq!(runtime.run(Task::new("b").after("a", "Yes.")).await.unwrap().output, "a b");
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_cancelled_before_it_ran_is_left_out() {
    let runtime = with_store(&MemoryStore::default()).await;
    let send = async |prompt| runtime.enqueue(Task::new(prompt).session("one")).await.unwrap();
    let (running, queued, last) = (send("a").await, send("b").await, send("c").await);
    settle().await;
    queued.cancel();
    running.cancel();
    assert_eq!(last.await.unwrap().output, "a c");
}
