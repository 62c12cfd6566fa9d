//! One life of a process: a tokio runtime of its own, which a kill drops wherever it stands.

use std::time::Duration;

use tracing_subscriber::layer::SubscriberExt;

use super::Verdict;
use super::seams::world;
use super::spans::SpanWatcher;
use super::world::Weather;

/// Far beyond every timeout of a simulated job.
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

/// Returns `None` if the process was killed.
pub(super) fn live<T>(weather: Weather, main: impl Future<Output = T>) -> Verdict<Option<T>> {
    // The root future runs between any two tasks, so that none runs on after a kill.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).event_interval(1).build().unwrap();
    let _spans = tracing::subscriber::set_default(tracing_subscriber::registry().with(SpanWatcher));
    let outcome = runtime.block_on(async {
        let kill_after = weather.kill_after_ms.map_or(Duration::MAX, Duration::from_millis);
        let killed = world(|world| world.start_process(weather));
        let outcome = tokio::select! {
            biased;
            () = killed.cancelled() => Ok(None),
            () = tokio::time::sleep(kill_after) => Ok(None),
            output = Box::pin(main) => Ok(Some(output)),
            () = tokio::time::sleep(LONGEST_LIFE) => Err(world(|world| format!("the run hangs: {:?}", world.process.last_stats))),
        };
        let outcome = outcome.map(|output| output.filter(|_| !killed.is_cancelled()));
        world(|world| world.end_process(matches!(outcome, Ok(None))));
        outcome
    });
    drop(runtime);
    world(|world| world.bury_process());
    outcome
}
