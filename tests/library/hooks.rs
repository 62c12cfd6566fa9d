//! Hooks inspect, rewrite and refuse.

use std::borrow::Cow;

use regie::{Hooks, Turn, Veto};

use crate::support::*;

/// Notes each moment, and refuses the one that it is told to.
#[derive(Clone, Default)]
struct Witness {
    seen: Arc<Mutex<Vec<String>>>,
    refuses: &'static str,
}

impl Witness {
    fn see(&self, moment: &str, turn: Turn<'_>) -> Result<(), Veto> {
        self.seen.lock().unwrap().push(format!("{moment} {}", turn.turns));
        if moment == self.refuses { Err(Veto::new("not today")) } else { Ok(()) }
    }
}

#[regie::async_trait]
impl Hooks for Witness {
    async fn before_model(&self, turn: Turn<'_>, _: &mut Cow<'_, [Message]>) -> Result<(), Veto> {
        self.see("ask", turn)
    }

    async fn after_model(&self, turn: Turn<'_>, _: &mut Reply) -> Result<(), Veto> {
        self.see("reply", turn)
    }

    async fn before_tool(&self, turn: Turn<'_>, _: &str, _: &mut Value) -> Result<(), Veto> {
        self.see("call", turn)
    }

    async fn after_tool(&self, turn: Turn<'_>, _: &str, _: &mut Value) -> Result<(), Veto> {
        self.see("result", turn)
    }
}

struct Editor;

#[regie::async_trait]
impl Hooks for Editor {
    async fn before_model(&self, turn: Turn<'_>, messages: &mut Cow<'_, [Message]>) -> Result<(), Veto> {
        assert_eq!(turn.messages[0], Message::User("secret".into()), "a change holds for one request");
        messages.to_mut()[0] = Message::User("1s 2s".into());
        Ok(())
    }

    async fn after_model(&self, turn: Turn<'_>, reply: &mut Reply) -> Result<(), Veto> {
        if turn.turns == 1 {
            *reply = Reply::answer(reply.text().replace("slept", "dozed"));
        }
        Ok(())
    }

    async fn before_tool(&self, _: Turn<'_>, _: &str, arguments: &mut Value) -> Result<(), Veto> {
        arguments["time"] = if arguments["time"] == "1s" { json!("3s") } else { json!(false) };
        Ok(())
    }

    async fn after_tool(&self, _: Turn<'_>, _: &str, data: &mut Value) -> Result<(), Veto> {
        *data = format!("slept {}", data.as_str().unwrap()).into();
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_see_every_step() {
    let witness = Witness::default();
    assert_eq!(outcomes(&run(Probe::new().agent().hooks(witness.clone()), "1s").await), ["1s"]);
    assert_eq!(*witness.seen.lock().unwrap(), ["ask 0", "reply 0", "call 1", "result 1", "ask 1", "reply 1"]);
}

#[tokio::test(start_paused = true)]
async fn hooks_rewrite_but_cannot_skip_validation_or_change_the_bill() {
    let result = run(Probe::new().agent().hooks(Editor), "secret").await;
    let outcomes = outcomes(&result);
    assert!(outcomes[0] == "dozed 3s" && outcomes[1].contains("invalid arguments"), "{outcomes:?}");
    assert_eq!(result.usage.total(), 220);
}

#[tokio::test(start_paused = true)]
async fn a_veto_fails_the_task_at_the_model_and_the_call_at_a_tool() {
    let refusal = Some(FailureKind::Refusal);
    for (refuses, expected) in
        [("ask", (refusal, 0, 0)), ("reply", (refusal, 1, 0)), ("call", (None, 2, 0)), ("result", (None, 2, 1))]
    {
        let probe = Probe::new();
        let result = run(probe.agent().hooks(Witness { refuses, ..Witness::default() }), "1s").await;
        assert_eq!((failure(&result), result.turns, probe.naps.load(Relaxed)), expected, "{refuses}");
        assert!(json!(result).to_string().contains("not today"), "{result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_runtimes_observer_hears_the_text() {
    #[derive(Default)]
    struct Listener(Mutex<String>);
    impl regie::Observer for Listener {
        fn on_text(&self, _: &str, text: &str) {
            self.0.lock().unwrap().push_str(text);
        }
    }
    let listener = Arc::new(Listener::default());
    let runtime = Runtime::builder().agent(parrot()).observer(Arc::clone(&listener)).start().await.unwrap();
    runtime.run("Hello").await.unwrap();
    assert_eq!(*listener.0.lock().unwrap(), "Hello");
}

#[tokio::test(start_paused = true)]
async fn a_reply_whose_hook_is_cancelled_costs_what_was_billed() {
    struct Slow;
    #[regie::async_trait]
    impl Hooks for Slow {
        async fn after_model(&self, _: Turn<'_>, _: &mut Reply) -> Result<(), Veto> {
            std::future::pending().await
        }
    }
    let runtime = start(Probe::new().agent().hooks(Slow)).await;
    let handle = runtime.submit("1s").await;
    settle().await;
    handle.cancel();
    let result = handle.await.unwrap();
    assert_eq!((failure(&result), result.turns, result.cost_estimated), (Some(FailureKind::Cancelled), 0, false));
    assert_eq!(result.cost_usd, Some(runtime.stats().billed_usd()));
}
