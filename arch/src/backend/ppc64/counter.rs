//! The time base (Power ISA, Book II), which firmware keeps equal on all cores. No
//! register states its rate; the kernel does, and glibc passes that on.

pub use super::instructions::time_base as read;

pub const NAME: &str = "time base";

pub fn is_usable() -> bool {
    true
}

/// Zero where the kernel does not say, as under an emulator.
#[cfg(target_env = "gnu")]
pub fn frequency() -> Option<u64> {
    // SAFETY: this is the signature in <sys/platform/ppc.h>, and it has no preconditions.
    unsafe extern "C" {
        safe fn __ppc_get_timebase_freq() -> u64;
    }
    Some(__ppc_get_timebase_freq())
}

#[cfg(not(target_env = "gnu"))]
pub fn frequency() -> Option<u64> {
    None
}
