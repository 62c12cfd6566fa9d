//! A child process that cannot hang a test or outlive it.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Only a test that is failing waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);

pub struct Process {
    child: Child,
    // Files, because a pipe fills up, and stays open while any descendant lives.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    /// None if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command, input: &str) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
        thread::spawn(move || stdin.write_all(input.as_bytes()));
        Self { child, stdout, stderr }
    }

    /// Lets it run until the condition holds, which it must live to see.
    #[track_caller]
    pub fn until(mut self, what: &str, mut condition: impl FnMut() -> bool) -> Self {
        poll(|| condition() || self.has_exited());
        assert!(condition(), "waited in vain for {what}: {}", self.output().stderr);
        self
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another process's.
        if !self.has_exited() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// As `kill -9`. Dropping it does the same.
    pub fn kill(self) {}

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        assert!(poll(|| self.has_exited()), "the process did not exit: {}", self.output().stderr);
        self.output()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let output = self.finish();
        assert_eq!(output.code, Some(code), "wrong exit code after:\n{:.4000}", output.stderr);
        output
    }

    /// What it has printed so far.
    pub(super) fn output(&mut self) -> Output {
        let read = |file: &NamedTempFile| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        let code = self.child.try_wait().unwrap().and_then(|status| status.code());
        Output { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(condition), "waited in vain for {what}");
}

fn poll(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if condition() {
            return true;
        }
        thread::sleep(Duration::from_millis(5));
    }
    false
}
