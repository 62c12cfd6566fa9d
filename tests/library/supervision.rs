//! Whatever panics, hangs or is given up takes nothing with it and leaves nothing behind.

use std::sync::atomic::AtomicUsize;

use futures::{StreamExt, stream};
use regie::{Hooks, StopReason, Turn, Veto};

use crate::support::*;

/// Panics before this many calls.
struct Panics(Arc<AtomicUsize>);

#[regie::async_trait]
impl Hooks for Panics {
    async fn before_tool(&self, _: Turn<'_>, _: &str, _: &mut Value) -> Result<(), Veto> {
        assert!(self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err(), "a planned panic");
        Ok(())
    }
}

#[track_caller]
fn assert_idle(runtime: &Runtime, actors: usize) {
    let stats = runtime.stats();
    assert_eq!((stats.open, stats.live, stats.in_flight, stats.reserved_usd), (0, 0, 0, Usd::ZERO), "{stats:?}");
    assert_eq!(stats.actors, actors);
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_panics_fails_its_own_call_and_its_worker_is_replaced() {
    let probe = Probe::new();
    let runtime = start(probe.agent_with(probe.tool().concurrency(2))).await;
    let supervisors = runtime.stats().actors;
    let crashed = "error: the tool crashed. Its outcome is unknown: it may or may not have taken effect. Check before you repeat it";
    assert_eq!(outcomes(&runtime.run("boom").await.unwrap()), [crashed]);
    settle().await;
    assert_idle(&runtime, supervisors + 1);
    assert_eq!(outcomes(&runtime.run("1s boom boom 2s").await.unwrap()), ["1s", crashed, crashed, "2s"]);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_agent_goes_on_from_its_events_and_pays_for_no_reply_twice() {
    let probe = Probe::new();
    let result = run(probe.agent().hooks(Panics(Arc::new(3.into()))), "1s").await;
    assert_eq!(outcomes(&result), ["1s"]);
    assert_eq!((probe.requests.load(Relaxed), probe.naps.load(Relaxed)), (2, 1));
    assert_eq!((result.cost_usd, result.cost_estimated), (Some(Usd::new(0.000_22)), false));
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_keeps_crashing_fails_its_own_task() {
    let (probe, panics) = (Probe::new(), Arc::new(AtomicUsize::new(100)));
    let builder = Runtime::builder().agent(probe.agent().hooks(Panics(Arc::clone(&panics)))).agent(parrot());
    let runtime = builder.start().await.unwrap();
    let supervisors = runtime.stats().actors;
    let bystander = runtime.submit(Task::new("Hello.").agent("parrot")).await;

    assert_eq!(failure(&runtime.run("1s").await.unwrap()), Some(FailureKind::Crashed));
    assert_eq!((100 - panics.load(Relaxed), probe.requests.load(Relaxed)), (4, 1));
    assert_eq!(bystander.await.unwrap().output, "Hello.");
    settle().await;
    assert_idle(&runtime, supervisors);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_task_or_dropping_its_handle_ends_its_calls() {
    for keeps_handle in [true, false] {
        let probe = Probe::new();
        let runtime = start(probe.agent_with(probe.tool().concurrency(1))).await;
        let supervisors = runtime.stats().actors;
        let handle = runtime.submit("20s 20s").await;
        settle().await;
        assert_eq!(probe.napping(), 1);
        if keeps_handle {
            handle.cancel();
            assert_eq!(failure(&handle.await.unwrap()), Some(FailureKind::Cancelled));
        } else {
            drop(handle);
        }
        settle().await;
        assert_eq!((probe.napping(), probe.naps.load(Relaxed)), (0, 1));
        assert_idle(&runtime, supervisors + 1);
        assert_eq!(outcomes(&runtime.run("1s").await.unwrap()), ["1s"]);
    }
}

#[tokio::test(start_paused = true)]
async fn sub_agents_take_no_permit_and_are_cancelled_with_their_parent() {
    let ask = || json!({"prompt": "Hello."});
    let lead = Agent::new("lead", priced(Scripted::new([Reply::call("parrot", ask()).and_call("parrot", ask())])));
    let builder = Runtime::builder().agent(lead.subagents(["parrot"])).agent(parrot()).concurrency(1);
    let runtime = builder.start().await.unwrap();
    let supervisors = runtime.stats().actors;
    let handle = runtime.submit("Go.").await;
    settle().await;
    assert_eq!((runtime.stats().in_flight, runtime.stats().actors), (2, supervisors + 3));

    handle.cancel();
    let result = handle.await.unwrap();
    assert!(result.cost_estimated, "the requests that were cut off may be billed");
    assert_eq!(result.cost_usd, Some(runtime.stats().spent_usd));
    settle().await;
    assert_idle(&runtime, supervisors);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_runtime_leaves_no_tokio_task() {
    let probe = Probe::new();
    let runtime = start(probe.agent()).await;
    let handle = runtime.submit("20s").await;
    settle().await;
    drop(runtime);
    assert_eq!(handle.await.unwrap_err().reason, StopReason::Requested);
    settle().await;
    assert_eq!((probe.napping(), tokio::runtime::Handle::current().metrics().num_alive_tasks()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn shutdown_saves_the_calls_that_end_within_the_grace_and_drops_the_rest() {
    let (probe, store) = (Probe::new(), MemoryStore::default());
    let builder = || Runtime::builder().agent(probe.agent()).store(store.clone()).grace(Duration::from_secs(5));
    let task = || Task::new("1s 20s").id("task");
    let runtime = builder().start().await.unwrap();
    let handle = runtime.submit(task()).await;
    settle().await;
    let began = Instant::now();
    runtime.shutdown().await;
    assert_eq!((began.elapsed().as_secs(), probe.napping()), (5, 0));
    assert_idle(&runtime, 0);
    assert_eq!(handle.await.unwrap_err().so_far.unwrap().turns, 1);
    assert_eq!(runtime.run("1s").await.unwrap_err().reason, StopReason::Requested);

    let outcomes = outcomes(&builder().start().await.unwrap().run(task()).await.unwrap());
    assert!(outcomes[0] == "1s" && outcomes[1].contains("outcome is unknown"), "{outcomes:?}");
    assert_eq!(probe.naps.load(Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn tasks_are_taken_only_as_there_is_room() {
    let runtime = Runtime::builder().agent(parrot()).concurrency(2).start().await.unwrap();
    let began = Instant::now();
    for at in [0, 0, 1, 1, 2] {
        runtime.submit("Hello.").await.detach();
        assert_eq!(began.elapsed().as_secs(), at);
    }
    let read = AtomicUsize::new(0);
    let endless = stream::repeat_with(|| read.fetch_add(1, Relaxed).to_string());
    assert_eq!(runtime.run_all(endless).take(10).count().await, 10);
    assert!(read.load(Relaxed) <= 12, "{read:?}");
}
