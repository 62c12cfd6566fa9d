//! A server's process: watched for its end, with the tail of its standard error kept.

use std::io;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::tool::Command;
use crate::tool::process::Process;

/// Enough for the end of a stack trace.
const TAIL_BYTES: usize = 1500;
/// How long a server has to exit by itself once its input is closed.
const GRACE: Duration = Duration::from_secs(1);
/// How long the pipes are still read after the process has ended.
const LINGER: Duration = Duration::from_millis(250);

/// Dropping it kills the process and its group.
pub(super) struct Child(Arc<Monitor>);

#[derive(Default)]
struct Monitor {
    stderr: Mutex<Vec<u8>>,
    status: Mutex<Option<ExitStatus>>,
    kill: CancellationToken,
    ended: CancellationToken,
}

impl Child {
    /// Cancels `lost` after the process has ended. Its output alone would not show that if a
    /// descendant that left the group holds the pipe.
    pub(super) fn start(command: &Command, lost: CancellationToken) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        let mut process = command.spawn()?;
        let not_connected = || io::Error::other("its streams are not connected");
        let stdin = process.child.stdin.take().ok_or_else(not_connected)?;
        let stdout = process.child.stdout.take().ok_or_else(not_connected)?;
        let stderr = process.child.stderr.take().ok_or_else(not_connected)?;
        let monitor = Arc::<Monitor>::default();
        tokio::spawn(Arc::clone(&monitor).run(process, stderr, lost));
        Ok((Self(monitor), (stdout, stdin)))
    }

    /// Gives the process a moment to end, kills it, and waits until it is gone.
    pub(super) async fn stop(&self) {
        self.wait_for_end(GRACE).await;
        self.0.kill.cancel();
        self.wait_for_end(GRACE).await;
    }

    /// How it ended and what it last wrote to standard error, to be appended to a message.
    pub(super) async fn exit_report(&self) -> String {
        self.wait_for_end(GRACE).await;
        let status = self.0.status.lock().map(|status| format!(" ({status})")).unwrap_or_default();
        match String::from_utf8_lossy(&self.0.stderr.lock()).trim() {
            "" => status,
            tail => format!("{status}; its standard error ends with:\n{tail}"),
        }
    }

    async fn wait_for_end(&self, time: Duration) {
        let _ = timeout(time, self.0.ended.cancelled()).await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.kill.cancel();
    }
}

impl Monitor {
    async fn run(self: Arc<Self>, process: Process, stderr: ChildStderr, lost: CancellationToken) {
        let mut reading = pin!(self.keep_tail(stderr));
        let mut waiting = pin!(self.wait(process));
        tokio::select! {
            () = &mut reading => waiting.await,
            () = &mut waiting => {
                // A descendant may keep the pipe open.
                let _ = timeout(LINGER, reading).await;
            }
        }
        self.ended.cancel();
        // Its last replies may still be in the pipe.
        sleep(LINGER).await;
        lost.cancel();
    }

    /// Waits for the process to end or be killed. Dropping `process` then kills the rest of its group.
    async fn wait(&self, mut process: Process) {
        match self.kill.run_until_cancelled(process.child.wait()).await {
            Some(status) => *self.status.lock() = status.ok(),
            None => {
                // It fails only if the process has just ended.
                let _ = process.child.kill().await;
            }
        }
    }

    /// Reads all the time, since a server blocks when this pipe is full.
    async fn keep_tail(&self, mut stderr: ChildStderr) {
        let mut chunk = vec![0; 64 << 10];
        while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
            let mut tail = self.stderr.lock();
            tail.extend_from_slice(&chunk[read.saturating_sub(TAIL_BYTES)..read]);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn start(script: &str, lost: &CancellationToken) -> (Child, (ChildStdout, ChildStdin)) {
        Child::start(&Command::new(["sh", "-c", script]).unwrap(), lost.clone()).unwrap()
    }

    #[tokio::test]
    async fn a_server_that_dies_leaves_its_status_and_the_end_of_a_flood() {
        let lost = CancellationToken::new();
        let (child, _pipes) = start("yes noise | head -c 1000000 >&2; echo no such folder >&2; exit 3", &lost);
        timeout(Duration::from_secs(30), lost.cancelled()).await.unwrap();
        let report = child.exit_report().await;
        assert!(report.starts_with(" (exit status: 3)") && report.ends_with("no such folder"), "{report}");
        assert!(report.len() < 2 * TAIL_BYTES);
    }

    #[tokio::test]
    async fn dropping_it_ends_a_server_that_ignores_its_input() {
        let (child, (mut stdout, _stdin)) = start("sleep 600; sleep 600", &CancellationToken::new());
        drop(child);
        timeout(Duration::from_secs(30), stdout.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}
