//! Identity and features. The ID registers are privileged, so the features come from the kernel's
//! hardware capabilities, one of which says that it emulates reads of `MIDR_EL1` (Linux,
//! "ARM64 ELF hwcaps" and "ARM64 CPU Feature Registers").

use core::arch::asm;

use crate::backend::feature_bits;
use crate::cpu::Identifier;
use crate::os::{auxiliary_value, read_text};

pub const LSE: u64 = 1 << 0;
pub const SVE: u64 = 1 << 1;
pub const SVE2: u64 = 1 << 2;
/// SVE registers are wider than NEON's 128 bits.
pub const WIDE_SVE: u64 = 1 << 3;

pub const FEATURES: &[(u64, &str)] = &[
    (LSE, "lse"),
    (SVE, "sve"),
    (SVE2, "sve2"),
    (WIDE_SVE, "wide-sve"),
];

const HWCAP2_SVE2: u64 = 1 << 1;

pub fn detect_features() -> u64 {
    let capabilities = auxiliary_value(libc::AT_HWCAP);
    let has_sve = capabilities & libc::HWCAP_SVE != 0;
    feature_bits([
        (LSE, capabilities & libc::HWCAP_ATOMICS != 0),
        (SVE, has_sve),
        (SVE2, auxiliary_value(libc::AT_HWCAP2) & HWCAP2_SVE2 != 0),
        // SAFETY: it is called only with SVE.
        (WIDE_SVE, has_sve && unsafe { sve_register_bytes() } > 16),
    ])
}

#[target_feature(enable = "sve")]
unsafe fn sve_register_bytes() -> usize {
    let bytes;
    // SAFETY: the caller vouches for the CPU.
    unsafe { asm!("cntb {}", out(reg) bytes, options(nomem, nostack, preserves_flags)) }
    bytes
}

pub fn identify() -> Identifier {
    if auxiliary_value(libc::AT_HWCAP) & libc::HWCAP_CPUID == 0 {
        return Identifier::Unknown;
    }
    let midr: u64;
    // SAFETY: the kernel emulates the read, as just checked.
    unsafe { asm!("mrs {}, midr_el1", out(reg) midr, options(nomem, nostack, preserves_flags)) }
    let mut buffer = [0; 32];
    let soc_id = read_text(format_args!("/sys/devices/soc0/soc_id"), &mut buffer);
    Identifier::arm(midr as u32, soc_id.unwrap_or_default())
}
