//! The copy loop for fixed-width registers. A backend supplies the instructions that move 64
//! bytes; the ends are covered by moves that overlap the middle, so there is no byte loop.

/// The bytes moved by [`Mover::line`].
pub const LINE: usize = 64;
/// The bytes moved by [`Mover::block`].
pub const BLOCK: usize = 4 * LINE;

/// A set of instructions that move memory.
///
/// Every method requires a CPU that has the instructions, and the contract of
/// [`super::copy_for`] for the bytes that it moves.
pub trait Mover {
    /// Moves the 64 bytes at offset `AT`.
    unsafe fn line<const AT: usize>(dst: *mut u8, src: *const u8);

    /// Moves 256 bytes.
    #[inline(always)]
    unsafe fn block(dst: *mut u8, src: *const u8) {
        // SAFETY: the four lines make up the block.
        unsafe {
            Self::line::<0>(dst, src);
            Self::line::<64>(dst, src);
            Self::line::<128>(dst, src);
            Self::line::<192>(dst, src);
        }
    }

    /// Runs once after the last move.
    #[inline(always)]
    unsafe fn finish() {}
}

/// # Safety
/// As for a [`Mover`]'s methods, and `len` is more than [`LINE`].
pub unsafe extern "C" fn copy<M: Mover>(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: each branch has checked that `len` holds what it moves from either end.
    unsafe {
        let (dst_end, src_end) = (dst.add(len), src.add(len));
        if len <= 2 * LINE {
            M::line::<0>(dst, src);
            M::line::<0>(dst_end.sub(LINE), src_end.sub(LINE));
        } else if len <= BLOCK {
            M::line::<0>(dst, src);
            M::line::<LINE>(dst, src);
            M::line::<0>(dst_end.sub(2 * LINE), src_end.sub(2 * LINE));
            M::line::<LINE>(dst_end.sub(2 * LINE), src_end.sub(2 * LINE));
        } else if len <= 2 * BLOCK {
            M::block(dst, src);
            M::block(dst_end.sub(BLOCK), src_end.sub(BLOCK));
        } else if loads_would_alias_stores(dst, src) {
            backward::<M>(dst, src, len);
        } else {
            forward::<M>(dst, src, len);
        }
        M::finish();
    }
}

/// CPUs match a load against waiting stores by the low 12 bits of the address. When the
/// destination is just ahead of the source in those bits, a forward copy keeps hitting its own
/// stores and stalls.
#[inline(always)]
fn loads_would_alias_stores(dst: *mut u8, src: *const u8) -> bool {
    (1..2 * BLOCK).contains(&(dst.addr().wrapping_sub(src.addr()) % 4096))
}

/// # Safety
/// As for [`copy`], and `len` is more than two blocks.
#[inline(always)]
unsafe fn forward<M: Mover>(dst: *mut u8, src: *const u8, len: usize) {
    let last = len - BLOCK;
    // Stores that straddle two lines cost more than such loads, so the destination is aligned.
    let mut at = LINE - dst.addr() % LINE;
    // SAFETY: no move starts after `last`.
    unsafe {
        M::line::<0>(dst, src);
        while at < last {
            M::block(dst.add(at), src.add(at));
            at += BLOCK;
        }
        M::block(dst.add(last), src.add(last));
    }
}

/// # Safety
/// As for [`forward`].
#[inline(always)]
unsafe fn backward<M: Mover>(dst: *mut u8, src: *const u8, len: usize) {
    let mut end = len - 1 - (dst.addr() + len - 1) % LINE;
    // SAFETY: each move lies between the start and `len`.
    unsafe {
        M::line::<0>(dst.add(len - LINE), src.add(len - LINE));
        while end > BLOCK {
            end -= BLOCK;
            let (dst, src) = (dst.add(end), src.add(end));
            M::line::<192>(dst, src);
            M::line::<128>(dst, src);
            M::line::<64>(dst, src);
            M::line::<0>(dst, src);
        }
        M::block(dst, src);
    }
}
