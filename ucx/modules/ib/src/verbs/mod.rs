//! The objects of libibverbs. Each keeps alive those that it depends on.

#![allow(unsafe_code)]

mod completions;
mod device;
mod memory;
mod queues;

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use ucx_rdma_sys as sys;

pub use self::completions::{Cq, Wc, WcError};
pub use self::device::{Ah, Device, Port};
pub use self::memory::{Buffers, Mr, Sge, memlock_limit};
pub use self::queues::{Op, Qp, SendWr, Srq};

/// Opens the library, and checks that it has a device.
pub fn start() -> Result<(), String> {
    // SAFETY: a module is started once, before any other use.
    unsafe { sys::open() }?;
    match device::List::new() {
        Ok(devices) if devices.names().next().is_some() => Ok(()),
        Err(error) if error.raw_os_error() != Some(libc::ENOSYS) => {
            Err(format!("cannot list the RDMA devices: {error}"))
        }
        _ => Err("libibverbs finds no RDMA device".to_owned()),
    }
}

/// An object of the library's.
struct Owned<T>(NonNull<T>);

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// For a function that returns null and sets `errno`.
    fn new(what: &str, object: *mut T) -> io::Result<Self> {
        let failure = || explained(what, io::Error::last_os_error());
        NonNull::new(object).map(Self).ok_or_else(failure)
    }

    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// For a function that returns the error's number. Some providers negate it, and some return -1
/// and set `errno`.
fn checked(what: &str, code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(explained(what, io::Error::last_os_error())),
        _ => Err(explained(what, io::Error::from_raw_os_error(code.abs()))),
    }
}

/// For a call that makes the kernel look for the next hop on Ethernet. It gives up after one
/// second, which a single lost ARP packet takes.
fn with_next_hop<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const TRIES: u32 = 4;
    for _ in 1..TRIES {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {}
            outcome => return outcome,
        }
    }
    call()
}

/// Queues are pinned memory too, so any call can run into the limit on that.
fn explained(what: &str, error: io::Error) -> io::Error {
    let may_be_limit = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let remedy = memlock_limit().filter(|_| may_be_limit).map(|limit| {
        let limit = limit / 1024;
        format!("; the memlock limit is {limit} KiB, so raise it with `ulimit -l unlimited`")
    });
    let text = format!("cannot {what}: {error}{}", remedy.unwrap_or_default());
    io::Error::new(error.kind(), text)
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::{InvalidInput, TimedOut};

    use super::with_next_hop;

    #[test]
    fn only_a_time_out_is_tried_again_and_not_for_ever() {
        let tries_of = |failures, kind: std::io::ErrorKind| {
            let mut tries = 0;
            let outcome = with_next_hop(|| {
                tries += 1;
                (tries > failures).then_some(()).ok_or(kind.into())
            });
            (tries, outcome.is_ok())
        };
        assert_eq!(tries_of(1, TimedOut), (2, true));
        assert_eq!(tries_of(9, TimedOut), (4, false));
        assert_eq!(tries_of(1, InvalidInput), (1, false));
    }
}
