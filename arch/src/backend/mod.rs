//! The one backend of this build, chosen by the build script.
//!
//! Each has the same items: at its top the hints and the instruction-cache flush; `counter`,
//! the CPU's clock; `cpu`, its identity and features; `copy`, the routines and the choice among
//! them; and `patch`, the jumps that divert a function. The fences and the atomics are the
//! compiler's own, and `tests/instructions/` pins the instructions that they become.

#![allow(unsafe_code)]

#[cfg_attr(backend = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(backend = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(backend = "ppc64", path = "ppc64/mod.rs")]
#[cfg_attr(backend = "rv64", path = "rv64/mod.rs")]
#[cfg_attr(backend = "s390x", path = "s390x/mod.rs")]
#[cfg_attr(backend = "generic", path = "generic.rs")]
mod selected;

pub use selected::*;

/// The feature bits of every entry whose condition holds.
#[cfg(not(backend = "generic"))]
fn feature_bits<const N: usize>(found: [(u64, bool); N]) -> u64 {
    let present = found.into_iter().filter(|&(_, is_present)| is_present);
    present.fold(0, |all, (bit, _)| all | bit)
}

/// Sixteen bytes that the compiler keeps in registers.
#[cfg(backend = "x86_64")]
pub type Register128 = core::arch::x86_64::__m128i;
#[cfg(not(backend = "x86_64"))]
pub type Register128 = u128;
