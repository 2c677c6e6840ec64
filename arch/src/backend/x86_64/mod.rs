//! x86_64. The baseline is SSE2.
//!
//! Ordinary memory is totally store ordered (Intel SDM volume 3A, "Memory Ordering"; AMD APM
//! volume 2, "Multiprocessor Memory Access Ordering"): only a store followed by a load can be
//! reordered. So the load and store fences emit nothing, and the full fence is `mfence` or a locked
//! instruction.
//!
//! Atomics are instructions with the `lock` prefix, which are full fences too. And, or and xor have
//! no form that returns the old value, so they loop on `lock cmpxchg`.

use core::arch::asm;
use core::sync::atomic::{Ordering, compiler_fence};

pub mod copy;
pub mod counter;
pub mod cpu;
pub mod patch;

pub const NAME: &str = "x86_64";
pub const CACHE_LINE: usize = 64;

#[inline(always)]
pub fn spin_hint() {
    core::hint::spin_loop();
}

#[inline(always)]
pub fn prefetch(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe { asm!("prefetcht0 [{}]", in(reg) ptr, options(nostack, readonly, preserves_flags)) }
}

#[inline(always)]
pub fn prefetch_write(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state. Intel CPUs before Broadwell
    // execute it as a no-op.
    unsafe { asm!("prefetchw [{}]", in(reg) ptr, options(nostack, readonly, preserves_flags)) }
}

/// Instruction fetch snoops stores, and the jump to the new code is all that the CPU needs (Intel
/// SDM volume 3A, "Handling Self- and Cross-Modifying Code").
#[inline]
pub fn flush_instruction_cache(_: &[u8]) {
    compiler_fence(Ordering::SeqCst);
}
