//! One value of a client's, and the common parts of the functions for each type.

use std::ffi::{CString, c_char, c_int, c_void};

use ucx_abi::{UCS_OK, ucs_config_parser_t, ucs_status_t};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

use crate::ucs::text::{fill, lossy};

/// A `write` function does not say how much room it needs.
const TEXT_SIZES: [usize; 3] = [256, 8192, 1 << 20];

/// A place that holds, or is to hold, a value of the type that `parser` handles.
#[derive(Clone, Copy)]
pub(super) struct Value {
    pub(super) parser: ucs_config_parser_t,
    pub(super) place: *mut c_void,
}

// Each method needs the parser's functions and the place to be valid, and all but `read` need the
// place to hold a value.
impl Value {
    /// Fills the place, without releasing what it held.
    pub(super) unsafe fn read(self, text: &[u8]) -> Result {
        let text = CString::new(text).map_err(|_| Error::InvalidParam)?;
        let read = self
            .parser
            .read
            .map(|read| unsafe { read(text.as_ptr(), self.place, self.parser.arg) });
        (read == Some(1)).then_some(()).ok_or(Error::InvalidParam)
    }

    /// Replaces the value. After an error it has the old one.
    pub(super) unsafe fn replace(self, text: &[u8]) -> Result {
        // SAFETY: the value's size is not known, so only its text can be kept.
        unsafe {
            let before = self.text();
            self.release();
            self.read(text).inspect_err(|_| _ = self.read(&before))
        }
    }

    pub(super) unsafe fn text(self) -> Vec<u8> {
        written(|buffer, size| {
            self.parser
                .write
                .map(|write| unsafe { write(buffer, size, self.place, self.parser.arg) });
        })
    }

    pub(super) unsafe fn copy_to(self, place: *mut c_void) -> Result {
        let clone = self.parser.clone.ok_or(Error::InvalidParam)?;
        result_of(unsafe { clone(self.place, place, self.parser.arg) })
    }

    pub(super) unsafe fn release(self) {
        self.parser
            .release
            .inspect(|release| unsafe { release(self.place, self.parser.arg) });
    }
}

/// What a value of the type looks like.
///
/// # Safety
/// The parser's functions must be valid.
pub(super) unsafe fn syntax(parser: &ucs_config_parser_t) -> String {
    let help = |buffer, size| {
        if let Some(help) = parser.help {
            unsafe { help(buffer, size, parser.arg) };
        }
    };
    String::from_utf8_lossy(&written(help)).into_owned()
}

fn written(write: impl Fn(*mut c_char, usize)) -> Vec<u8> {
    let mut text = Vec::new();
    for size in TEXT_SIZES {
        text = vec![0; size];
        write(text.as_mut_ptr().cast(), size - 1);
        text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(size));
        if text.len() < size / 2 {
            break;
        }
    }
    text
}

/// A plain value without what follows it in a line of UCC's files, such as ` # a comment`. UCC
/// passes that on, since upstream stops reading at the end of a number.
pub(super) fn without_comment(text: &str) -> &str {
    let is_comment = |&(at, _): &(usize, &str)| text[..at].ends_with(char::is_whitespace);
    let end = text.match_indices('#').find(is_comment);
    text[..end.map_or(text.len(), |(at, _)| at)].trim()
}

/// The body of a `read` function for a plain type. `parse` gets the text in lower case, and
/// [`without_comment`].
///
/// # Safety
/// `buf` must be a string, and `dest` a place for a `T`.
pub(super) unsafe fn scan<T>(
    buf: *const c_char,
    dest: *mut c_void,
    parse: impl FnOnce(&str) -> Option<T>,
) -> c_int {
    unsafe {
        let value = parse(&without_comment(&lossy(buf)).to_ascii_lowercase());
        value
            .map(|value| dest.cast::<T>().write_unaligned(value))
            .is_some()
            .into()
    }
}

/// The body of a `write` function for a plain type.
///
/// # Safety
/// `buf` must have room for `max` bytes, and `src` hold a `T`.
pub(super) unsafe fn show<T, Text: AsRef<[u8]>>(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    text: impl FnOnce(T) -> Text,
) -> c_int {
    unsafe {
        fill(buf, max, text(src.cast::<T>().read_unaligned()));
        1
    }
}

/// The body of a `clone` function for a plain type.
///
/// # Safety
/// `src` must hold a `T`, and `dest` be a place for one.
pub(super) unsafe fn copy<T>(src: *const c_void, dest: *mut c_void) -> ucs_status_t {
    unsafe { dest.copy_from(src, size_of::<T>()) };
    UCS_OK
}
