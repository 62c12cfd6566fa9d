//! The command and the sandbox of a tool or an MCP server that runs as a child process.

use crate::job::spec::JobSpec;
use crate::job::spec::file::{SandboxTable, apply};
use crate::tool::{Command, Sandbox, SetupError};

const MEGABYTE: u64 = 1 << 20;

pub(super) fn command(
    job: &JobSpec,
    argv: &[String],
    env: &[String],
    sandbox_table: Option<&SandboxTable>,
) -> Result<Command, SetupError> {
    let mut command = Command::new(argv)?.dir(&job.folder).inherit_env(env);
    if let Some(table) = sandbox_table {
        command = command.sandbox(sandbox(job, table));
    }
    command.check()?;
    Ok(command)
}

pub(super) fn sandbox(job: &JobSpec, table: &SandboxTable) -> Sandbox {
    let readable = table.read.iter().map(|path| job.folder.join(path));
    let writable = table.write.iter().map(|path| job.folder.join(path));
    let mut sandbox = Sandbox::default().read(readable).write(writable).network(table.network);
    apply!(sandbox, table; max_processes);
    if let Some(megabytes) = table.max_memory_mb {
        sandbox = sandbox.max_memory(megabytes.get().saturating_mul(MEGABYTE));
    }
    if let Some(megabytes) = table.max_file_mb {
        sandbox = sandbox.max_file_size(megabytes.get().saturating_mul(MEGABYTE));
    }
    sandbox
}
