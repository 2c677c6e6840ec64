//! Destroying spin locks.

use ucx_abi::{ucs_recursive_spinlock_t, ucs_spinlock_t};

use super::log::report;

/// Destroys a lock that nobody holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spinlock_destroy(lock: *mut ucs_spinlock_t) {
    unsafe { libc::pthread_spin_destroy(&raw mut (*lock).lock) };
}

/// The same for a recursive one. It warns if the lock is held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spinlock_destroy(lock: *mut ucs_recursive_spinlock_t) {
    unsafe {
        if (*lock).count != 0 {
            report!(
                warn,
                "the spin lock at {lock:p} is destroyed while it is held"
            );
        }
        ucs_spinlock_destroy(&raw mut (*lock).super_);
    }
}
