//! The Landlock rules: which files a sandboxed command may use, and whom it may signal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};

use super::Sandbox;
use crate::tool::resources::{is_shortage, with_context};

/// The first version that keeps signals inside the sandbox.
const VERSION: ABI = ABI::V6;
const UNSUPPORTED: &str = "it needs Linux 6.12 or later with Landlock enabled, and not blocked by a container";

/// What programs read in order to start, resolve names and verify certificates. `/etc` as a whole
/// holds secrets, and `/proc` shows the command lines of other processes.
const SYSTEM: &[&str] = &[
    "/bin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/sbin",
    "/usr",
    "/dev/random",
    "/dev/urandom",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/gai.conf",
    "/etc/gitconfig",
    "/etc/group",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/protocols",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
];
const SINKS: &[&str] = &["/dev/full", "/dev/null", "/dev/zero"];

/// The ruleset of `sandbox`, ready for `landlock_restrict_self`.
pub(super) fn ruleset(sandbox: &Sandbox, dir: &Path) -> io::Result<OwnedFd> {
    let mut ruleset = deny_all().map_err(|error| with_context(io::Error::other(error), UNSUPPORTED))?;
    let resolve = |path: &PathBuf| {
        dir.join(path).canonicalize().map_err(|error| with_context(error, &format!("`{}`", path.display())))
    };
    let writable = sandbox.write.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
    let granted = |paths: &[PathBuf]| -> Result<Vec<_>, _> {
        paths.iter().filter(|path| !is_replaceable(&dir.join(path), &writable)).map(resolve).collect()
    };
    ruleset = allow(ruleset, SYSTEM, AccessFs::from_read(VERSION))?;
    ruleset = allow(ruleset, SINKS, AccessFs::from_all(VERSION))?;
    ruleset = allow(ruleset, &granted(&sandbox.read)?, AccessFs::from_read(VERSION))?;
    ruleset = allow(ruleset, &granted(&sandbox.write)?, AccessFs::from_all(VERSION))?;
    Option::from(ruleset).ok_or_else(|| io::Error::other(UNSUPPORTED))
}

fn deny_all() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(VERSION))?
        .scope(Scope::from_all(VERSION))?
        .create()
}

/// Paths that this system lacks are passed over. Landlock's own helper would also pass over those that
/// there was no descriptor to open, and the command would fail for want of its rights.
fn allow(
    mut ruleset: RulesetCreated,
    paths: &[impl AsRef<Path>],
    access: BitFlags<AccessFs>,
) -> io::Result<RulesetCreated> {
    for path in paths {
        let file = match File::options().read(true).custom_flags(libc::O_PATH).open(path) {
            Ok(file) => file,
            Err(error) if is_shortage(&error) => return Err(error),
            Err(_) => continue,
        };
        let access = if file.metadata()?.is_dir() { access } else { access & AccessFs::from_file(VERSION) };
        ruleset = ruleset.add_rule(PathBeneath::new(file, access)).map_err(io::Error::other)?;
    }
    Ok(ruleset)
}

/// Whether a step of `path` lies in a writable folder. One call could make that step a link to
/// anywhere, and so widen the next call's sandbox. Such a path gets no rule: while it stays inside
/// the folder, it needs none.
fn is_replaceable(path: &Path, writable: &[PathBuf]) -> bool {
    let is_writable = |folder: PathBuf| writable.iter().any(|root| folder.starts_with(root));
    let mut folders = path.ancestors().filter(|step| step.file_name().is_some()).filter_map(Path::parent);
    folders.any(|folder| folder.canonicalize().is_ok_and(is_writable))
}
