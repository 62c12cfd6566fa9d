//! Bounds the bytes that live tasks and their requests hold, as `concurrency` bounds their number.

/// A task or request up to this size is not counted, since the concurrency already bounds the sum of those.
const UNCOUNTED_BYTES: u64 = 64 << 10;

/// The estimated memory of one request and of its task, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// The conversation, which stays in memory while the task is live.
    pub(crate) task: u64,
    /// The attachments, which are in memory only while the request is being sent.
    pub(crate) request: u64,
}

#[derive(Debug)]
pub(super) struct MemoryAllowance {
    limit: u64,
    used: u64,
}

impl MemoryAllowance {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, used: 0 }
    }

    /// Something larger than the whole limit runs alone.
    pub(super) fn has_room_for(&self, bytes: u64) -> bool {
        counted(bytes) == 0 || self.used == 0 || self.used + counted(bytes) <= self.limit
    }

    pub(super) fn take(&mut self, bytes: u64) {
        self.used += counted(bytes);
    }

    pub(super) fn release(&mut self, bytes: u64) {
        self.used -= counted(bytes);
    }
}

fn counted(bytes: u64) -> u64 {
    bytes.saturating_sub(UNCOUNTED_BYTES)
}
