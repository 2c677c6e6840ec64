//! The copy loop for fixed-width registers. A backend supplies the instructions that move a few
//! lines; up to 512 bytes need no loop, only a move from each end.

use super::{CopyFn, short};

/// The least that is moved at once.
pub const LINE: usize = 64;
/// What one turn of a loop moves.
pub const BLOCK: usize = 4 * LINE;

/// A set of instructions that move memory. `N` is one, two or four lines.
///
/// Every method requires a CPU that has the instructions, and the contract of
/// [`super::copy`] for the bytes that it moves.
pub trait Mover {
    /// Moves `N` bytes.
    unsafe fn span<const N: usize>(dst: *mut u8, src: *const u8);

    /// Moves the first `N` and the last `N` of `len` bytes.
    #[inline(always)]
    unsafe fn ends<const N: usize>(dst: *mut u8, src: *const u8, len: usize) {
        // SAFETY: the caller vouches for both spans.
        unsafe {
            Self::span::<N>(dst, src);
            Self::span::<N>(dst.add(len - N), src.add(len - N));
        }
    }

    /// Runs once after the last move.
    #[inline(always)]
    unsafe fn finish() {}
}

/// The function for all lengths in the size class of `len`.
pub fn function_for<M: Mover>(len: usize) -> CopyFn {
    match len {
        ..=128 => copy_ends::<M, 64>,
        129..=256 => copy_ends::<M, 128>,
        257..=512 => copy_ends::<M, 256>,
        513..=2048 => copy_overlapping::<M>,
        _ => copy_aligned::<M>,
    }
}

/// # Safety
/// As for a [`Mover`]'s methods, and `len` is in `N..=2 * N`.
unsafe extern "C" fn copy_ends<M: Mover, const N: usize>(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the two ends lie within `len`, and cover it.
    unsafe {
        M::ends::<N>(dst, src, len);
        M::finish();
    }
}

/// Covers each ragged end with an unaligned line, which needs no branch.
///
/// # Safety
/// As for a [`Mover`]'s methods, and `len` is more than a line.
unsafe extern "C" fn copy_overlapping<M: Mover>(dst: *mut u8, src: *const u8, len: usize) {
    let head = LINE - dst.addr() % LINE;
    // SAFETY: the lines leave 1 to 64 bytes at each end.
    unsafe {
        M::ends::<LINE>(dst, src, len);
        move_lines::<M>(dst.add(head), src.add(head), (len - head - 1) / LINE);
        M::finish();
    }
}

/// Gives `M` only whole lines of the destination, since a store across two lines is slow, and
/// across two pages very slow. `M` may rely on that alignment.
///
/// # Safety
/// As for a [`Mover`]'s methods, and `len` reaches at least to the start of a line of `dst`.
pub unsafe extern "C" fn copy_aligned<M: Mover>(dst: *mut u8, src: *const u8, len: usize) {
    let head = dst.addr().wrapping_neg() % LINE;
    let tail = (len - head) % LINE;
    // SAFETY: the head, the lines and the tail make up `len`.
    unsafe {
        if head != 0 {
            short::copy(dst, src, head);
        }
        if tail != 0 {
            short::copy(dst.add(len - tail), src.add(len - tail), tail);
        }
        move_lines::<M>(dst.add(head), src.add(head), (len - head) / LINE);
        M::finish();
    }
}

/// CPUs match a load against waiting stores by the low 12 bits of the address. When the
/// destination is just ahead of the source in those bits, a forward copy keeps hitting its own
/// stores and stalls. When they are level, backwards is also slightly faster from the L3 cache.
#[inline(always)]
fn loads_would_alias_stores(dst: *mut u8, src: *const u8) -> bool {
    dst.addr().wrapping_sub(src.addr()) % 4096 < 2 * BLOCK
}

/// # Safety
/// As for a [`Mover`]'s methods.
#[inline(always)]
unsafe fn move_lines<M: Mover>(mut dst: *mut u8, mut src: *const u8, lines: usize) {
    let (blocks, odd_lines) = (lines / (BLOCK / LINE), lines % (BLOCK / LINE));
    // SAFETY: the blocks and the odd lines make up `lines`.
    unsafe {
        if loads_would_alias_stores(dst, src) {
            (dst, src) = (dst.add(lines * LINE), src.add(lines * LINE));
            for _ in 0..blocks {
                (dst, src) = (dst.sub(BLOCK), src.sub(BLOCK));
                M::span::<BLOCK>(dst, src);
            }
            move_odd_lines::<M>(
                dst.sub(odd_lines * LINE),
                src.sub(odd_lines * LINE),
                odd_lines,
            );
        } else {
            for _ in 0..blocks {
                M::span::<BLOCK>(dst, src);
                (dst, src) = (dst.add(BLOCK), src.add(BLOCK));
            }
            move_odd_lines::<M>(dst, src, odd_lines);
        }
    }
}

/// # Safety
/// As for a [`Mover`]'s methods, and `lines` is less than a block's.
#[inline(always)]
unsafe fn move_odd_lines<M: Mover>(dst: *mut u8, src: *const u8, lines: usize) {
    // SAFETY: a pair at the start and one at the end make up `lines`.
    unsafe {
        if lines & 2 != 0 {
            M::span::<{ 2 * LINE }>(dst, src);
        }
        if lines & 1 != 0 {
            M::span::<LINE>(dst.add((lines - 1) * LINE), src.add((lines - 1) * LINE));
        }
    }
}
