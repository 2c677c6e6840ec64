//! The time-of-day clock (Principles of Operation, chapter 4), which all CPUs share.
//! `stckf` reads it without the serialisation that makes `stck` slow.

use core::arch::asm;

pub const NAME: &str = "STCKF";

#[inline(always)]
pub fn read() -> u64 {
    let mut count = 0;
    // SAFETY: it stores eight bytes, into `count`.
    unsafe { asm!("stckf 0({})", in(reg_addr) &raw mut count, options(nostack)) }
    count
}

pub fn is_usable() -> bool {
    true
}

/// The architecture fixes bit 51, the thirteenth from the right, at one microsecond.
pub fn frequency() -> Option<u64> {
    Some(1_000_000 << 12)
}
