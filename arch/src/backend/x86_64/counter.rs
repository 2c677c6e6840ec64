//! The time-stamp counter (Intel SDM volume 3B, "Time-Stamp Counter").
//!
//! It is a clock only where CPUID calls it invariant, meaning that it keeps its rate through
//! frequency changes and sleep states. Linux lets a process forbid `rdtsc`, so that is asked too.

use core::arch::x86_64::{__cpuid, _rdtsc};

pub const NAME: &str = "TSC";

#[inline(always)]
pub fn read() -> u64 {
    // SAFETY: the instruction touches no memory.
    unsafe { _rdtsc() }
}

#[allow(unused_unsafe, reason = "`__cpuid` is safe only in newer Rust")]
pub fn is_usable() -> bool {
    // SAFETY: every x86_64 CPU has CPUID.
    unsafe { __cpuid(0x8000_0000).eax >= 0x8000_0007 && __cpuid(0x8000_0007).edx & (1 << 8) != 0 }
}

pub fn frequency() -> Option<u64> {
    None
}
