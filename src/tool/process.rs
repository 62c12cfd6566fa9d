//! A child process whose descendants are killed with it.

use std::io;
use std::pin::pin;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::{MAX_OUTPUT_BYTES, ToolError};

/// Only the start of standard error is ever shown. The rest is read and dropped.
const STDERR_BYTES: u64 = 64 << 10;
/// How long the pipes are still read once the child has ended. Only a descendant that left the
/// process group keeps them open that long.
const LINGER: Duration = Duration::from_millis(250);

/// A running child that leads a process group. Dropping it kills the group, and tokio reaps the child.
///
/// Drop it soon after the child has been waited for: the id of an empty group may be given out again.
#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) child: Child,
    /// Kept apart, since `child` forgets its id once it is reaped.
    #[cfg(unix)]
    group: Option<rustix::process::Pid>,
}

impl Process {
    /// Starts `command` with all three streams piped.
    pub(super) fn spawn(command: &mut tokio::process::Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        #[cfg(unix)]
        command.process_group(0);
        let child = command.spawn()?;
        Ok(Self {
            #[cfg(unix)]
            group: child.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)),
            child,
        })
    }

    /// Gives the child `input` and collects what it writes until it ends.
    pub(super) async fn finish(mut self, input: &[u8]) -> Result<Output, ToolError> {
        let not_connected = || ToolError::new("the command's streams are not connected");
        let mut stdin_pipe = self.child.stdin.take().ok_or_else(not_connected)?;
        let stdout_pipe = self.child.stdout.take().ok_or_else(not_connected)?;
        let mut stderr_pipe = self.child.stderr.take().ok_or_else(not_connected)?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let status = {
            let write_stdin = async move {
                // A child is free to ignore its input.
                let _ = stdin_pipe.write_all(input).await;
                Ok(())
            };
            let read_stdout = async {
                if stdout_pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut stdout).await? > MAX_OUTPUT_BYTES {
                    return Err(ToolError::new(format!("the output is larger than {} MiB", MAX_OUTPUT_BYTES >> 20)));
                }
                Ok(())
            };
            let read_stderr = async {
                (&mut stderr_pipe).take(STDERR_BYTES).read_to_end(&mut stderr).await?;
                tokio::io::copy(&mut stderr_pipe, &mut tokio::io::sink()).await?;
                Ok(())
            };
            let mut streams = pin!(futures::future::try_join3(write_stdin, read_stdout, read_stderr));
            tokio::select! {
                closed = &mut streams => {
                    closed?;
                    self.child.wait().await?
                }
                status = self.child.wait() => {
                    self.kill_group();
                    tokio::select! {
                        biased;
                        closed = streams => {
                            closed?;
                        }
                        () = tokio::time::sleep(LINGER) => {}
                    }
                    status?
                }
            }
        };
        Ok(Output { status, stdout, stderr })
    }

    fn kill_group(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.group.take() {
            // The group is usually empty by now.
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
    }
}
