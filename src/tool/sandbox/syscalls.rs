//! The seccomp filter: the ways out of a sandbox that Landlock leaves open.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};

const REFUSED: &[c_long] = &[
    // A timeout kills the process group, so nothing may leave it.
    libc::SYS_setpgid,
    libc::SYS_setsid,
    // A ring can open sockets without passing this filter.
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    // The user's keyrings and IPC objects are not files.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
    // These watch the rest of the system.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
];
/// On x86-64, a call's number with this bit set is the same call in the x32 ABI.
const X32: c_long = 0x4000_0000;
/// The bits of a socket's type that are not flags.
const SOCKET_KIND: u64 = 0xf;

/// A filter under which the refused calls fail with `EPERM`. A program built for another
/// architecture, whose calls have other numbers, is killed.
pub(super) fn filter(network: bool) -> Result<BpfProgram, BackendError> {
    let family_is_not = |family: c_int| SeccompCondition::new(0, Dword, Ne, family as u64);
    let kind_is = |kind: c_int| SeccompCondition::new(1, Dword, MaskedEq(SOCKET_KIND), kind as u64);

    // A call is refused if it has no rules, or if all conditions of one rule hold.
    let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|&call| (call, Vec::new())).collect();
    // Unix sockets stay closed even with the network on: behind them are Docker, D-Bus and SSH agents.
    let not_internet = SeccompRule::new(vec![family_is_not(libc::AF_INET)?, family_is_not(libc::AF_INET6)?])?;
    rules.insert(libc::SYS_socket, if network { vec![not_internet] } else { Vec::new() });
    // Runtimes use connected pairs as pipes. Only a datagram pair could be aimed at another address.
    let pairs = [family_is_not(libc::AF_UNIX)?, kind_is(libc::SOCK_DGRAM)?, kind_is(libc::SOCK_RAW)?];
    let pairs = pairs.into_iter().map(|condition| SeccompRule::new(vec![condition]));
    rules.insert(libc::SYS_socketpair, pairs.collect::<Result<_, _>>()?);
    // Lowering another process's limits is as good as killing it.
    let sets_another = vec![SeccompCondition::new(0, Dword, Ne, 0)?, SeccompCondition::new(2, Qword, Ne, 0)?];
    rules.insert(libc::SYS_prlimit64, vec![SeccompRule::new(sets_another)?]);

    if cfg!(target_arch = "x86_64") {
        rules.extend(rules.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    // `c_long` is narrower on 32-bit targets, where this must still build.
    #[allow(clippy::useless_conversion)]
    let rules = rules.into_iter().map(|(call, rules)| (i64::from(call), rules)).collect();
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}
