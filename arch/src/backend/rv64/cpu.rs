//! Identity and features. The ID registers belong to machine mode, so they come from the kernel
//! (Linux, "RISC-V Hardware Probing Interface"). The vector bit of the hardware capabilities also
//! says that this process is allowed to use the unit ("Vector Extension Support for RISC-V Linux").

use core::arch::asm;
use core::ptr::null;

use crate::backend::feature_bits;
use crate::cpu::Identifier;
use crate::os::auxiliary_value;

pub const VECTOR: u64 = 1 << 0;

pub const FEATURES: &[(u64, &str)] = &[(VECTOR, "v")];

const HWCAP_VECTOR: u64 = 1 << (b'V' - b'A');

const SYS_RISCV_HWPROBE: libc::c_long = 258;
const KEY_VENDOR: i64 = 0;
const KEY_ARCHITECTURE: i64 = 1;
pub const KEY_TIME_FREQUENCY: i64 = 8;

pub fn detect_features() -> u64 {
    let has_unit = auxiliary_value(libc::AT_HWCAP) & HWCAP_VECTOR != 0;
    // SAFETY: it is called only with a vector unit.
    feature_bits([(VECTOR, has_unit && unsafe { vector_unit_is_ratified() })])
}

/// Some vendors' kernels set the vector bit for the incompatible draft 0.7. There the policy bits
/// of version 1.0 are reserved, and asking for them sets `vill`, the sign bit of `vtype`.
unsafe fn vector_unit_is_ratified() -> bool {
    let vtype: i64;
    // SAFETY: the caller vouches for the unit, and only its configuration changes.
    unsafe {
        asm!(
            ".option push",
            ".option arch, +v",
            "vsetvli a0, zero, e8, m1, ta, ma",
            "csrr a0, vtype",
            ".option pop",
            out("a0") vtype, clobber_abi("C"),
            options(nomem, nostack),
        );
    }
    vtype >= 0
}

pub fn identify() -> Identifier {
    match (probe(KEY_VENDOR), probe(KEY_ARCHITECTURE)) {
        (Some(vendor), Some(architecture)) => Identifier::RiscV {
            vendor,
            architecture,
        },
        _ => Identifier::Unknown,
    }
}

/// The value that all harts share for `key`, if this kernel knows the key.
pub fn probe(key: i64) -> Option<u64> {
    let mut pair = [key, 0];
    let (pairs, all_harts, flags) = (1_usize, (0_usize, null::<u8>()), 0_usize);
    // SAFETY: the kernel writes to one pair of a key and a value.
    let status = unsafe {
        libc::syscall(
            SYS_RISCV_HWPROBE,
            &raw mut pair,
            pairs,
            all_harts.0,
            all_harts.1,
            flags,
        )
    };
    (status == 0 && pair[0] == key).then_some(pair[1] as u64)
}
