//! Element-wise sums of `f32` arrays.
//!
//! The loops work on fixed groups of values, which the compiler keeps in whatever vector registers
//! the baseline has. On x86_64 a second copy of them is compiled for AVX2.

#![allow(unsafe_code)]

/// Enough values for several registers, so that their additions overlap.
const GROUP: usize = 32;

/// Writes the sum of the `sources` to each of the `destinations`. They are added in order, so the
/// bits are those of a plain loop.
///
/// # Panics
/// If there is no source, or an array is shorter than the first source.
pub fn sum(destinations: &mut [&mut [f32]], sources: &[&[f32]]) {
    with_widest_vectors(
        #[inline(always)]
        || {
            let len = sources[0].len();
            let whole = len - len % GROUP;
            for at in (0..whole).step_by(GROUP) {
                sum_group::<GROUP>(destinations, sources, at);
            }
            for at in whole..len {
                sum_group::<1>(destinations, sources, at);
            }
        },
    );
}

/// Adds up all `values`, in no stated order.
pub fn total(values: &[f32]) -> f32 {
    with_widest_vectors(
        #[inline(always)]
        || {
            let (mut totals, groups) = ([0.0; GROUP], values.chunks_exact(GROUP));
            let rest = groups.remainder();
            for group in groups {
                add(&mut totals, group);
            }
            totals.iter().chain(rest).sum()
        },
    )
}

#[inline(always)]
fn sum_group<const N: usize>(destinations: &mut [&mut [f32]], sources: &[&[f32]], at: usize) {
    let mut totals = [0.0; N];
    totals.copy_from_slice(&sources[0][at..at + N]);
    for source in &sources[1..] {
        add(&mut totals, &source[at..at + N]);
    }
    for destination in destinations {
        destination[at..at + N].copy_from_slice(&totals);
    }
}

#[inline(always)]
fn add<const N: usize>(totals: &mut [f32; N], values: &[f32]) {
    for (total, value) in totals.iter_mut().zip(&values[..N]) {
        *total += value;
    }
}

#[inline(always)]
fn with_widest_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(backend = "x86_64")]
    if crate::cpu::has(crate::backend::cpu::AVX2) {
        #[target_feature(enable = "avx2")]
        unsafe fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}
