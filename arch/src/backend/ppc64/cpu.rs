//! Identity from the processor version register, and features from the kernel's hardware
//! capabilities (Linux, "POWERPC ELF HWCAPs"). The two can differ: a partition may run a new CPU
//! in an older one's mode.

use crate::backend::feature_bits;
use crate::cpu::Identifier;
use crate::os::auxiliary_value;

pub const VSX: u64 = 1 << 0;
/// POWER8.
pub const ISA_2_07: u64 = 1 << 1;
/// POWER9.
pub const ISA_3_0: u64 = 1 << 2;
/// POWER10.
pub const ISA_3_1: u64 = 1 << 3;

pub const FEATURES: &[(u64, &str)] = &[
    (VSX, "vsx"),
    (ISA_2_07, "arch_2_07"),
    (ISA_3_0, "arch_3_00"),
    (ISA_3_1, "arch_3_1"),
];

pub fn detect_features() -> u64 {
    let [first, second] = [libc::AT_HWCAP, libc::AT_HWCAP2].map(auxiliary_value);
    feature_bits([
        (VSX, first & 0x80 != 0),
        (ISA_2_07, second & 0x8000_0000 != 0),
        (ISA_3_0, second & 0x0080_0000 != 0),
        (ISA_3_1, second & 0x0004_0000 != 0),
    ])
}

pub fn identify() -> Identifier {
    let pvr = super::instructions::processor_version() as u32;
    Identifier::Power { pvr }
}
