//! Everything that depends on the CPU architecture, behind one interface.
//!
//! One backend is compiled in. The build runs on the architecture's baseline CPU, and optional
//! instructions are chosen at run time.

#![no_std]

pub mod atomic;
mod backend;
pub mod clock;
mod copy;
pub mod fence;

pub use copy::{Reader, copy, copy_for};

/// The distance in bytes that keeps two variables from sharing a cache line.
pub const CACHE_LINE: usize = backend::CACHE_LINE;

/// Tells the CPU that this thread is waiting for another one.
#[inline(always)]
pub fn spin_hint() {
    backend::spin_hint();
}

/// Starts fetching the cache line at `ptr` for reading. Any address is allowed.
#[inline(always)]
pub fn prefetch(ptr: *const u8) {
    backend::prefetch(ptr);
}

/// Starts fetching the cache line at `ptr` for writing. Any address is allowed.
#[inline(always)]
pub fn prefetch_write(ptr: *const u8) {
    backend::prefetch_write(ptr);
}
