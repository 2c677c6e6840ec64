//! The virtual count of the generic timer (Arm Architecture Reference Manual, "The Generic Timer
//! in AArch64 state"). It runs at a fixed rate and is the same on all cores. On a CPU whose timer
//! is faulty, Linux traps the read and corrects it.

use core::arch::asm;

pub const NAME: &str = "CNTVCT";

#[inline(always)]
pub fn read() -> u64 {
    let count;
    // SAFETY: Linux lets programs read this register.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack, preserves_flags)) }
    count
}

pub fn is_usable() -> bool {
    true
}

/// Firmware fills the register in, and may leave it zero.
pub fn frequency() -> Option<u64> {
    let rate;
    // SAFETY: Linux lets programs read this register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) rate, options(nomem, nostack, preserves_flags)) }
    Some(rate)
}
