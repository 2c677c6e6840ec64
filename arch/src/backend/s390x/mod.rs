//! IBM Z. The baseline is z10.
//!
//! Other CPUs see a CPU's accesses in program order, except that a fetch may pass an earlier store
//! (z/Architecture Principles of Operation, chapter 5, "Sequence of Storage References"). So the
//! load and store fences emit nothing, but the full fence must be an instruction: `bcr 15,0`, which
//! completes all earlier accesses as CPUs and I/O observe them. The cheaper `bcr 14,0` serialises
//! only from z196 on, so the compiler uses it only when it is told to build for that.
//!
//! Atomics are loops on `cs` and `csg`, which are interlocked and serialise.

use core::arch::asm;
use core::sync::atomic::{Ordering, compiler_fence};

pub mod copy;
pub mod counter;
pub mod cpu;
pub mod patch;

pub const NAME: &str = "s390x";
pub const CACHE_LINE: usize = 256;

/// The instructions that yield a CPU are privileged.
#[inline(always)]
pub fn spin_hint() {}

#[inline(always)]
pub fn prefetch(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe { asm!("pfd 1, 0({})", in(reg_addr) ptr, options(nostack, readonly, preserves_flags)) }
}

#[inline(always)]
pub fn prefetch_write(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe { asm!("pfd 2, 0({})", in(reg_addr) ptr, options(nostack, readonly, preserves_flags)) }
}

/// A CPU fetches the instructions that it has stored itself at the same address (chapter 5,
/// "Instruction Fetching").
#[inline]
pub fn flush_instruction_cache(_: &[u8]) {
    compiler_fence(Ordering::SeqCst);
}
