//! aarch64. The baseline is Armv8.0-A with NEON.
//!
//! Memory is weakly ordered (Arm Architecture Reference Manual for A-profile, chapter B2, "The
//! AArch64 Application Level Memory Model"). CPUs share the inner shareable domain, so the load
//! fence is `dmb ishld`; the store and full fences are `dmb ish`, since `dmb ishst` would not order
//! earlier loads.
//!
//! Atomics are the single acquire-release instructions of the Large System Extensions where the
//! CPU has them, and exclusive load and store pairs elsewhere; the two may be mixed on one word.
//! The compiler's outline atomics make that choice at run time.

use core::arch::asm;

pub mod copy;
pub mod counter;
pub mod cpu;
pub mod patch;

pub const NAME: &str = "aarch64";
pub const CACHE_LINE: usize = 64;

/// `yield` does nothing on a core without hardware threads, while `isb` pauses briefly.
#[inline(always)]
pub fn spin_hint() {
    // SAFETY: it only empties the pipeline.
    unsafe { asm!("isb", options(nomem, nostack, preserves_flags)) }
}

#[inline(always)]
pub fn prefetch(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) ptr, options(nostack, readonly, preserves_flags))
    }
}

#[inline(always)]
pub fn prefetch_write(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe {
        asm!("prfm pstl1keep, [{}]", in(reg) ptr, options(nostack, readonly, preserves_flags))
    }
}

/// Cleans the data cache and invalidates the instruction cache to the point where they meet
/// (chapter B2). Both reach every core, but the final `isb` empties only this core's pipeline.
#[inline]
pub fn flush_instruction_cache(code: &[u8]) {
    let cache_type: u64;
    // SAFETY: Linux lets programs read this register, or emulates it.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack, preserves_flags))
    }
    let lines = |field: u32| {
        let size = 4_usize << ((cache_type >> field) & 0xf);
        let range = code.as_ptr_range();
        let first = if code.is_empty() {
            range.end.addr()
        } else {
            range.start.addr() & !(size - 1)
        };
        (first..range.end.addr()).step_by(size)
    };
    // SAFETY: each line holds a byte of `code`, so it is mapped, and no contents change.
    unsafe {
        for line in lines(16) {
            asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        for line in lines(0) {
            asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags));
        }
        asm!("dsb ish", "isb", options(nostack, preserves_flags));
    }
}
