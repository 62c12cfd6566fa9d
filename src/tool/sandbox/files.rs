//! The Landlock rules: which files a sandboxed command may use, and whom it may signal.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};

use super::Sandbox;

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
pub(super) fn ruleset(sandbox: &Sandbox, dir: &Path) -> Result<OwnedFd, String> {
    let empty = deny_all().map_err(|error| format!("{UNSUPPORTED} ({error})"))?;
    let resolve =
        |path: &PathBuf| dir.join(path).canonicalize().map_err(|error| format!("`{}`: {error}", path.display()));
    let writable = sandbox.write.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
    let granted = |paths: &[PathBuf]| -> Result<Vec<_>, _> {
        paths.iter().filter(|path| !is_replaceable(&dir.join(path), &writable)).map(resolve).collect()
    };
    let read = granted(&sandbox.read)?;
    let write = granted(&sandbox.write)?;
    let ruleset = allow(empty, &read, &write).map_err(|error| error.to_string())?;
    Option::from(ruleset).ok_or_else(|| UNSUPPORTED.to_owned())
}

fn deny_all() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(VERSION))?
        .scope(Scope::from_all(VERSION))?
        .create()
}

/// Paths that this system lacks are passed over.
fn allow(ruleset: RulesetCreated, read: &[PathBuf], write: &[PathBuf]) -> Result<RulesetCreated, RulesetError> {
    ruleset
        .add_rules(path_beneath_rules(SYSTEM, AccessFs::from_read(VERSION)))?
        .add_rules(path_beneath_rules(SINKS, AccessFs::from_all(VERSION)))?
        .add_rules(path_beneath_rules(read, AccessFs::from_read(VERSION)))?
        .add_rules(path_beneath_rules(write, AccessFs::from_all(VERSION)))
}

/// Whether a step of `path` lies in a writable folder. One call could make that step a link to
/// anywhere, and so widen the next call's sandbox. Such a path gets no rule: while it stays inside
/// the folder, it needs none.
fn is_replaceable(path: &Path, writable: &[PathBuf]) -> bool {
    let is_writable = |folder: PathBuf| writable.iter().any(|root| folder.starts_with(root));
    let mut folders = path.ancestors().filter(|step| step.file_name().is_some()).filter_map(Path::parent);
    folders.any(|folder| folder.canonicalize().is_ok_and(is_writable))
}
