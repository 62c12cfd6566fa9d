//! The timeout of one attempt at a call. A handler can keep its waits for a process out of it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, sleep};

tokio::task_local! {
    static CLOCK: Cell<Clock>;
}

#[derive(Clone, Copy)]
enum Clock {
    Running {
        since: Instant,
    },
    /// The handler is polled once more, and may stop the clock to gain time.
    Expired {
        since: Instant,
    },
    Stopped,
}

/// Runs `attempt` for at most `limit`, and says how long its clock ran.
pub(crate) fn within<T>(
    limit: Duration,
    attempt: impl Future<Output = T>,
) -> impl Future<Output = (Option<T>, Duration)> {
    let mut armed_for = Instant::now();
    CLOCK.scope(Cell::new(Clock::Running { since: armed_for }), async move {
        let mut attempt = pin!(attempt);
        let mut timer = pin!(sleep(limit));
        let output = poll_fn(|context| {
            loop {
                if let Poll::Ready(output) = attempt.as_mut().poll(context) {
                    return Poll::Ready(Some(output));
                }
                let since = match CLOCK.with(Cell::get) {
                    Clock::Running { since } => since,
                    Clock::Expired { .. } => return Poll::Ready(None),
                    Clock::Stopped => return Poll::Pending,
                };
                if since != armed_for {
                    armed_for = since;
                    timer.set(sleep(limit));
                }
                ready!(timer.as_mut().poll(context));
                set(Clock::Expired { since });
            }
        })
        .await;
        match CLOCK.with(Cell::get) {
            Clock::Running { since } | Clock::Expired { since } => (output, since.elapsed()),
            Clock::Stopped => (output, Duration::ZERO),
        }
    })
}

/// Awaits something that the call needs before it can begin, and then gives the call its whole time. `wait` must have
/// a bound of its own.
pub(super) async fn start_after<T>(wait: impl Future<Output = T>) -> T {
    set(Clock::Stopped);
    let output = wait.await;
    set(Clock::Running { since: Instant::now() });
    output
}

/// Awaits `work` without ending the call, whose time may be up. `work` must have a bound of its own.
pub(super) async fn overtime<T>(work: impl Future<Output = T>) -> T {
    let before = CLOCK.try_with(|clock| clock.replace(Clock::Stopped));
    let output = work.await;
    if let Ok(before) = before {
        set(before);
    }
    output
}

/// Resolves when the call's time is up. Unless the handler then enters [`overtime`], its next wait ends the call.
pub(super) async fn expired() {
    // It needs no waker, since `within` polls the handler when the time is up.
    let has_expired = || matches!(CLOCK.try_with(Cell::get), Ok(Clock::Expired { .. }));
    poll_fn(|_| if has_expired() { Poll::Ready(()) } else { Poll::Pending }).await;
}

/// A handler that is called outside a runtime has no clock.
fn set(state: Clock) {
    let _ = CLOCK.try_with(|clock| clock.set(state));
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_wait_before_the_call_does_not_count() {
        let call = |time| async move {
            start_after(sleep(SECOND * 60)).await;
            sleep(time).await;
        };
        assert_eq!(within(SECOND * 2, call(SECOND)).await, (Some(()), SECOND));
        assert_eq!(within(SECOND * 2, call(SECOND * 3)).await, (None, SECOND * 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_handler_can_tidy_up_once_its_time_is_up() {
        let call = async {
            expired().await;
            overtime(sleep(SECOND)).await;
            pending::<()>().await;
        };
        assert_eq!(within(SECOND, call).await, (None, SECOND * 2));
    }
}
