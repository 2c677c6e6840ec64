//! Short copies with no loop and no call: a piece from each end, overlapping in the middle.

use core::mem::MaybeUninit;

use crate::backend::Register128;

/// The longest copy made here.
pub const LIMIT: usize = 64;

/// # Safety
/// As for [`super::copy`], and `len` is at most [`LIMIT`].
#[inline(always)]
pub unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: each branch has checked that its pieces lie within `len` bytes, and cover them.
    unsafe {
        if cfg!(backend = "rv64") {
            // Baseline RISC-V has no fast unaligned access, so pieces would become hundreds of byte
            // moves at every call site.
            core::ptr::copy(src, dst, len);
        } else if len > 32 {
            move_pieces::<Register128, 4>(dst, src, [0, 16, len - 32, len - 16]);
        } else if len > 16 {
            move_pieces::<Register128, 2>(dst, src, [0, len - 16]);
        } else if len >= 8 {
            move_pieces::<u64, 2>(dst, src, [0, len - 8]);
        } else if len >= 4 {
            move_pieces::<u32, 2>(dst, src, [0, len - 4]);
        } else if len > 0 {
            move_pieces::<u8, 3>(dst, src, [0, len / 2, len - 1]);
        }
    }
}

/// Loads a `Piece` at each offset, and then stores them all.
///
/// # Safety
/// As for [`super::copy`], for the bytes of each piece.
#[inline(always)]
unsafe fn move_pieces<Piece: Copy, const N: usize>(
    dst: *mut u8,
    src: *const u8,
    offsets: [usize; N],
) {
    let mut pieces = [MaybeUninit::<Piece>::uninit(); N];
    // SAFETY: the caller vouches for the bytes, and neither alignment nor a value is assumed.
    unsafe {
        for index in 0..N {
            pieces[index] = src
                .add(offsets[index])
                .cast::<MaybeUninit<Piece>>()
                .read_unaligned();
        }
        for index in 0..N {
            dst.add(offsets[index])
                .cast::<MaybeUninit<Piece>>()
                .write_unaligned(pieces[index]);
        }
    }
}
