//! Strings that are built piece by piece.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use libc::{FILE, iovec, sockaddr};
use ucx_abi::{ucs_string_buffer_t, ucs_string_buffer_translate_cb_t, va_list};

use super::string::hex_pieces;
use super::text::{WHITE_SPACE, bytes, data, duplicate, fill, set_bits};
use crate::convert::store;
use crate::print::print_to;
use crate::result::quietly;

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

    /// The same with a list of arguments.
    pub fn ucs_string_buffer_vappendf(
        strb: *mut ucs_string_buffer_t,
        fmt: *const c_char,
        ap: va_list,
    );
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
    unsafe {
        let is_kept = |byte: &u8| !characters(charset).contains(byte);
        shorten(strb, |text| {
            text.iter().rposition(is_kept).map_or(0, |last| last + 1)
        });
    }
}

/// # Safety
/// `set` must be a string, or null for white space.
unsafe fn characters<'a>(set: *const c_char) -> &'a [u8] {
    if set.is_null() {
        WHITE_SPACE
    } else {
        unsafe { bytes(set) }
    }
}

/// Lets `edit` change the text and say how much of it stays.
///
/// # Safety
/// `strb` must be initialised.
unsafe fn shorten(strb: Option<&mut ucs_string_buffer_t>, edit: impl FnOnce(&mut [u8]) -> usize) {
    if let Some(strb) = strb.filter(|strb| strb.length > 0) {
        // SAFETY: the buffer holds `length` bytes and a terminator.
        unsafe {
            let text = std::slice::from_raw_parts_mut(strb.buffer.cast(), strb.length);
            strb.length = edit(text).min(strb.length);
            strb.buffer.add(strb.length).write(0);
        }
    }
}

/// Removes the last character that is in `delim`, or is white space if that is null, and all after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_rbrk(
    strb: Option<&mut ucs_string_buffer_t>,
    delim: *const c_char,
) {
    unsafe {
        let is_delimiter = |byte: &u8| characters(delim).contains(byte);
        shorten(strb, |text| {
            text.iter().rposition(is_delimiter).unwrap_or(text.len())
        });
    }
}

/// Makes an empty string in `capacity` bytes of the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_init_fixed(
    strb: *mut ucs_string_buffer_t,
    buffer: *mut c_char,
    capacity: usize,
) {
    let capacity_and_is_fixed = (capacity << CAPACITY_SHIFT) | IS_FIXED;
    unsafe {
        store(
            strb,
            ucs_string_buffer_t {
                buffer: fill(buffer, capacity, ""),
                length: 0,
                capacity_and_is_fixed,
            },
        )
    }
}

/// Makes a string empty, and keeps its memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_reset(strb: Option<&mut ucs_string_buffer_t>) {
    unsafe { shorten(strb, |_| 0) }
}

/// The number of characters.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_string_buffer_length(strb: Option<&mut ucs_string_buffer_t>) -> usize {
    strb.map_or(0, |strb| strb.length)
}

/// Adds pieces of text, with `separator` between them.
pub(super) unsafe fn append_all<T: AsRef<[u8]>>(
    strb: Option<&mut ucs_string_buffer_t>,
    pieces: impl Iterator<Item = T>,
    separator: &[u8],
) {
    let Some(strb) = strb else { return };
    for (index, piece) in pieces.enumerate() {
        unsafe {
            append(strb, if index == 0 { b"" } else { separator });
            append(strb, piece.as_ref());
        }
    }
}

/// Adds a character `count` times.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_appendc(
    strb: Option<&mut ucs_string_buffer_t>,
    c: c_int,
    count: usize,
) {
    let room = strb
        .as_deref()
        .filter(|strb| is_fixed(strb))
        .map_or(count, capacity);
    unsafe { append_all(strb, std::iter::repeat_n([c as u8], count.min(room)), b"") }
}

/// Adds bytes as `ucs_str_dump_hex` writes them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_append_hex(
    strb: Option<&mut ucs_string_buffer_t>,
    buffer: *const c_void,
    size: usize,
    per_line: usize,
) {
    unsafe { append_all(strb, hex_pieces(data(buffer, size), per_line), b"") }
}

/// Adds the names of the bits that are set, as in `a|c`, or without names their indexes, as in `0,2`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_append_flags(
    strb: Option<&mut ucs_string_buffer_t>,
    mask: u64,
    flag_names: *mut *const c_char,
) {
    unsafe {
        match flag_names.is_null() {
            true => append_all(strb, set_bits(mask).map(|bit| bit.to_string()), b","),
            false => append_all(
                strb,
                set_bits(mask).map(|bit| bytes(*flag_names.add(bit))),
                b"|",
            ),
        }
    }
}

/// Adds the address and the length of each buffer, as in `0x10,2|0x20,3`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_append_iovec(
    strb: Option<&mut ucs_string_buffer_t>,
    iov: *const iovec,
    iovcnt: usize,
) {
    let entries = (0..iovcnt).map(|index| unsafe { *iov.add(index) });
    unsafe {
        append_all(
            strb,
            entries.map(|it| format!("{:p},{}", it.iov_base, it.iov_len)),
            b"|",
        )
    }
}

/// Adds a socket address as `ucs_sockaddr_str` writes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_append_saddr(
    strb: Option<&mut ucs_string_buffer_t>,
    sa: *const sockaddr,
) {
    unsafe { append_all(strb, std::iter::once(super::sock::text_of(sa)), b"") }
}

/// Prints the text, with `line_prefix` before each of its lines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_dump(
    strb: Option<&ucs_string_buffer_t>,
    line_prefix: *const c_char,
    stream: *mut FILE,
) {
    quietly(|| unsafe {
        let mut lines = bytes(ucs_string_buffer_cstr(strb)).split_inclusive(|&byte| byte == b'\n');
        print_to(stream, |out| {
            lines.try_for_each(|line| out.write_all(&[bytes(line_prefix), line].concat()))
        })
    });
}

/// Returns the text, for `free`, or null without memory. The buffer then needs no cleanup.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_extract_mem(
    strb: Option<&mut ucs_string_buffer_t>,
) -> *mut c_char {
    unsafe {
        let copy = duplicate(bytes(ucs_string_buffer_cstr(strb.as_deref())));
        ucs_string_buffer_cleanup(strb);
        copy.unwrap_or(null_mut())
    }
}

/// Returns the token after `token`, or the first if that is null, or null after the last. It puts a
/// terminator in place of the delimiter that ends the token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_next_token(
    strb: Option<&mut ucs_string_buffer_t>,
    token: *mut c_char,
    delimiters: *const c_char,
) -> *mut c_char {
    let Some(strb) = strb else { return null_mut() };
    // SAFETY: a token lies in the buffer, which is terminated at `length`.
    unsafe {
        let next = if token.is_null() {
            strb.buffer
        } else {
            token.wrapping_add(bytes(token).len() + 1)
        };
        if next >= strb.buffer.wrapping_add(strb.length) {
            return null_mut();
        }
        next.add(libc::strcspn(next, delimiters)).write(0);
        next
    }
}

/// Replaces each character with what `cb` gives for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_buffer_translate(
    strb: Option<&mut ucs_string_buffer_t>,
    cb: ucs_string_buffer_translate_cb_t,
) {
    let Some(translate) = cb else { return };
    let rewrite = |text: &mut [u8]| {
        let mut kept = 0;
        for index in 0..text.len() {
            [text[kept]] = unsafe { translate(c_char::from_ne_bytes([text[index]])) }.to_ne_bytes();
            kept += usize::from(text[kept] != 0);
        }
        kept
    };
    unsafe { shorten(strb, rewrite) }
}
