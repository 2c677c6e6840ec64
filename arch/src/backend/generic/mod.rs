//! Any other Linux target, with no assembly.
//!
//! The strongest fence that Rust offers stands in for the bus fences. That is enough for memory
//! which a device reads and writes coherently; an architecture whose device registers need more
//! needs a backend of its own before it drives such a device.

pub use core::hint::spin_loop as spin_hint;

pub use crate::fence::{
    full as bus_load_fence, full as bus_store_fence, full as flush_write_combining,
};

pub const CACHE_LINE: usize = 64;

#[inline(always)]
pub fn prefetch(_: *const u8) {}

#[inline(always)]
pub fn prefetch_write(_: *const u8) {}

/// There is no counter, so the clock is always the kernel's.
pub mod counter {
    pub(crate) use crate::clock::kernel_nanos as read;

    pub const NAME: &str = "none";

    pub fn is_usable() -> bool {
        false
    }

    pub fn frequency() -> Option<u64> {
        None
    }
}
