//! A tool's program: its start, and for one call its input and output.

use std::io;
use std::pin::pin;
use std::process::Output;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use super::resources::{Descriptors, is_shortage};
use super::scratch::FilesLost;
use super::tail::Tail;
use super::{MAX_OUTPUT_BYTES, ToolError};
use crate::limit::Symptom;
use crate::program::ProcessTree;

/// Both ends of three pipes and of the one that reports a failed `exec`, the sandbox's rules, and a pidfd.
pub(super) const DESCRIPTORS_TO_START: usize = 10;
/// Our ends of the three pipes, and the pidfd.
const DESCRIPTORS_TO_RUN: usize = 4;
/// How long the pipes are still read once the child has ended. Only a descendant that left the
/// process group keeps them open that long.
const LINGER: Duration = Duration::from_millis(250);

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
    let process = start(prepare).await.map_err(|error| start_failure(program, &error))?;
    descriptors.keep(DESCRIPTORS_TO_RUN);
    // The program is killed on an error here, at whatever point of its work.
    finish(process, input, stderr).await.map_err(ToolError::outcome_unknown)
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

/// Starts the command that `prepare` makes. Both steps block, so they run off the async threads.
pub(super) async fn start(
    prepare: impl FnOnce() -> io::Result<tokio::process::Command> + Send + 'static,
) -> io::Result<ProcessTree> {
    let (sender, started) = oneshot::channel();
    tokio::task::spawn_blocking(move || match prepare() {
        // The caller has left, so nothing is started.
        Ok(_) if sender.is_closed() => {}
        prepared => {
            let _ = sender.send(prepared.and_then(ProcessTree::spawn));
        }
    });
    started.await.map_err(|_| io::Error::other("its start was interrupted"))?
}

/// Gives the child `input` and collects what it writes until it ends.
async fn finish(mut process: ProcessTree, input: &[u8], wanted: Stderr) -> Result<Output, ToolError> {
    let (mut stdin_pipe, stdout_pipe, stderr_pipe) = process.take_streams()?;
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
                process.wait().await?
            }
            status = process.wait() => {
                process.kill();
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
