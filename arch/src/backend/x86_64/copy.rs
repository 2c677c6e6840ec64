//! Copies by SSE2, AVX2, AVX-512 and `rep movsb`.
//!
//! The moves are assembly because it needs no compiler support for AVX-512, and may carry
//! uninitialised bytes. AVX2 ends with `vzeroupper`, or later SSE code would be slowed; AVX-512
//! avoids that by using a register that SSE cannot name. Non-temporal stores are weakly ordered,
//! so `sfence` follows them (Intel SDM volume 1, "Caching of Temporal vs. Non-Temporal Data").
//! `rep movsb` needs no fence: its stores are unordered only among themselves (volume 3A,
//! "Fast-String Operation and Out-of-Order Stores").

use core::arch::asm;

use super::cpu;
use crate::cpu::has;
use crate::memcpy::lines::{self, Mover};
use crate::memcpy::{LONG, Reader, Routine, streaming};

static SSE2: Routine = Routine::new("sse2", 0, lines::copy::<Sse2>);
static AVX2: Routine = Routine::new("avx2", cpu::AVX2, lines::copy::<Avx2>);
static AVX512: Routine = Routine::new("avx512", cpu::AVX512F, lines::copy::<Avx512>);
static SSE2_STREAM: Routine = Routine::new("sse2-stream", 0, streaming::copy::<Sse2, Sse2Stream>);
static AVX2_STREAM: Routine = Routine::new(
    "avx2-stream",
    cpu::AVX2,
    streaming::copy::<Avx2, Avx2Stream>,
);
static AVX512_STREAM: Routine = Routine::new(
    "avx512-stream",
    cpu::AVX512F,
    streaming::copy::<Avx512, Avx512Stream>,
);
static REP_MOVSB: Routine = Routine::new("rep-movsb", 0, rep_movsb);

pub static ROUTINES: &[&Routine] = &[
    &SSE2,
    &AVX2,
    &AVX512,
    &SSE2_STREAM,
    &AVX2_STREAM,
    &AVX512_STREAM,
    &REP_MOVSB,
];

#[inline(always)]
pub fn choose(reader: Reader, len: usize) -> &'static Routine {
    let (cached, streamed) = if has(cpu::AVX512F | cpu::AVX512_VBMI2) {
        (&AVX512, &AVX512_STREAM)
    } else if AVX2.is_available() {
        (&AVX2, &AVX2_STREAM)
    } else {
        (&SSE2, &SSE2_STREAM)
    };
    if streaming::pays(reader, len) {
        streamed
    } else if len >= 2 * LONG && has(cpu::ERMS | cpu::INTEL) {
        &REP_MOVSB
    } else {
        cached
    }
}

/// Defines a [`Mover`] from the instructions that move the line at `{src} + {at}` through
/// `registers`, and the function that follows the last move.
macro_rules! mover {
    ($name:ident, [$($register:tt),+], [$($instruction:literal),+ $(,)?], $finish:expr) => {
        struct $name;

        impl Mover for $name {
            #[inline(always)]
            unsafe fn line<const AT: usize>(dst: *mut u8, src: *const u8) {
                // SAFETY: the caller vouches for the CPU and the 64 bytes.
                unsafe {
                    asm!(
                        $($instruction,)+
                        dst = in(reg) dst, src = in(reg) src, at = const AT,
                        $(out($register) _,)+
                        options(nostack, preserves_flags),
                    );
                }
            }

            #[inline(always)]
            unsafe fn finish() {
                #[allow(unused_unsafe)]
                // SAFETY: the caller vouches for the CPU.
                unsafe { $finish }
            }
        }
    };
}

mover!(
    Sse2,
    ["xmm0", "xmm1", "xmm2", "xmm3"],
    [
        "movups xmm0, [{src} + {at}]",
        "movups xmm1, [{src} + {at} + 16]",
        "movups xmm2, [{src} + {at} + 32]",
        "movups xmm3, [{src} + {at} + 48]",
        "movups [{dst} + {at}], xmm0",
        "movups [{dst} + {at} + 16], xmm1",
        "movups [{dst} + {at} + 32], xmm2",
        "movups [{dst} + {at} + 48], xmm3",
    ],
    ()
);

mover!(
    Sse2Stream,
    ["xmm0", "xmm1", "xmm2", "xmm3"],
    [
        "movups xmm0, [{src} + {at}]",
        "movups xmm1, [{src} + {at} + 16]",
        "movups xmm2, [{src} + {at} + 32]",
        "movups xmm3, [{src} + {at} + 48]",
        "movntps [{dst} + {at}], xmm0",
        "movntps [{dst} + {at} + 16], xmm1",
        "movntps [{dst} + {at} + 32], xmm2",
        "movntps [{dst} + {at} + 48], xmm3",
    ],
    super::bus_store_fence()
);

mover!(
    Avx2,
    ["ymm0", "ymm1"],
    [
        "vmovdqu ymm0, [{src} + {at}]",
        "vmovdqu ymm1, [{src} + {at} + 32]",
        "vmovdqu [{dst} + {at}], ymm0",
        "vmovdqu [{dst} + {at} + 32], ymm1",
    ],
    asm!(
        "vzeroupper",
        clobber_abi("C"),
        options(nomem, nostack, preserves_flags)
    )
);

mover!(
    Avx2Stream,
    ["ymm0", "ymm1"],
    [
        "vmovdqu ymm0, [{src} + {at}]",
        "vmovdqu ymm1, [{src} + {at} + 32]",
        "vmovntdq [{dst} + {at}], ymm0",
        "vmovntdq [{dst} + {at} + 32], ymm1",
    ],
    super::bus_store_fence()
);

mover!(
    Avx512,
    ["zmm16"],
    [
        "vmovdqu64 zmm16, [{src} + {at}]",
        "vmovdqu64 [{dst} + {at}], zmm16",
    ],
    ()
);

mover!(
    Avx512Stream,
    ["zmm16"],
    [
        "vmovdqu64 zmm16, [{src} + {at}]",
        "vmovntdq [{dst} + {at}], zmm16",
    ],
    super::bus_store_fence()
);

unsafe extern "C" fn rep_movsb(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller vouches for both ranges, and the ABI keeps the direction flag clear.
    unsafe {
        asm!(
            "rep movsb",
            inout("rdi") dst => _, inout("rsi") src => _, inout("rcx") len => _,
            options(nostack, preserves_flags),
        );
    }
}
