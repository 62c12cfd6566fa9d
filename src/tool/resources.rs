//! This process's own limits on descriptors, memory and processes, which are never a tool's failure.

use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ToolError;

/// Left for the standard streams, the async runtime, the store, and the files of tasks and results.
const RESERVED_DESCRIPTORS: usize = 32;
const POLL: Duration = Duration::from_millis(200);

/// The limit is the process's, so all runtimes share this count.
static DESCRIPTORS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// A part of the descriptors that calls may use, held until this is dropped.
#[derive(Debug)]
pub(super) struct Descriptors(usize);

impl Descriptors {
    /// Fails rather than waits, since the call counts as started from here on.
    pub(super) fn take(count: usize) -> Result<Self, ToolError> {
        let allowed = descriptors_allowed();
        let taken = DESCRIPTORS_IN_USE.try_update(Ordering::Relaxed, Ordering::Relaxed, |in_use| {
            // One call may always try, however low the limit is.
            if in_use == 0 || in_use + count <= allowed { Some(in_use + count) } else { None }
        });
        match taken {
            Ok(_) => Ok(Self(count)),
            Err(_) => Err(ToolError::not_started("other calls use all the file descriptors that tools may have")),
        }
    }

    /// Gives back all but `count`.
    pub(super) fn keep(&mut self, count: usize) {
        let surplus = self.0.saturating_sub(count);
        self.0 -= surplus;
        DESCRIPTORS_IN_USE.fetch_sub(surplus, Ordering::Relaxed);
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        self.keep(0);
    }
}

/// Waits until a call of any kind would get its descriptors, or for a minute.
pub(crate) async fn until_descriptors_are_free() {
    let deadline = Instant::now() + Duration::from_secs(60);
    while Descriptors::take(super::process::DESCRIPTORS_TO_START).is_err() && Instant::now() < deadline {
        sleep(POLL.mul_f64(0.5 + fastrand::f64())).await;
    }
}

/// A provider may use three quarters of the limit, so tools and the reserve share the fourth.
pub(super) fn descriptors_allowed() -> usize {
    #[cfg(unix)]
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let limit: Option<u64> = None;
    match limit.and_then(|limit| usize::try_from(limit / 4).ok()) {
        Some(quarter) => quarter.saturating_sub(RESERVED_DESCRIPTORS),
        None => usize::MAX,
    }
}

/// Whether `error`, or one of its causes, is a lack of descriptors, memory or processes.
pub(super) fn is_shortage(error: &(dyn Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        // `source` would pass over the error that this one wraps.
        return match error.get_ref() {
            Some(inner) => is_shortage(inner),
            None => has_shortage_code(error),
        };
    }
    error.source().is_some_and(is_shortage)
}

#[cfg(unix)]
fn has_shortage_code(error: &io::Error) -> bool {
    use rustix::io::Errno;

    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM | Errno::NOBUFS)
    )
}

#[cfg(not(unix))]
fn has_shortage_code(error: &io::Error) -> bool {
    // ERROR_TOO_MANY_OPEN_FILES, WSAEMFILE and WSAENOBUFS.
    error.kind() == io::ErrorKind::OutOfMemory || matches!(error.raw_os_error(), Some(4 | 10024 | 10055))
}

/// Whether next to no descriptors are free. The resolver and the loader of certificates do not say
/// when that is why they failed.
pub(super) fn is_out_of_descriptors() -> bool {
    /// More than one, since some may have come free since the failure.
    const PIPES: usize = 4;
    let pipes: io::Result<Vec<_>> = (0..PIPES).map(|_| io::pipe()).collect();
    pipes.is_err_and(|error| is_shortage(&error))
}

/// `error` with `context` before its text. A shortage stays as it is, so that it is still recognised.
pub(super) fn with_context(error: io::Error, context: &str) -> io::Error {
    if is_shortage(&error) {
        return error;
    }
    io::Error::other(format!("{context}: {error}"))
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot connect")]
    struct Wrapper(#[source] io::Error);

    #[test]
    fn a_shortage_is_found_however_it_is_wrapped() {
        let wrapped = |code: Errno| with_context(io::Error::other(Wrapper(code.into())), "while starting");
        for code in [Errno::MFILE, Errno::NFILE, Errno::AGAIN, Errno::NOMEM, Errno::NOBUFS] {
            assert!(is_shortage(&wrapped(code)), "{code}");
        }
        assert!(!is_shortage(&wrapped(Errno::CONNREFUSED)));
    }
}
