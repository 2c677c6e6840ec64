//! Short copies with no loop and no call: a block from each end, overlapping in the middle.

use core::mem::MaybeUninit;

/// The longest copy made here.
pub const LIMIT: usize = 64;

/// # Safety
/// As for [`super::copy_for`], and `len` is at most [`LIMIT`].
#[inline(always)]
pub unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: each branch has checked that `len` is between one block and two.
    unsafe {
        if len <= 16 {
            if len >= 8 {
                copy_ends::<8>(dst, src, len);
            } else if len >= 4 {
                copy_ends::<4>(dst, src, len);
            } else if len >= 2 {
                copy_ends::<2>(dst, src, len);
            } else if len == 1 {
                copy_ends::<1>(dst, src, len);
            }
        } else if len <= 32 {
            copy_ends::<16>(dst, src, len);
        } else {
            copy_ends::<32>(dst, src, len);
        }
    }
}

/// # Safety
/// As for [`super::copy_for`], and `len` is in `N..=2 * N`.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: both blocks lie within `len` bytes, and byte arrays need no alignment.
    unsafe {
        let head = src.cast::<MaybeUninit<[u8; N]>>().read();
        let tail = src.add(len - N).cast::<MaybeUninit<[u8; N]>>().read();
        dst.cast::<MaybeUninit<[u8; N]>>().write(head);
        dst.add(len - N).cast::<MaybeUninit<[u8; N]>>().write(tail);
    }
}
