//! Everything that depends on the CPU architecture, behind one interface.
//!
//! One backend is compiled in. The build runs on the architecture's baseline CPU, and optional
//! instructions are chosen at run time. Nothing is set up beforehand: each fact about the machine
//! is found when it is first needed.

#![no_std]

pub mod atomic;
mod backend;
pub mod clock;
pub mod cpu;
pub mod fence;
pub mod memcpy;
mod memo;
mod os;
pub mod patch;
pub mod sum;
pub mod syscall;

pub use memcpy::copy;

/// The backend in this build: `x86_64`, `aarch64`, `ppc64`, `rv64`, `s390x` or `generic`.
pub const BACKEND: &str = backend::NAME;

/// The size in bytes of a cache line on the architecture's usual CPUs, for laying out data.
/// [`cpu::Caches`] has this machine's.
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

/// Makes instructions that were just written to `code` the ones that this thread executes.
#[inline]
pub fn flush_instruction_cache(code: &[u8]) {
    backend::flush_instruction_cache(code);
}
