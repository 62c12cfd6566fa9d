//! Where blocking work runs.
//!
//! In a simulation it all runs on the one thread of the seed instead, so that the order of events
//! follows from the seed, and virtual time does not pass while a disk is waited for.

use std::io;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinError;

/// Runs `work` on a thread of its own, where it may block. The receiver gets its output, unless it panics.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl Future<Output = T> + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let (sender, output) = oneshot::channel();
    let work = async { drop(sender.send(work.await)) };
    #[cfg(all(test, feature = "server"))]
    if crate::simulation::is_active() {
        tokio::spawn(work);
        return Ok(output);
    }
    std::thread::Builder::new().name(name.to_owned()).spawn(|| futures_executor::block_on(work))?;
    Ok(output)
}

/// Pauses work that was started with [`spawn`].
pub(crate) async fn sleep(pause: Duration) {
    #[cfg(all(test, feature = "server"))]
    if crate::simulation::is_active() {
        return tokio::time::sleep(pause).await;
    }
    std::thread::sleep(pause);
}

/// Runs a short piece of blocking work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
    #[cfg(all(test, feature = "server"))]
    if crate::simulation::is_active() {
        tokio::task::yield_now().await;
        return Ok(work());
    }
    tokio::task::spawn_blocking(work).await
}
