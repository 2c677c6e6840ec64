//! Copying and formatting strings.

use std::ffi::{c_char, c_int, c_void};

use ucx_abi::ucs_status_t;
use ucx_ucs::Error;
use ucx_ucs::config::Size;

use super::text::{fill, flag_names, lossy, names};
use crate::convert::store;
use crate::result::status;

/// What C has for a size that the library is to choose.
pub(super) const AUTO: usize = usize::MAX - 1;

pub(super) fn show_size(value: usize) -> String {
    let size = if value == AUTO {
        Size::Auto
    } else {
        Size::Bytes(value)
    };
    size.to_string()
}

pub(super) fn parse_size(text: &str) -> Option<usize> {
    Some(text.trim().parse::<Size>().ok()?.or(AUTO))
}

unsafe extern "C" {
    /// Like `snprintf`.
    pub fn ucs_snprintf_safe(buf: *mut c_char, size: usize, fmt: *const c_char, ...);

    /// Like `snprintf`, and fills the rest of the buffer with zeroes.
    pub fn ucs_snprintf_zero(buf: *mut c_char, size: usize, fmt: *const c_char, ...);
}

/// Copies at most `len - 1` characters and a terminator, and returns `dst`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_safe(
    dst: *mut c_char,
    src: *const c_char,
    len: usize,
) -> *mut c_char {
    if len > 0 {
        // SAFETY: the source is read no further than its end or `len`, which `dst` has room for.
        unsafe {
            let length = libc::strnlen(src, len - 1);
            dst.copy_from(src, length);
            dst.add(length).write(0);
        }
    }
    dst
}

/// The same, and fills the rest of the buffer with zeroes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_zero(dest: *mut c_char, src: *const c_char, max: usize) {
    if max > 0 {
        unsafe { libc::strncpy(dest, src, max - 1).add(max - 1).write(0) };
    }
}

/// Writes a size as in `4K`, `inf` or `auto`, and returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_to_str(
    value: usize,
    buf: *mut c_char,
    max: usize,
) -> *mut c_char {
    unsafe { fill(buf, max, show_size(value)) }
}

/// Writes two sizes as in `1K..4K`, or one if they are equal, and returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_range_str(
    range_start: usize,
    range_end: usize,
    buf: *mut c_char,
    max: usize,
) -> *const c_char {
    let mut ends = vec![show_size(range_start), show_size(range_end)];
    ends.dedup();
    unsafe { fill(buf, max, ends.join("..")) }
}

/// Reads a size such as `4K`, `inf` or `auto` into the `size_t` at `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_str_to_memunits(
    buf: *const c_char,
    dest: *mut c_void,
) -> ucs_status_t {
    status(|| unsafe {
        store(
            dest.cast(),
            parse_size(&lossy(buf)).ok_or(Error::InvalidParam)?,
        );
        Ok(())
    })
}

/// Writes the names of the bits that are set, between commas, and returns `str`. The table of
/// names ends with a null pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_flags_str(
    str: *mut c_char,
    max: usize,
    flags: u64,
    str_table: *mut *const c_char,
) -> *const c_char {
    unsafe { fill(str, max, flag_names(flags, &names(str_table))) }
}

/// The index of a string in a list that ends with a null pointer, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_find_in_list(
    str: *const c_char,
    string_list: *mut *const c_char,
    case_sensitive: c_int,
) -> isize {
    let (wanted, list) = unsafe { (lossy(str), names(string_list)) };
    let found = list.iter().position(|name| match case_sensitive {
        0 => name.eq_ignore_ascii_case(&wanted),
        _ => *name == wanted,
    });
    found.map_or(-1, |index| index as isize)
}
