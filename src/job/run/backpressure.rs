//! Keeps the queues of tasks and of results short while their items are large.

use tokio::sync::mpsc::Sender;
use tokio::sync::mpsc::error::SendError;

/// An item waits until the queue would hold no more than this, if all its items were of that size.
const QUEUE_BYTES: u64 = 32 << 20;

/// Sends an item of about this many `bytes`, once the queue has room for it.
pub(super) async fn send<T>(queue: &Sender<T>, item: T, bytes: u64) -> Result<(), SendError<()>> {
    let longest = usize::try_from(QUEUE_BYTES / bytes.max(1)).unwrap_or(usize::MAX).clamp(1, queue.max_capacity());
    // Of the free places that it waits for, it uses one.
    if let Some(place) = queue.reserve_many(queue.max_capacity() - longest + 1).await?.next() {
        place.send(item);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_queue_takes_fewer_items_the_larger_they_are() {
        for (bytes, taken) in [(100, 64), (QUEUE_BYTES / 4, 4), (QUEUE_BYTES * 9, 1)] {
            let (queue, _receiver) = tokio::sync::mpsc::channel(64);
            assert_eq!((0..100).take_while(|_| send(&queue, (), bytes).now_or_never().is_some()).count(), taken);
        }
    }
}
