//! One agent that serves most tests: for the prompt `1s 2s` it naps twice at once, and then
//! answers with what came of each call.

use std::sync::atomic::AtomicUsize;
pub(crate) use std::sync::atomic::Ordering::Relaxed;
pub(crate) use std::sync::{Arc, Mutex};
pub(crate) use std::time::Duration;

pub(crate) use regie::model::{Model, Price, Request, Scripted};
pub(crate) use regie::store::MemoryStore;
pub(crate) use regie::tool::Tool;
pub(crate) use regie::{Agent, FailureKind, Message, Reply, Runtime, Task, TaskResult, Usd};
pub(crate) use serde_json::{Value, json};
pub(crate) use tokio::time::{Instant, sleep};

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Nap {
    pub(crate) time: String,
}

/// Counts what the napping agent's model and tool are asked to do.
#[derive(Default)]
pub(crate) struct Probe {
    pub(crate) requests: AtomicUsize,
    pub(crate) naps: AtomicUsize,
    /// Each nap holds a clone until it ends or is dropped.
    napping: Arc<()>,
}

impl Probe {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn napping(&self) -> usize {
        Arc::strong_count(&self.napping) - 1
    }

    /// Sleeps for its `time` and returns it. It panics if that is no time.
    pub(crate) fn tool(self: &Arc<Self>) -> Tool {
        let probe = Arc::clone(self);
        Tool::function("nap", "Sleeps.", move |nap: Nap, _| {
            probe.naps.fetch_add(1, Relaxed);
            let napping = Arc::clone(&probe.napping);
            async move {
                sleep(humantime::parse_duration(&nap.time).expect("a time")).await;
                drop(napping);
                Ok(nap.time)
            }
        })
    }

    /// The napping agent, with `tool` as its `nap`.
    pub(crate) fn agent_with(self: &Arc<Self>, tool: Tool) -> Agent {
        let probe = Arc::clone(self);
        let model = scripted(move |request| {
            probe.requests.fetch_add(1, Relaxed);
            let add = |reply: Reply, time| reply.and_call("nap", json!({"time": time}));
            match last_outcomes(request) {
                Some(outcomes) => Reply::answer(json!(outcomes).to_string()),
                None => prompts(request).last().unwrap().split(' ').fold(Reply::default(), add),
            }
        });
        Agent::new("napper", priced(model)).tool(tool)
    }

    pub(crate) fn agent(self: &Arc<Self>) -> Agent {
        self.agent_with(self.tool())
    }
}

pub(crate) fn scripted(script: impl Fn(&Request<'_>) -> Reply + Send + Sync + 'static) -> Scripted {
    Scripted::from_fn(move |request| Ok(script(request)))
}

/// At a millionth of a dollar for each token.
pub(crate) fn priced(script: Scripted) -> Model {
    script.into_model().price(Price::per_million(1.0, 1.0))
}

/// Takes a second to answer with all that the user has said.
pub(crate) fn parrot() -> Agent {
    let model = scripted(|request| Reply::answer(prompts(request).join(" ")));
    Agent::new("parrot", priced(model.latency(Duration::from_secs(1))))
}

pub(crate) fn prompts<'a>(request: &Request<'a>) -> Vec<&'a str> {
    let said = |message: &'a Message| if let Message::User(text) = message { Some(&**text) } else { None };
    request.messages().iter().filter_map(said).collect()
}

/// What came of the calls, if the request ends with their results.
pub(crate) fn last_outcomes(request: &Request<'_>) -> Option<Vec<Result<Value, String>>> {
    let Some(Message::Results(results)) = request.messages().last() else { return None };
    Some(results.iter().map(|result| result.outcome()).collect())
}

pub(crate) async fn start(agent: Agent) -> Runtime {
    Runtime::builder().agent(agent).start().await.unwrap()
}

pub(crate) async fn run(agent: Agent, prompt: &str) -> TaskResult {
    start(agent).await.run(prompt).await.unwrap()
}

/// The paused clock moves on only once nothing else can.
pub(crate) async fn settle() {
    sleep(Duration::from_millis(10)).await;
}

/// The napping agent's outcomes, each as its data or its error.
#[track_caller]
pub(crate) fn outcomes(result: &TaskResult) -> Vec<String> {
    let outcomes: Vec<Result<String, String>> = serde_json::from_str(&result.answer().unwrap()).unwrap();
    outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|error| format!("error: {error}"))).collect()
}

pub(crate) fn failure(result: &TaskResult) -> Option<FailureKind> {
    result.error.as_ref().map(|error| error.kind)
}
