//! The time of day, as records and stores hold it.

pub(crate) fn unix_millis() -> u64 {
    #[cfg(all(test, feature = "server"))]
    if let Some(now) = crate::simulation::unix_millis() {
        return now;
    }
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
