//! A child process and its descendants, which are a process group on Unix and a job object on Windows.

use std::io;
use std::process::{ExitStatus, Stdio};

#[cfg(unix)]
use process_wrap::tokio::ProcessGroup;
use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
#[cfg(windows)]
use process_wrap::tokio::{CreationFlags, JobObject};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

/// The console does not pass Ctrl-C on to a process that is started with this flag.
#[cfg(windows)]
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

/// A running child with its three streams piped. Dropping it kills the whole tree, and tokio reaps the child.
///
/// Drop it soon after the child has been waited for: the id of an empty group may be given out again.
#[derive(Debug)]
pub(crate) struct ProcessTree {
    child: Box<dyn ChildWrapper>,
    /// Kept apart, since `child` forgets its id once it is reaped.
    #[cfg(unix)]
    id: Option<rustix::process::Pid>,
    /// False once the tree has been killed or released.
    is_ours: bool,
}

impl ProcessTree {
    /// Starts `command` out of the reach of Ctrl-C, so that a graceful stop can wait for it.
    pub(crate) fn spawn(command: Command) -> io::Result<Self> {
        let mut command = CommandWrap::from(command);
        // On Windows this also ends the tree if we are killed.
        command.wrap(KillOnDrop);
        #[cfg(unix)]
        command.wrap(ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(JobObject).wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP));
        Self::spawn_wrapped(command)
    }

    /// Starts a `command` that may ask for a password on the terminal, and whose descendants may be
    /// [released](Self::release).
    ///
    /// On Unix only our own process group can read the terminal. So if there is one, the tree is the child alone.
    pub(crate) fn spawn_interactive(command: Command) -> io::Result<Self> {
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        if std::fs::File::open("/dev/tty").is_err() {
            command.wrap(ProcessGroup::leader());
        }
        #[cfg(windows)]
        command.wrap(JobObject);
        Self::spawn_wrapped(command)
    }

    fn spawn_wrapped(mut command: CommandWrap) -> io::Result<Self> {
        command.command_mut().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn()?;
        Ok(Self {
            #[cfg(unix)]
            id: child.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)),
            child,
            is_ours: true,
        })
    }

    /// The child's streams, which can be taken once.
    pub(crate) fn take_streams(&mut self) -> io::Result<(ChildStdin, ChildStdout, ChildStderr)> {
        match (self.child.stdin().take(), self.child.stdout().take(), self.child.stderr().take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((stdin, stdout, stderr)),
            _ => Err(io::Error::other("the program's streams are not connected")),
        }
    }

    /// Waits for the child alone. The wrapper around it would wait for its descendants too.
    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.inner_mut().wait().await
    }

    /// Sends the group SIGTERM and waits until it is empty, which the caller must bound. Without
    /// signals it returns at once.
    pub(crate) async fn terminate(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.id {
            let _ = self.child.signal(libc::SIGTERM);
            let _ = self.wait().await;
            // A launcher such as `npx` may end before the program that it started.
            while rustix::process::test_kill_process_group(group).is_ok() {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        }
    }

    pub(crate) fn kill(&mut self) {
        if std::mem::take(&mut self.is_ours) {
            // Both fail only if there is nothing left to kill. The second is for a child that has left its group.
            let _ = self.child.start_kill();
            let _ = self.child.inner_mut().start_kill();
        }
    }

    /// Leaves running what a child that has ended has started, such as a password manager's agent.
    pub(crate) fn release(mut self) {
        self.is_ours = false;
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.kill();
    }
}
