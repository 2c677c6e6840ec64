//! Memory copies: inline when short, and otherwise by the routine that suits the CPU.

#![allow(unsafe_code)]

mod short;

/// Who reads the copied bytes next, which decides whether they should stay in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// The copying thread, as with a received message.
    ThisCore,
    /// Another core, as with a message written into shared memory.
    OtherCore,
    /// No CPU in the near future, as with a buffer that a device will fetch.
    Nobody,
}

/// Copies `len` bytes that this core will probably read next.
///
/// # Safety
/// As for [`copy_for`].
#[inline(always)]
pub unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the contract is the same.
    unsafe { copy_for(Reader::ThisCore, dst, src, len) }
}

/// Copies `len` bytes for `reader`. Up to 64 bytes are copied inline, with no call.
///
/// Whichever routine runs, a later release store publishes the bytes.
///
/// # Safety
/// `src` must be readable and `dst` writable for `len` bytes, and the two must not overlap. The
/// bytes need not be initialised, and either pointer may be null when `len` is zero.
#[inline(always)]
pub unsafe fn copy_for(_reader: Reader, dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller vouches for both ranges, and each branch gets a length that it accepts.
    unsafe {
        if len <= short::LIMIT {
            short::copy(dst, src, len);
        } else {
            core::ptr::copy_nonoverlapping(src, dst, len);
        }
    }
}
