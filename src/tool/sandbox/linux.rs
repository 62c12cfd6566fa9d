//! Puts a child into the sandbox, between `fork` and `exec`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use libc::{c_long, c_uint};
use rustix::process::{Resource, Rlimit, getrlimit, getuid, setrlimit};
use seccompiler::BpfProgram;

use super::{Sandbox, files, syscalls};

/// `_LINUX_CAPABILITY_VERSION_3`, which libc does not name.
const CAPABILITY_VERSION: u32 = 0x2008_0522;

pub(super) fn confine(sandbox: &Sandbox, command: &mut tokio::process::Command, dir: &Path) -> io::Result<()> {
    if sandbox.max_processes.is_some() && getuid().is_root() {
        return Err(io::Error::other("the kernel does not apply `max_processes` to root; run as another user"));
    }
    let wanted_limits = [
        (Resource::Data, sandbox.max_memory),
        (Resource::Nproc, sandbox.max_processes),
        (Resource::Fsize, sandbox.max_file_size),
        // A dump may be written by a handler that runs outside the sandbox.
        (Resource::Core, Some(0)),
    ];
    let mut limits = Vec::new();
    for (resource, wanted) in wanted_limits {
        let Some(wanted) = wanted else { continue };
        let limit = wanted.min(getrlimit(resource).maximum.unwrap_or(u64::MAX));
        limits.push((resource, Rlimit { current: Some(limit), maximum: Some(limit) }));
    }
    let prepared = Prepared {
        ruleset: files::ruleset(sandbox, dir)?,
        filter: syscalls::filter(sandbox.network)
            .map_err(|error| io::Error::other(format!("no seccomp filter: {error}")))?,
        limits,
    };
    // SAFETY: `enter` only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.pre_exec(move || prepared.enter()) };
    Ok(())
}

/// All that needs the allocator, made before the fork.
struct Prepared {
    ruleset: OwnedFd,
    filter: BpfProgram,
    limits: Vec<(Resource, Rlimit)>,
}

impl Prepared {
    fn enter(&self) -> io::Result<()> {
        for &(resource, limit) in &self.limits {
            setrlimit(resource, limit)?;
        }
        // This also sets `no_new_privs`, which Landlock requires, and which keeps `exec` from giving
        // root its capabilities back.
        seccompiler::apply_filter(&self.filter).map_err(|_| io::Error::last_os_error())?;

        let succeeded = |result: c_long| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        let mut this_process = [CAPABILITY_VERSION, 0];
        let no_capabilities = [0_u32; 6];
        // SAFETY: the arrays have the layout of the header and the two sets that `capset` takes, and
        // the other calls take only numbers.
        unsafe {
            succeeded(libc::syscall(libc::SYS_capset, this_process.as_mut_ptr(), no_capabilities.as_ptr()))?;
            // Landlock does not guard files that are already open, such as those that we inherited.
            succeeded(libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            succeeded(libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset.as_raw_fd(), 0))
        }
    }
}
