//! Confines a command to chosen folders, with the kernel's help.

#[cfg(all(target_os = "linux", target_endian = "little"))]
mod files;
#[cfg(all(target_os = "linux", target_endian = "little"))]
mod linux;
#[cfg(all(target_os = "linux", target_endian = "little"))]
mod syscalls;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use super::resources::with_context;

/// What a [`Command`](super::Command) and all its descendants may do.
///
/// By default that is to read the system's programs and libraries, and little else: no other file,
/// no network, no signal to a process outside, no way out of the process group that a timeout
/// kills. The kernel does not guard the metadata of files, so a command can still see that a file
/// exists and change the mode or times of one that the user owns. `docs/sandbox.md` has the full list.
///
/// It needs Linux 6.12 or later with Landlock. Anywhere else the command refuses to run.
///
/// ```
/// use regie::tool::{Command, Sandbox};
///
/// let sandbox = Sandbox::default().read(["convert.py", "data"]).write(["out"]).max_memory(512 << 20);
/// let command = Command::new(["python3", "convert.py"])?.sandbox(sandbox);
/// # Ok::<(), regie::tool::SetupError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sandbox {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    network: bool,
    max_memory: Option<u64>,
    max_processes: Option<u64>,
    max_file_size: Option<u64>,
}

impl Sandbox {
    /// Lets it read and run these files, and everything in these folders. They must exist.
    pub fn read<P: Into<PathBuf>>(mut self, paths: impl IntoIterator<Item = P>) -> Self {
        self.read.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Lets it read, run and change these files, and create or delete anything in these folders.
    /// They must exist.
    pub fn write<P: Into<PathBuf>>(mut self, paths: impl IntoIterator<Item = P>) -> Self {
        self.write.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Lets it use IPv4 and IPv6, to any address, this machine's included. Default: false.
    pub fn network(mut self, allowed: bool) -> Self {
        self.network = allowed;
        self
    }

    /// Bounds the heap and other private, writable memory of each process (`RLIMIT_DATA`).
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.max_memory = Some(bytes);
        self
    }

    /// Refuses it a new process or thread while the user has this many, in the sandbox or outside
    /// (`RLIMIT_NPROC`). The kernel exempts root, so as root the command refuses to run.
    pub fn max_processes(mut self, processes: u64) -> Self {
        self.max_processes = Some(processes);
        self
    }

    /// Bounds the size of each file that it writes (`RLIMIT_FSIZE`).
    pub fn max_file_size(mut self, bytes: u64) -> Self {
        self.max_file_size = Some(bytes);
        self
    }

    /// Has `command` enter the sandbox as it starts. Relative paths start at `dir`.
    pub(super) fn confine(&self, command: &mut tokio::process::Command, dir: &Path) -> io::Result<()> {
        let confined: io::Result<()> = cfg_select! {
            all(target_os = "linux", target_endian = "little") => { linux::confine(self, command, dir) }
            _ => {{
                let _ = (command, dir, &self.read, &self.write, self.network);
                let _ = (self.max_memory, self.max_processes, self.max_file_size);
                Err(io::Error::other("it needs Linux on x86-64, AArch64 or RISC-V"))
            }}
        };
        confined.map_err(|error| with_context(error, "the sandbox cannot be enforced"))
    }
}
