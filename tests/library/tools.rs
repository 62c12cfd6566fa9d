//! The limits around a tool, which all tasks share.

use futures::future::join_all;
use regie::Rate;
use regie::tool::{CallContext, ToolError};

use crate::support::*;

/// Runs the prompts at once, and says how many milliseconds that took.
async fn run_together(configure: fn(Tool) -> Tool, prompts: &[&str]) -> (Vec<String>, u128) {
    let probe = Probe::new();
    let runtime = start(probe.agent_with(configure(probe.tool()))).await;
    let began = Instant::now();
    let results = join_all(prompts.iter().map(|&prompt| runtime.run(prompt))).await;
    assert_eq!(probe.napping(), 0);
    (results.into_iter().flat_map(|result| outcomes(&result.unwrap())).collect(), began.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn calls_run_at_once_and_keep_their_order() {
    let (outcomes, millis) = run_together(|tool| tool, &["3s 1s 2s"]).await;
    assert_eq!((outcomes.join(" ").as_str(), millis), ("3s 1s 2s", 3000));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_ends_its_own_call() {
    let (outcomes, millis) = run_together(|tool| tool.timeout(Duration::from_secs(2)), &["1h 1s"]).await;
    assert_eq!(
        outcomes,
        [
            "error: the call timed out after 2s. Its outcome is unknown: it may or may not have taken effect. Check before you repeat it",
            "1s"
        ]
    );
    assert_eq!(millis, 2000);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_worker_does_not_count_against_the_timeout() {
    let limited = |tool: Tool| tool.concurrency(2).timeout(Duration::from_millis(1500));
    assert_eq!(run_together(limited, &["1s 1s"; 3]).await, (vec!["1s".to_owned(); 6], 3000));
}

#[tokio::test(start_paused = true)]
async fn a_rate_paces_the_calls_of_all_tasks() {
    let (outcomes, millis) = run_together(|tool| tool.rate(Rate::per_second(2.0)), &["1s 1s"; 3]).await;
    assert_eq!((outcomes.len(), millis), (6, 5 * 500 + 1000));
}

#[tokio::test(start_paused = true)]
async fn a_retry_obeys_retry_after_and_keeps_its_idempotency_key() {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&keys);
    let busy = Tool::function("nap", "Is busy.", move |_: Nap, context: CallContext| {
        seen.lock().unwrap().push(context.idempotency_key());
        async { Err::<(), _>(ToolError::transient("busy", Some(Duration::from_secs(10)))) }
    });
    let began = Instant::now();
    let result = run(Probe::new().agent_with(busy.idempotent(true).max_retries(2)), "a b").await;
    assert_eq!((outcomes(&result), began.elapsed().as_secs()), (vec!["error: busy".to_owned(); 2], 20));
    let mut keys = keys.lock().unwrap();
    keys.sort();
    assert_eq!(keys.chunk_by(String::eq).map(<[_]>::len).collect::<Vec<_>>(), [3, 3]);
}

#[tokio::test]
async fn a_blocking_tool_runs_off_the_async_thread_and_may_panic() {
    let async_thread = std::thread::current().id();
    let blocking = Tool::blocking("nap", "Blocks.", move |nap: Nap, _| {
        assert_ne!(nap.time, "boom", "a planned panic");
        Ok(if std::thread::current().id() == async_thread { "here" } else { "elsewhere" })
    });
    let outcomes = outcomes(&run(Probe::new().agent_with(blocking), "1s boom").await);
    assert!(outcomes[0] == "elsewhere" && outcomes[1].starts_with("error"), "{outcomes:?}");
}

/// What the model is told of one call with these arguments.
async fn outcome_of(tool: Tool, arguments: &'static str) -> Result<Value, String> {
    let model = scripted(move |request| match last_outcomes(request) {
        Some(outcomes) => Reply::answer(json!(outcomes[0]).to_string()),
        None => {
            let mut reply = Reply::default();
            reply.parts.push(regie::Part::Call(regie::ToolCall::new("c", "nap", arguments)));
            reply
        }
    });
    let answer = run(Agent::new("caller", priced(model)).tool(tool), "Go.").await.answer().unwrap();
    serde_json::from_str(&answer).unwrap()
}

/// A function goes from text to text unless a setting, such as an output schema, needs its data as a tree.
#[tokio::test]
async fn a_function_is_called_alike_with_and_without_checks_of_its_data() {
    let echo = Tool::function("nap", "Echoes.", |nap: Nap, _| async move {
        Ok(match nap.time.as_str() {
            "deep" => (0..101).fold(json!(1), |inner, _| json!([inner])),
            "deeper" => (0..200).fold(json!(1), |inner, _| json!([inner])),
            "wide" => json!(vec![["[{"]; 200]),
            "long" => json!("é".repeat(8000)),
            time => json!(time),
        })
    });
    for tool in [echo.clone(), echo.output_schema(json!({}))] {
        let outcome = |arguments| outcome_of(tool.clone(), arguments);
        assert_eq!(outcome(r#"{"time": 1, "time": "last", "odd": NaN}"#).await, Ok(json!("last")));
        assert_eq!(outcome(r#"{"time": "half \ud83d"}"#).await, Ok(json!("half \u{fffd}")));
        assert_eq!(outcome(r#"{"time": "wide"}"#).await, Ok(json!(vec![["[{"]; 200])));
        assert_eq!(outcome(r#"{"time": "long"}"#).await.unwrap()["chars_omitted"], 2);
        for deep in [r#"{"time": "deep"}"#, r#"{"time": "deeper"}"#] {
            assert!(outcome(deep).await.unwrap_err().contains("nested more than 100 levels"));
        }
    }
}

#[tokio::test]
async fn a_functions_long_integer_keeps_every_digit() {
    let tool = Tool::function("nap", "Counts.", |_: Nap, _| async { Ok(u128::MAX) });
    assert_eq!(outcome_of(tool, r#"{"time": ""}"#).await, Ok(json!(u128::MAX.to_string())));
}
