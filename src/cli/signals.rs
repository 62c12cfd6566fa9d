//! SIGINT, SIGTERM and SIGHUP: the first asks for a graceful stop, and the second leaves at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;

use super::Exit;
use super::terminal::{clear_bar, say};
use crate::job::{JobError, Result};

const SIGHUP: u8 = 1;
const SIGINT: u8 = 2;
#[cfg(unix)]
const SIGTERM: u8 = 15;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Two seconds, which is longer than a run takes to give up on its output by itself.
const STALLED_LOOKS_TO_LEAVE: u32 = 20;

static SECOND_SIGNAL: SetOnce<u8> = SetOnce::const_new();

/// Waits for the signal that means "leave at once".
pub(super) async fn second_signal() -> Exit {
    let number = *SECOND_SIGNAL.wait().await;
    clear_bar();
    Exit::Signal(number)
}

/// The first signal, which asks for a graceful stop. The second is for [`second_signal`].
#[derive(Clone, Default)]
pub(super) struct Signals(Arc<SetOnce<u8>>);

impl Signals {
    pub(super) fn watch() -> Result<Self> {
        let mut listener = Listener::new().map_err(JobError::new)?;
        let signals = Self::default();
        let first = Arc::clone(&signals.0);
        tokio::spawn(async move {
            let _ = first.set(listener.next().await);
            // Standard error may be stalled, which must not hold up the tasks that act on the signal.
            let message = "Stopping once what is in flight has finished. Interrupt again to leave at once.";
            tokio::task::block_in_place(|| say(message));
            // One closed terminal may send several, from the shell and from the kernel.
            let mut second = listener.next().await;
            while second == SIGHUP {
                second = listener.next().await;
            }
            let _ = SECOND_SIGNAL.set(second);
        });
        Ok(signals)
    }

    /// Takes the end of `gone` for a hangup. It is never a second signal.
    pub(super) fn hang_up_after(&self, gone: impl Future<Output = ()> + Send + 'static) {
        let first = Arc::clone(&self.0);
        tokio::spawn(async move {
            gone.await;
            let _ = first.set(SIGHUP);
        });
    }

    pub(super) async fn first(&self) -> Exit {
        Exit::Signal(*self.0.wait().await)
    }

    pub(super) fn on_first(&self, stop: impl FnOnce() + Send + 'static) {
        let signals = self.clone();
        tokio::spawn(async move {
            signals.first().await;
            stop();
        });
    }

    /// Once `grace` has passed since the first signal, ends the process if it is stuck writing to a pipe that nobody
    /// reads. The runtime has saved its tasks by then.
    pub(super) fn leave_if_unread_after(&self, grace: Duration) {
        let signals = self.clone();
        tokio::spawn(async move {
            let exit = signals.first().await;
            tokio::time::sleep(grace).await;
            let mut stalled_looks = 0;
            while stalled_looks < STALLED_LOOKS_TO_LEAVE {
                tokio::time::sleep(LOOK_INTERVAL).await;
                stalled_looks = if is_output_full() { stalled_looks + 1 } else { 0 };
            }
            std::process::exit(exit.code().into());
        });
    }

    /// The exit of a command that was interrupted, or else `otherwise`.
    pub(super) fn exit_or(&self, otherwise: Exit) -> Exit {
        match self.0.get() {
            Some(&number) => Exit::Signal(number),
            None => otherwise,
        }
    }
}

#[cfg(unix)]
struct Listener {
    interrupt: tokio::signal::unix::Signal,
    terminate: tokio::signal::unix::Signal,
    /// `None` if it was ignored at the start, as under `nohup`.
    hangup: Option<tokio::signal::unix::Signal>,
    /// With SIGXFSZ handled, a write beyond the file size limit is an error and does not kill the process.
    _file_too_large: tokio::signal::unix::Signal,
}

#[cfg(unix)]
impl Listener {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: if is_ignored(libc::SIGHUP) { None } else { Some(signal(SignalKind::hangup())?) },
            _file_too_large: signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
        })
    }

    async fn next(&mut self) -> u8 {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => SIGINT,
            _ = self.terminate.recv() => SIGTERM,
            Some(()) = hangup => SIGHUP,
        }
    }
}

#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: `sigaction` is plain data, for which all zeroes are a valid value.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: With no new action the call changes nothing, and only writes the present one to `action`.
    let status = unsafe { libc::sigaction(signal, std::ptr::null(), &raw mut action) };
    status == 0 && action.sa_sigaction == libc::SIG_IGN
}

/// Whether a write to standard output or standard error would block.
#[cfg(unix)]
fn is_output_full() -> bool {
    [libc::STDOUT_FILENO, libc::STDERR_FILENO].into_iter().any(|fd| {
        let mut request = libc::pollfd { fd, events: libc::POLLOUT, revents: 0 };
        // SAFETY: The pointer is to one valid `pollfd`, and a timeout of zero returns at once.
        unsafe { libc::poll(&raw mut request, 1, 0) == 0 }
    })
}

#[cfg(not(unix))]
fn is_output_full() -> bool {
    false
}

#[cfg(not(unix))]
struct Listener;

#[cfg(not(unix))]
impl Listener {
    fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) -> u8 {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending::<()>().await;
        }
        SIGINT
    }
}
