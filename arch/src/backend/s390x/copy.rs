//! Copies by MVC and by the vector facility (Principles of Operation, chapter 7, "MOVE", and
//! chapter 21, "Vector Overview and Support Instructions").
//!
//! One `mvc` moves up to 256 bytes, a whole cache line, from memory to memory, so it takes the long
//! copies. Vector registers take the shorter ones, where the machine has them.

use core::arch::asm;

use super::cpu;
use crate::memcpy::lines::{self, Mover};
use crate::memcpy::{LONG, Reader, Routine};

unsafe extern "C" {
    /// In `vector_copy.c`.
    fn ucx_arch_vector_copy(dst: *mut u8, src: *const u8, len: usize);
}

static MVC: Routine = Routine::new("mvc", 0, lines::copy::<Mvc>);
static VECTOR: Routine = Routine::new("z-vector", cpu::VECTOR, ucx_arch_vector_copy);

pub static ROUTINES: &[&Routine] = &[&MVC, &VECTOR];

#[inline(always)]
pub fn choose(_: Reader, len: usize) -> &'static Routine {
    if len < LONG && VECTOR.is_available() {
        &VECTOR
    } else {
        &MVC
    }
}

struct Mvc;

impl Mover for Mvc {
    #[inline(always)]
    unsafe fn line<const AT: usize>(dst: *mut u8, src: *const u8) {
        // SAFETY: the caller vouches for the 64 bytes.
        unsafe {
            asm!(
                "mvc {at}(64, {dst}), {at}({src})",
                dst = in(reg_addr) dst, src = in(reg_addr) src, at = const AT,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn block(dst: *mut u8, src: *const u8) {
        // SAFETY: the caller vouches for the 256 bytes.
        unsafe {
            asm!(
                "mvc 0(256, {dst}), 0({src})",
                dst = in(reg_addr) dst, src = in(reg_addr) src,
                options(nostack, preserves_flags),
            );
        }
    }
}
