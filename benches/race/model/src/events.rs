//! The body of a streamed reply.

use crate::{Counted, Server};
use bytes::Bytes;
use hyper::body::{Body, Frame};
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::time::{Interval, MissedTickBehavior, interval_at};

/// One body frame per server-sent event.
pub struct Events {
    left: std::vec::IntoIter<String>,
    pace: Option<Interval>,
    server: &'static Server,
    _in_flight: Counted<'static>,
}

impl Events {
    pub fn new(events: Vec<String>, pace: Option<Interval>, server: &'static Server, flight: Counted<'static>) -> Self {
        Self { left: events.into_iter(), pace, server, _in_flight: flight }
    }
}

/// Ticks for the reply to request number `request`. Replies take the milliseconds of a period in turn,
/// so that events are spread evenly however a runner bunches its requests.
pub fn pace(period_ms: u64, epoch: Instant, request: u64) -> Interval {
    let next_period = (epoch.elapsed().as_millis() as u64 / period_ms + 1) * period_ms;
    let start = epoch + Duration::from_millis(next_period + request % period_ms);
    let mut ticks = interval_at(start.into(), Duration::from_millis(period_ms));
    // Catching up would put several events of a reply into one write.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

impl Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.left.len() > 0
            && let Some(pace) = &mut self.pace
        {
            ready!(pace.poll_tick(cx));
        }
        Poll::Ready(self.left.next().map(|event| Ok(Frame::data(event.into()))))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.server.stats.unsent_events.fetch_add(self.left.len() as u64, Relaxed);
        self.server.replied();
    }
}
