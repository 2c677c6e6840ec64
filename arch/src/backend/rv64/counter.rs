//! The `time` register (RISC-V Unprivileged ISA, "Zicntr"), which counts real time alike on all
//! harts. `cycle` would not do: its rate varies, and Linux forbids it from version 6.6.

use core::arch::asm;

use super::cpu::{KEY_TIME_FREQUENCY, probe};

pub const NAME: &str = "rdtime";

#[inline(always)]
pub fn read() -> u64 {
    let count;
    // SAFETY: Linux lets programs read this register; its own vDSO does.
    unsafe { asm!("rdtime {}", out(reg) count, options(nomem, nostack, preserves_flags)) }
    count
}

pub fn is_usable() -> bool {
    true
}

pub fn frequency() -> Option<u64> {
    probe(KEY_TIME_FREQUENCY)
}
