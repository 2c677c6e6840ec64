//! The time-stamp counter (Intel SDM volume 3B, "Time-Stamp Counter").
//!
//! It is a clock only where CPUID calls it invariant, meaning that it keeps its rate through
//! frequency changes and sleep states. Even then sockets can drift apart; Linux watches for that,
//! and withdraws the counter from its clock sources.

use core::arch::x86_64::_rdtsc;

use super::cpu::{bit, cpuid};
use crate::os::read_text;

pub const NAME: &str = "TSC";

const CLOCK_SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";

#[inline(always)]
pub fn read() -> u64 {
    // SAFETY: the instruction touches no memory.
    unsafe { _rdtsc() }
}

pub fn is_usable() -> bool {
    let is_invariant = bit(cpuid(0x8000_0007).edx, 8);
    is_invariant
        && read_text(format_args!("{CLOCK_SOURCES}"), &mut [0; 256])
            .is_none_or(|sources| sources.split(' ').any(|source| source == "tsc"))
}

/// Intel states the rate as a ratio to a crystal's. A hypervisor may scale the counter without
/// correcting that.
pub fn frequency() -> Option<u64> {
    if bit(cpuid(1).ecx, 31) {
        return None;
    }
    let leaf = cpuid(0x15);
    (u64::from(leaf.ecx) * u64::from(leaf.ebx)).checked_div(leaf.eax.into())
}
