//! Identity and features, both from the kernel: STORE CPU ID is privileged, and the facility list
//! does not tell whether the kernel saves the vector registers.

use crate::backend::feature_bits;
use crate::cpu::Identifier;
use crate::os::{auxiliary_value, read_text};

/// z13.
pub const VECTOR: u64 = 1 << 0;
/// z14.
pub const VECTOR_ENHANCEMENTS_1: u64 = 1 << 1;
/// z15.
pub const VECTOR_ENHANCEMENTS_2: u64 = 1 << 2;
/// Programs may access PCI memory without a system call.
pub const PCI_MIO: u64 = 1 << 3;

pub const FEATURES: &[(u64, &str)] = &[
    (VECTOR, "vx"),
    (VECTOR_ENHANCEMENTS_1, "vxe"),
    (VECTOR_ENHANCEMENTS_2, "vxe2"),
    (PCI_MIO, "pcimio"),
];

pub fn detect_features() -> u64 {
    let capabilities = auxiliary_value(libc::AT_HWCAP);
    let bit = |index: u32| capabilities & (1 << index) != 0;
    feature_bits([
        (VECTOR, bit(11)),
        (VECTOR_ENHANCEMENTS_1, bit(13)),
        (VECTOR_ENHANCEMENTS_2, bit(15)),
        (PCI_MIO, bit(21)),
    ])
}

pub fn identify() -> Identifier {
    read_text(format_args!("/proc/sysinfo"), &mut [0; 256])
        .map_or(Identifier::Unknown, Identifier::z)
}
