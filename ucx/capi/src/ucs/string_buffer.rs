//! Strings that are built piece by piece.

use std::ffi::c_char;

use ucx_abi::ucs_string_buffer_t;

use super::text::{bytes, fill};
use crate::convert::store;

/// C allots bit-fields from the lowest bit on little-endian machines, and else from the highest.
const IS_FIXED: usize = if cfg!(target_endian = "little") {
    1 << (usize::BITS - 1)
} else {
    1
};
const CAPACITY_SHIFT: u32 = (!IS_FIXED).trailing_zeros();

fn capacity(strb: &ucs_string_buffer_t) -> usize {
    (strb.capacity_and_is_fixed & !IS_FIXED) >> CAPACITY_SHIFT
}

fn is_fixed(strb: &ucs_string_buffer_t) -> bool {
    strb.capacity_and_is_fixed & IS_FIXED != 0
}

/// Adds as much of `text` as there is room or memory for.
///
/// # Safety
/// `strb` must be initialised.
pub(super) unsafe fn append(strb: &mut ucs_string_buffer_t, text: &[u8]) {
    let needed = strb.length + text.len() + 1;
    if needed > capacity(strb) && !is_fixed(strb) {
        let larger = needed.next_power_of_two();
        // SAFETY: a buffer that is not fixed is null or came from `realloc`.
        let moved = unsafe { libc::realloc(strb.buffer.cast(), larger) };
        if !moved.is_null() {
            (strb.buffer, strb.capacity_and_is_fixed) = (moved.cast(), larger << CAPACITY_SHIFT);
        }
    }
    if let Some(room) = capacity(strb).checked_sub(strb.length + 1) {
        // SAFETY: that much of the buffer is left, besides the terminator.
        unsafe { fill(strb.buffer.add(strb.length), room + 1, text) };
        strb.length += text.len().min(room);
    }
}

#[unsafe(export_name = "ucxrs_string_buffer_append")]
unsafe extern "C" fn append_formatted(strb: &mut ucs_string_buffer_t, text: *const c_char) {
    // SAFETY: these are the arguments of `ucs_string_buffer_appendf`.
    unsafe { append(strb, bytes(text)) }
}

unsafe extern "C" {
    /// Adds formatted text, or as much of it as a fixed buffer has room for.
    pub fn ucs_string_buffer_appendf(strb: *mut ucs_string_buffer_t, fmt: *const c_char, ...);
}

/// Makes an empty string that can grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_init(strb: *mut ucs_string_buffer_t) {
    unsafe { store(strb, ucs_string_buffer_t::default()) }
}

/// Frees the memory of a string that can grow, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_cleanup(strb: Option<&mut ucs_string_buffer_t>) {
    if let Some(strb) = strb.filter(|strb| !is_fixed(strb)) {
        // SAFETY: the buffer is null or came from `realloc`.
        unsafe { libc::free(std::mem::take(strb).buffer.cast()) }
    }
}

/// The text, which is valid until the next change.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_string_buffer_cstr(strb: Option<&ucs_string_buffer_t>) -> *const c_char {
    let filled = strb.filter(|strb| strb.length > 0);
    filled.map_or(c"".as_ptr(), |strb| strb.buffer)
}

/// Removes from the end all characters that are in `charset`, or white space if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_rtrim(
    strb: Option<&mut ucs_string_buffer_t>,
    charset: *const c_char,
) {
    let Some(strb) = strb.filter(|strb| strb.length > 0) else {
        return;
    };
    // SAFETY: the set is a string or null, and the buffer holds `length` bytes and a terminator.
    unsafe {
        let unwanted = if charset.is_null() {
            b" \t\n\x0b\x0c\r"
        } else {
            bytes(charset)
        };
        let text = std::slice::from_raw_parts(strb.buffer.cast::<u8>(), strb.length);
        let last = text.iter().rposition(|byte| !unwanted.contains(byte));
        strb.length = last.map_or(0, |last| last + 1);
        strb.buffer.add(strb.length).write(0);
    }
}
