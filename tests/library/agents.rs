//! Typed answers, routing, subscriptions and budgets.

use futures::future::join_all;
use futures::{StreamExt, stream};
use regie::{Budget, BuildError, StopReason, Update, Usage};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_typed_answer_is_repaired_and_parsed() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    struct Forecast {
        degrees: i32,
    }
    let model = Scripted::new([r#"{"degrees": "warm"}"#, r#"{"degrees": 24}"#].map(Reply::answer));
    let result = run(Agent::new("forecaster", model.into_model()).output::<Forecast>(), "Bonn?").await;
    assert_eq!((result.parse(), result.turns), (Ok(Forecast { degrees: 24 }), 2));
    assert_eq!(result.parse::<bool>().unwrap_err().kind, FailureKind::OutputInvalid);
}

#[tokio::test(start_paused = true)]
async fn a_function_picks_the_model_for_each_turn() {
    let probe = Probe::new();
    let writer = Model::new("scripted", "writer", scripted(|_| Reply::answer("Rested.")));
    let agent = probe.agent().route([writer], |turn| if turn.turns == 0 { usize::MAX } else { 0 });
    let result = run(agent, "1s").await;
    assert_eq!((result.output, result.model.as_deref()), (json!("Rested."), Some("writer")));
    assert_eq!((probe.requests.load(Relaxed), probe.naps.load(Relaxed)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_hears_each_step_in_order_until_the_task_ends() {
    let mut task = Task::new("1s");
    let updates = task.subscribe().map(|update| match update {
        Update::Record(position, record) => format!("{position} {}", json!(record)["type"].as_str().unwrap()),
        Update::Text(text) => text,
        other => panic!("{other:?}"),
    });
    let runtime = start(Probe::new().agent()).await;
    let (heard, result) = tokio::join!(updates.collect::<Vec<_>>(), runtime.run(task));
    let (first_turn, answer) =
        ("0 started, 1 requested, 2 replied, 3 call_started, 4 call_ended", result.unwrap().answer());
    assert_eq!(heard.join(", "), format!("{first_turn}, 5 requested, {}, 6 replied, 7 ended", answer.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_holds_nothing_up_and_is_told_of_the_gap() {
    let chatty = scripted(|request| {
        (0..5000).for_each(|_| request.stream_text("word "));
        Reply::answer("Done.")
    });
    let mut task = Task::new("Talk.");
    let updates = task.subscribe();
    assert_eq!(start(Agent::new("talker", chatty.into_model())).await.run(task).await.unwrap().output, "Done.");
    let updates: Vec<_> = updates.collect().await;
    assert_eq!(updates.iter().position(|update| *update == Update::Lagged), Some(updates.len() - 1));
}

/// Each task costs 60 millionths of a dollar, and reserves about three times that.
fn thrifty() -> Agent {
    let model = Scripted::new([Reply::answer("Yes.").with_usage(Usage::new(50, 10))]).latency(Duration::from_secs(1));
    Agent::new("thrifty", priced(model)).max_output_tokens(100)
}

#[tokio::test(start_paused = true)]
async fn a_shared_budget_is_used_up_but_not_passed_and_fails_only_its_own_tasks() {
    let (cap, runtime) = (Usd::new(0.001), start(thrifty()).await);
    let budget = Budget::new(cap, Usd::ZERO);
    let results = join_all((0..30).map(|_| runtime.run(Task::new("Well?").budget(budget.clone())))).await;
    let results: Vec<_> = results.into_iter().map(Result::unwrap).collect();

    let spent: Usd = results.iter().filter_map(|result| result.cost_usd).sum();
    assert!(spent > Usd::new(0.0008) && spent + budget.left() == cap, "{spent:?}");
    assert!(results.iter().filter_map(failure).all(|kind| kind == FailureKind::Budget));
    assert_eq!(runtime.run("Well?").await.unwrap().output, "Yes.");
}

#[tokio::test(start_paused = true)]
async fn the_runtimes_budget_stops_it_and_fails_no_task() {
    let cap = Usd::new(0.001);
    let runtime = Runtime::builder().agent(thrifty()).budget(cap).concurrency(8).start().await.unwrap();
    let (mut results, mut spent) = (std::pin::pin!(runtime.run_all(stream::repeat("Well?"))), Usd::ZERO);
    while let Some(result) = results.next().await {
        match result {
            Ok(result) => spent += result.answer().map(|_| result.cost_usd.unwrap()).unwrap(),
            Err(unfinished) => assert!(matches!(unfinished.reason, StopReason::Budget { .. }), "{unfinished}"),
        }
    }
    assert!(Usd::new(0.0007) < spent && spent <= cap && spent == runtime.stats().spent_usd, "{spent:?}");
}

#[test]
fn a_budget_needs_a_price() {
    let builder = Runtime::builder().agent(Agent::new("free", Scripted::new([]).into_model())).budget(Usd::new(1.0));
    assert!(matches!(builder.check(), Err(BuildError::Unpriced(_))));
}
