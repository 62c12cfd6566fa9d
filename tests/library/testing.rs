//! What users need in order to wrap a model, and to test their own parts without a runtime.

use std::time::Duration;

use regie::Turn;
use regie::model::{Model, ModelClient, ModelError, Request, Scripted, TestRequest};
use regie::store::{Append, MemoryStore, Store};

use crate::support::*;

/// Asks twice, and joins the answers.
struct Twice(Arc<dyn ModelClient>);

#[regie::async_trait]
impl ModelClient for Twice {
    async fn complete(&self, mut request: Request<'_>) -> Result<Reply, ModelError> {
        let first = self.0.complete(request.reborrow()).await?;
        let second = self.0.complete(request).await?;
        Ok(Reply::answer(format!("{} {}", first.text(), second.text())))
    }
}

fn echo() -> Scripted {
    Scripted::from_fn(|request| Ok(Reply::answer(request.system().unwrap_or("nothing"))))
}

async fn run(model: Model) -> regie::TaskResult {
    let runtime = Runtime::builder().agent(Agent::new("main", model)).start().await.unwrap();
    runtime.run(Task::new("Hi")).await.unwrap()
}

#[tokio::test]
async fn a_model_can_be_wrapped() {
    assert_eq!(run(echo().into_model().wrap(Twice)).await.output, "nothing nothing");
}

#[tokio::test(start_paused = true)]
async fn a_custom_model_has_its_own_timeout() {
    let slow = || echo().latency(Duration::from_secs(700)).into_model();
    assert_eq!(run(slow().timeout(Duration::from_secs(800)).max_retries(0)).await.output, "nothing");
}

#[tokio::test]
async fn a_client_a_hook_and_a_store_can_be_called_directly() {
    let messages = vec![Message::User("Hi".into())];
    assert_eq!(Turn::for_test(&messages).turns, 0);
    let mut asked = TestRequest::new("small", messages).system("Be brief.");
    assert_eq!(echo().complete(asked.request()).await.unwrap().text(), "Be brief.");

    let record: regie::Record = serde_json::from_value(json!({"at": 1, "type": "started", "prompt": "Hi"})).unwrap();
    let store = MemoryStore::default();
    store.append(Append::for_test("a", 0, vec![record.clone()])).await.unwrap();
    assert_eq!(store.load("a").await.unwrap(), [record]);
}
