//! 64-bit RISC-V. The baseline is RV64GC.
//!
//! Memory is weakly ordered (RISC-V Unprivileged ISA, "RVWMO Memory Consistency Model"). A `fence`
//! names the kinds of access that it orders before and after it: `r, rw` for the load fence,
//! `rw, w` for the store fence and `rw, rw` for the full one.
//!
//! Atomics are the A extension's `amo` instructions with both ordering bits, and a loop of `lr`
//! and `sc` for compare-and-swap. The spin hint (Zihintpause) and the prefetches (Zicbop) are
//! encoded as base instructions without effect, so they need no detection.

use core::arch::asm;

pub mod copy;
pub mod counter;
pub mod cpu;
pub mod patch;

pub const NAME: &str = "rv64";
pub const CACHE_LINE: usize = 64;

const SYS_RISCV_FLUSH_ICACHE: libc::c_long = 259;

/// `pause`.
#[inline(always)]
pub fn spin_hint() {
    // SAFETY: it is a fence that orders nothing.
    unsafe {
        asm!(
            ".insn i 0x0f, 0, x0, x0, 0x010",
            options(nomem, nostack, preserves_flags)
        )
    }
}

/// `prefetch.r`.
#[inline(always)]
pub fn prefetch(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe { asm!("ori x0, {}, 1", in(reg) ptr, options(nostack, readonly, preserves_flags)) }
}

/// `prefetch.w`.
#[inline(always)]
pub fn prefetch_write(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe { asm!("ori x0, {}, 3", in(reg) ptr, options(nostack, readonly, preserves_flags)) }
}

/// `fence.i` covers only the hart that runs it, and the thread may move, so the kernel does this.
#[inline]
pub fn flush_instruction_cache(code: &[u8]) {
    let range = code.as_ptr_range();
    // SAFETY: the call changes no memory. It fails only for unknown flags.
    unsafe { libc::syscall(SYS_RISCV_FLUSH_ICACHE, range.start, range.end, 0_usize) };
}
