//! The memory system calls whose form depends on the architecture, made without the C library's
//! functions of the same names, which may have been [diverted](crate::patch). The generic backend
//! diverts nothing, and so does call those.
//!
//! Each returns and sets `errno` as the C function does.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_long, c_void};
use core::ptr::with_exposed_provenance_mut;

/// Before Linux 5.1, Power and IBM Z had only this one call for all of System V's IPC.
#[cfg(any(backend = "ppc64", backend = "s390x"))]
mod ipc {
    use super::{c_long, c_void};

    const SHMAT: c_long = 21;
    const SHMDT: c_long = 22;
    const UNUSED: c_long = 0;

    pub unsafe fn attach(id: c_long, address: *const c_void, flags: c_long) -> c_long {
        let mut attached: c_long = -1;
        // SAFETY: the caller vouches for the address, and the kernel stores one word on success.
        unsafe { libc::syscall(libc::SYS_ipc, SHMAT, id, flags, &raw mut attached, address) };
        attached
    }

    pub unsafe fn detach(address: *const c_void) -> c_long {
        // SAFETY: the caller vouches for the address.
        unsafe { libc::syscall(libc::SYS_ipc, SHMDT, UNUSED, UNUSED, UNUSED, address) }
    }
}

#[cfg(any(backend = "x86_64", backend = "aarch64", backend = "rv64"))]
mod ipc {
    use super::{c_long, c_void};

    pub unsafe fn attach(id: c_long, address: *const c_void, flags: c_long) -> c_long {
        // SAFETY: the caller vouches for the address.
        unsafe { libc::syscall(libc::SYS_shmat, id, address, flags) }
    }

    pub unsafe fn detach(address: *const c_void) -> c_long {
        // SAFETY: the caller vouches for the address.
        unsafe { libc::syscall(libc::SYS_shmdt, address) }
    }
}

#[cfg(backend = "generic")]
mod ipc {
    use super::{c_int, c_long, c_void};

    pub unsafe fn attach(id: c_long, address: *const c_void, flags: c_long) -> c_long {
        // SAFETY: the caller vouches for the address.
        unsafe { libc::shmat(id as c_int, address, flags as c_int) as c_long }
    }

    pub unsafe fn detach(address: *const c_void) -> c_long {
        // SAFETY: the caller vouches for the address.
        unsafe { libc::shmdt(address).into() }
    }
}

/// Maps memory.
///
/// # Safety
/// As for `mmap`.
pub unsafe fn mmap(
    address: *mut c_void,
    size: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    #[cfg(backend = "generic")]
    // SAFETY: nothing uses the pages that a fixed mapping replaces.
    return unsafe { libc::mmap(address, size, protection, flags, fd, offset) };

    #[cfg(not(backend = "generic"))]
    {
        let [protection, flags, fd] = [protection, flags, fd].map(c_long::from);
        // SAFETY: nothing uses the pages that a fixed mapping replaces.
        let mapped = unsafe {
            if cfg!(backend = "s390x") {
                // Its kernel reads the arguments from memory.
                let all = [address as _, size as _, protection, flags, fd, offset];
                libc::syscall(libc::SYS_mmap, &raw const all)
            } else {
                libc::syscall(libc::SYS_mmap, address, size, protection, flags, fd, offset)
            }
        };
        with_exposed_provenance_mut(mapped as usize)
    }
}

/// Attaches a System V segment.
///
/// # Safety
/// As for `shmat`.
pub unsafe fn shmat(id: c_int, address: *const c_void, flags: c_int) -> *mut c_void {
    // SAFETY: nothing uses the pages that the segment replaces.
    with_exposed_provenance_mut(unsafe { ipc::attach(id.into(), address, flags.into()) } as usize)
}

/// Detaches a System V segment.
///
/// # Safety
/// As for `shmdt`.
pub unsafe fn shmdt(address: *const c_void) -> c_int {
    // SAFETY: nothing uses the segment any more.
    unsafe { ipc::detach(address) as c_int }
}
