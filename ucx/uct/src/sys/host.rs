//! Facts about the host and the process.

use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::address::{Identity, Locality, Secret, WorkerId};

/// Draws a name and a secret for a new worker.
pub(crate) fn new_identity(can_sleep: bool) -> io::Result<Identity> {
    Ok(Identity {
        id: WorkerId(u64::from_le_bytes(random()?)),
        secret: Secret(random()?),
        locality: locality(),
        can_sleep,
    })
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // The kernel never cuts short a request this small.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(bytes)
}

fn locality() -> Locality {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let digits = boot_id.chars().filter_map(|c| c.to_digit(16));
    Locality {
        kernel: digits.fold(0, |hash: u64, digit| hash.rotate_left(4) ^ u64::from(digit)),
        // Sockets belong to the namespace of the thread that makes them.
        network_namespace: std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |ns| ns.ino()),
    }
}

/// The most descriptors that something optional may hold: a quarter of the process's limit.
pub(crate) fn descriptor_share() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize / 4)
}

/// The error's text, with the remedy where a limit is the cause.
pub(crate) fn explain(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE) => format!("{error}; raise the limit with `ulimit -n`"),
        Some(Errno::FBIG) => format!("{error}; raise the limit with `ulimit -f`"),
        Some(Errno::ADDRINUSE) => format!("{error}; widen UCX_TCP_PORT_RANGE"),
        _ => error.to_string(),
    }
}
