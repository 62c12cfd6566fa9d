//! The time of day, as records and stores hold it.

pub(crate) fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
