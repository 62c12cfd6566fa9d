//! A child process whose descendants are killed with it.

use std::io;
use std::pin::pin;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::sync::oneshot;

use super::resources::{Descriptors, is_shortage};
use super::scratch::FilesLost;
use super::tail::Tail;
use super::{MAX_OUTPUT_BYTES, ToolError};
use crate::limit::Symptom;

/// Both ends of three pipes and of the one that reports a failed `exec`, the sandbox's rules, and a pidfd.
pub(super) const DESCRIPTORS_TO_START: usize = 10;
/// Our ends of the three pipes, and the pidfd.
const DESCRIPTORS_TO_RUN: usize = 4;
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

/// How much of a program's standard error is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stderr {
    End,
    /// All of it, with the same bound as standard output.
    Whole,
}

/// Runs the command that `prepare` makes, for one call.
pub(super) async fn run(
    program: &str,
    prepare: impl FnOnce() -> io::Result<tokio::process::Command> + Send + 'static,
    input: &[u8],
    stderr: Stderr,
) -> Result<Output, ToolError> {
    let mut descriptors = Descriptors::take(DESCRIPTORS_TO_START)?;
    let process = Process::start(prepare).await.map_err(|error| start_failure(program, &error))?;
    descriptors.keep(DESCRIPTORS_TO_RUN);
    // The program is killed on an error here, at whatever point of its work.
    process.finish(input, stderr).await.map_err(ToolError::outcome_unknown)
}

async fn read_whole(pipe: impl AsyncRead + Unpin, bytes: &mut Vec<u8>) -> Result<(), ToolError> {
    if pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(bytes).await? > MAX_OUTPUT_BYTES {
        return Err(ToolError::new(format!("the output is larger than {} MiB", MAX_OUTPUT_BYTES >> 20)));
    }
    Ok(())
}

pub(super) fn start_failure(program: &str, error: &io::Error) -> ToolError {
    let message = format!("cannot start `{program}`: {error}");
    if is_shortage(error) {
        return ToolError::not_started(message);
    }
    match error.kind() {
        _ if error.get_ref().is_some_and(|cause| cause.is::<FilesLost>()) => ToolError::new(message),
        // These are the fault of this one call.
        io::ErrorKind::ArgumentListTooLong | io::ErrorKind::InvalidInput => ToolError::new(message),
        _ => ToolError::new(message).turned_away(Symptom::Unreachable),
    }
}

impl Process {
    /// Starts the command that `prepare` makes. Both steps block, so they run off the async threads.
    pub(super) async fn start(
        prepare: impl FnOnce() -> io::Result<tokio::process::Command> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, started) = oneshot::channel();
        tokio::task::spawn_blocking(move || match prepare() {
            // The caller has left, so nothing is started.
            Ok(_) if sender.is_closed() => {}
            prepared => {
                let _ = sender.send(prepared.and_then(|mut command| Self::spawn(&mut command)));
            }
        });
        started.await.map_err(|_| io::Error::other("its start was interrupted"))?
    }

    /// Starts `command` with all three streams piped.
    fn spawn(command: &mut tokio::process::Command) -> io::Result<Self> {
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
    async fn finish(mut self, input: &[u8], wanted: Stderr) -> Result<Output, ToolError> {
        let not_connected = || ToolError::new("the command's streams are not connected");
        let mut stdin_pipe = self.child.stdin.take().ok_or_else(not_connected)?;
        let stdout_pipe = self.child.stdout.take().ok_or_else(not_connected)?;
        let stderr_pipe = self.child.stderr.take().ok_or_else(not_connected)?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let tail = Tail::default();
        let status = {
            let write_stdin = async move {
                // A child is free to ignore its input.
                let _ = stdin_pipe.write_all(input).await;
                Ok(())
            };
            let read_stdout = read_whole(stdout_pipe, &mut stdout);
            let read_stderr = async {
                if wanted == Stderr::Whole {
                    return read_whole(stderr_pipe, &mut stderr).await;
                }
                tail.follow(stderr_pipe).await;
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
        Ok(Output { status, stdout, stderr: if wanted == Stderr::Whole { stderr } else { tail.since(0) } })
    }

    /// Sends the group SIGTERM and waits until it is empty, which the caller must bound. Without
    /// signals it returns at once.
    pub(super) async fn terminate(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.group {
            use rustix::process::{Signal, kill_process_group, test_kill_process_group};

            let _ = kill_process_group(group, Signal::TERM);
            let _ = self.child.wait().await;
            // A launcher such as `npx` may end before the program that it started.
            while test_kill_process_group(group).is_ok() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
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
