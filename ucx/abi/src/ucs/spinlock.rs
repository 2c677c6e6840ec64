//! Spin locks.

use core::ffi::{c_int, c_uint};

use libc::{pthread_spinlock_t, pthread_t};

c_enum! {
    /// Options of a lock.
    enum: c_uint {
        /// Several processes may use it.
        UCS_SPINLOCK_FLAG_SHARED = 1 << 0,
    };
}

/// A lock.
#[doc(alias = "ucs_spinlock")]
#[repr(C)]
pub struct ucs_spinlock_t {
    /// The C library's.
    pub lock: pthread_spinlock_t,
}

/// A lock that its owner may take again.
#[doc(alias = "ucs_recursive_spinlock")]
#[repr(C)]
pub struct ucs_recursive_spinlock_t {
    /// The lock itself.
    pub super_: ucs_spinlock_t,
    /// How many times the owner holds it.
    pub count: c_int,
    /// The owner, or `(pthread_t)-1`.
    pub owner: pthread_t,
}
