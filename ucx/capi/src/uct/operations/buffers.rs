//! Lists of buffers, and functions that pack.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

use crate::uct::attributes::MAX_IOV;

/// The bytes of a list in all, and its contiguous fragments, each with its entry's `memh`.
///
/// # Safety
/// `iov` must point to `count` entries, which outlive the iterator. Their buffers must last until
/// the operation has ended.
#[inline]
pub(super) unsafe fn fragments(
    iov: *const uct_iov_t,
    count: usize,
) -> Result<(usize, impl Iterator<Item = (SpanMut<'static>, uct_mem_h)>)> {
    if count > MAX_IOV || iov.is_null() && count > 0 {
        return Err(Error::InvalidParam);
    }
    let entries = (0..count).map(move |index| unsafe { iov.add(index).read() });
    let len = entries.clone().try_fold(0usize, |sum, entry| {
        sum.checked_add(entry.length.checked_mul(entry.count as usize)?)
    });
    let blocks = |entry: uct_iov_t| {
        let (len, count) = match entry.stride {
            0 => (entry.length * entry.count as usize, 1),
            _ => (entry.length, entry.count as usize),
        };
        let start = move |index| entry.buffer.cast::<u8>().wrapping_add(index * entry.stride);
        let block = move |index| (unsafe { SpanMut::from_raw(start(index), len) }, entry.memh);
        (0..if len == 0 { 0 } else { count }).map(block)
    };
    Ok((len.ok_or(Error::InvalidParam)?, entries.flat_map(blocks)))
}

/// What lets `pack` fill a buffer, and notes in `len` how much it has written.
///
/// # Safety
/// `pack` must take `argument`, and write no more than the interface's `max_bcopy`.
#[inline]
pub(super) unsafe fn packer(
    pack: uct_pack_callback_t,
    argument: *mut c_void,
    len: &mut usize,
) -> Result<impl FnOnce(SpanMut<'_>) -> usize> {
    let pack = pack.ok_or(Error::InvalidParam)?;
    Ok(move |room: SpanMut<'_>| {
        *len = unsafe { pack(room.as_ptr().cast(), argument) }.min(room.len());
        *len
    })
}
