//! Calls that wait for a person.

use regie::{Approval, BuildError, Decision};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::*;

/// A runtime with one permit, whose approver passes each call on undecided.
async fn with_inbox(agent: Agent) -> (Runtime, UnboundedReceiver<Approval>) {
    let (sender, inbox) = unbounded_channel();
    let builder = Runtime::builder().agent(agent).agent(parrot()).concurrency(1).approver(move |approval| {
        sender.send(approval).unwrap();
        async { None }
    });
    (builder.start().await.unwrap(), inbox)
}

#[tokio::test(start_paused = true)]
async fn the_approver_decides_each_call_alone_and_its_reason_reaches_the_model() {
    let probe = Probe::new();
    let builder = Runtime::builder().agent(probe.agent_with(probe.tool().approval(true)));
    let builder = builder.approver(|approval| async move {
        Some(if approval.arguments["time"] == "1s" {
            Decision::Approve
        } else {
            Decision::Deny(Some("too long".into()))
        })
    });
    let result = builder.start().await.unwrap().run("9h 1s").await.unwrap();
    assert_eq!(outcomes(&result), ["error: a person denied this call: too long", "1s"]);
    assert_eq!(probe.naps.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_parked_task_holds_no_permit_and_takes_one_decision() {
    let probe = Probe::new();
    let (runtime, mut inbox) = with_inbox(probe.agent_with(probe.tool().approval(true))).await;
    let handle = runtime.submit("1s").await;
    let approval = inbox.recv().await.unwrap();
    assert_eq!((runtime.stats().parked, runtime.stats().live, probe.naps.load(Relaxed)), (1, 0, 0));
    assert_eq!(runtime.run(Task::new("Hello.").agent("parrot")).await.unwrap().output, "Hello.");

    assert!(runtime.decide(&approval.id, Decision::Approve));
    assert!(!runtime.decide(&approval.id, Decision::Deny(None)));
    assert_eq!(outcomes(&handle.await.unwrap()), ["1s"]);
}

#[tokio::test(start_paused = true)]
async fn a_preview_is_shown_and_a_cancelled_task_takes_no_decision() {
    let probe = Probe::new();
    let estimate =
        Tool::function("estimate", "Estimates.", |nap: Nap, _| async move { Ok(format!("About {}.", nap.time)) });
    for tool in [probe.tool().preview("About {{ time }}."), probe.tool().preview_with(estimate.idempotent(true))] {
        let (runtime, mut inbox) = with_inbox(probe.agent_with(tool.approval(true))).await;
        let handle = runtime.submit("1s").await;
        let approval = inbox.recv().await.unwrap();
        assert_eq!(approval.preview.as_deref(), Some("About 1s."));
        handle.cancel();
        assert_eq!(failure(&handle.await.unwrap()), Some(FailureKind::Cancelled));
        assert!(!runtime.decide(&approval.id, Decision::Approve));
    }
    assert_eq!(probe.naps.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_question_gets_its_answer() {
    let model = scripted(|request| match last_outcomes(request) {
        None => Reply::call("ask_user", json!({"question": "Where?"})),
        Some(outcomes) => Reply::answer(outcomes[0].as_ref().unwrap()["answer"].as_str().unwrap()),
    });
    let (runtime, mut inbox) = with_inbox(Agent::new("asker", model.into_model()).ask_user(true)).await;
    let handle = runtime.submit("Book it.").await;
    let approval = inbox.recv().await.unwrap();
    assert_eq!(approval.question.as_deref(), Some("Where?"));
    runtime.decide(&approval.id, Decision::Answer("Bonn".into()));
    assert_eq!(handle.await.unwrap().output, "Bonn");
}

#[tokio::test]
async fn with_no_way_to_ask_the_runtime_does_not_start() {
    let started = Runtime::builder().agent(parrot().ask_user(true)).start().await;
    assert!(matches!(started, Err(BuildError::NoWayToAsk(_))));
}
