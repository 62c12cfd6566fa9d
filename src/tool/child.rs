//! A long-lived process, such as an MCP server or a Python worker: watched for its end, with the tail of its standard error kept.

use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::program::ProcessTree;
use crate::tool::tail::Tail;
use crate::tool::{Command, ToolError};

/// How long a server has to exit by itself once its input is closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// How long it has between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);
/// How long the pipes are still read after the process has ended.
const LINGER: Duration = Duration::from_millis(250);

/// Dropping it ends the process and its descendants.
pub(super) struct Child(Arc<Monitor>);

#[derive(Default)]
struct Monitor {
    stderr: Tail,
    /// Set only if the process ended by itself.
    status: Mutex<Option<ExitStatus>>,
    terminate: CancellationToken,
    ended: CancellationToken,
}

impl Child {
    /// Cancels `lost` after the process has ended. Its output alone would not show that if a
    /// descendant that left the group holds the pipe.
    pub(super) async fn start(
        command: &Command,
        lost: CancellationToken,
    ) -> Result<(Self, (ChildStdout, ChildStdin)), ToolError> {
        let mut process = command.spawn().await?;
        let (stdin, stdout, stderr) = process.take_streams()?;
        let monitor = Arc::<Monitor>::default();
        tokio::spawn(Arc::clone(&monitor).run(process, stderr, lost));
        Ok((Self(monitor), (stdout, stdin)))
    }

    pub(super) fn stderr(&self) -> &Tail {
        &self.0.stderr
    }

    /// Gives the process a moment to end, terminates it, and waits until it is gone.
    pub(super) async fn stop(&self) {
        self.wait_for_end(EXIT_GRACE).await;
        self.0.terminate.cancel();
        self.wait_for_end(TERM_GRACE + EXIT_GRACE).await;
    }

    /// Ends the process without waiting for it.
    pub(super) fn terminate(&self) {
        self.0.terminate.cancel();
    }

    /// How the process ended, if it does so within a moment. Its standard error has then been read.
    pub(super) async fn exit_status(&self) -> Option<ExitStatus> {
        self.wait_for_end(EXIT_GRACE).await;
        *self.0.status.lock()
    }

    async fn wait_for_end(&self, time: Duration) {
        let _ = timeout(time, self.0.ended.cancelled()).await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.terminate.cancel();
    }
}

impl Monitor {
    async fn run(self: Arc<Self>, process: ProcessTree, stderr: ChildStderr, lost: CancellationToken) {
        let mut reading = pin!(self.stderr.follow(stderr));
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

    /// Waits for the process to end or be ended. Dropping `process` then kills the rest of its tree.
    async fn wait(&self, mut process: ProcessTree) {
        match self.terminate.run_until_cancelled(process.wait()).await {
            Some(status) => *self.status.lock() = status.ok(),
            None => {
                let _ = timeout(TERM_GRACE, process.terminate()).await;
                process.kill();
                let _ = process.wait().await;
            }
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    async fn start(script: &str, lost: &CancellationToken) -> (Child, (ChildStdout, ChildStdin)) {
        Child::start(&Command::new(["sh", "-c", script]).unwrap(), lost.clone()).await.unwrap()
    }

    #[tokio::test]
    async fn a_server_that_dies_leaves_its_status_and_the_end_of_a_flood() {
        let lost = CancellationToken::new();
        let (child, _pipes) = start("yes noise | head -c 1000000 >&2; echo no such folder >&2; exit 3", &lost).await;
        timeout(Duration::from_secs(30), lost.cancelled()).await.unwrap();
        assert_eq!(child.exit_status().await.unwrap().code(), Some(3));
        let stderr = child.stderr().since(0);
        assert!(stderr.ends_with(b"no such folder\n") && stderr.len() < 100_000);
    }

    #[tokio::test]
    async fn a_server_behind_a_launcher_gets_sigterm_and_is_killed_if_it_stays() {
        let server = r#"(trap "echo tidied" TERM; echo; while :; do sleep 0.1; done) & wait"#;
        let (child, (mut stdout, _stdin)) = start(server, &CancellationToken::new()).await;
        stdout.read_u8().await.unwrap();
        child.stop().await;
        let mut said = String::new();
        timeout(Duration::from_secs(30), stdout.read_to_string(&mut said)).await.unwrap().unwrap();
        assert_eq!(said, "tidied\n");
    }

    #[tokio::test]
    async fn dropping_it_ends_a_server_that_ignores_its_input() {
        let (child, (mut stdout, _stdin)) = start("sleep 600; sleep 600", &CancellationToken::new()).await;
        drop(child);
        timeout(Duration::from_secs(30), stdout.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}
