//! C's strings, as this layer takes and gives them.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ucx_ucs::Result;

use crate::convert::{allocated, string};

/// The bytes of a string, of which a null pointer has none.
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
pub(super) unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

/// The same as text.
///
/// # Safety
/// As for [`bytes`].
pub(super) unsafe fn lossy<'a>(text: *const c_char) -> Cow<'a, str> {
    unsafe { string(text) }.unwrap_or_default()
}

/// The strings of a list that ends with a null pointer.
///
/// # Safety
/// `list` must be such a list, and outlive the result.
pub(super) unsafe fn names<'a>(list: *const *const c_char) -> Vec<Cow<'a, str>> {
    // SAFETY: the walk stops at the null pointer.
    let name = |index| unsafe { string(*list.add(index)) };
    (0..).map_while(name).collect()
}

/// A table of names for C. An empty name, and each entry past the last, is a null pointer.
pub(crate) const fn name_table<const N: usize>(names: &[&'static CStr]) -> [*const c_char; N] {
    let (mut table, mut index) = ([std::ptr::null(); N], 0);
    while index < names.len() {
        if !names[index].is_empty() {
            table[index] = names[index].as_ptr();
        }
        index += 1;
    }
    table
}

/// Stores as much of `text` as fits, and a terminator. Returns `buffer`.
///
/// # Safety
/// `buffer` must be null, or have room for `size` bytes.
pub(crate) unsafe fn fill(buffer: *mut c_char, size: usize, text: impl AsRef<[u8]>) -> *mut c_char {
    let text = text.as_ref();
    if size > 0 && !buffer.is_null() {
        let length = text.len().min(size - 1);
        // SAFETY: at most `size` bytes are written.
        unsafe {
            buffer.copy_from(text.as_ptr().cast(), length);
            buffer.add(length).write(0);
        }
    }
    buffer
}

/// A C string that `free` releases.
pub(super) fn duplicate(text: &[u8]) -> Result<*mut c_char> {
    let size = text.len() + 1;
    // SAFETY: the block has room for the text and a terminator.
    unsafe { Ok(fill(allocated(libc::malloc(size))?, size, text)) }
}

/// The names of the bits that are set, between commas.
pub(super) fn flag_names(flags: u64, names: &[Cow<'_, str>]) -> String {
    let set = (0..u64::BITS)
        .zip(names)
        .filter(|(bit, _)| flags >> bit & 1 != 0);
    set.map(|(_, name)| &**name).collect::<Vec<_>>().join(",")
}

/// What `isspace` accepts.
pub(super) const WHITE_SPACE: &[u8] = b" \t\n\x0b\x0c\r";

/// The bytes of a buffer, which may be null if it is empty.
///
/// # Safety
/// It must hold `size` bytes, and outlive the result.
pub(super) unsafe fn data<'a>(buffer: *const c_void, size: usize) -> &'a [u8] {
    if size == 0 {
        return &[];
    }
    unsafe { std::slice::from_raw_parts(buffer.cast(), size) }
}

/// A string as a path.
///
/// # Safety
/// As for [`bytes`].
pub(super) unsafe fn path<'a>(text: *const c_char) -> &'a Path {
    Path::new(OsStr::from_bytes(unsafe { bytes(text) }))
}

/// The indexes of the bits that are set, from the lowest.
pub(super) fn set_bits(mask: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |bit| mask >> bit & 1 != 0)
}
