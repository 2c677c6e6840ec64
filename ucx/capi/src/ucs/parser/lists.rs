//! Settings that are lists. The argument of each function is a `ucs_config_array_t`.

use std::ffi::{c_char, c_int, c_void};

use ucx_abi::{
    UCS_CONFIG_ALLOW_LIST_ALLOW, UCS_CONFIG_ALLOW_LIST_ALLOW_ALL, UCS_CONFIG_ALLOW_LIST_NEGATE,
    UCS_CONFIG_ARRAY_MAX, ucs_config_allow_list_t, ucs_config_array_t, ucs_config_names_array_t,
    ucs_config_parser_t, ucs_status_t,
};
use ucx_ucs::{Error, Result};

use super::value::{Value, scan, show, syntax};
use super::words::{
    ucs_config_clone_string, ucs_config_doc_nop, ucs_config_help_generic,
    ucs_config_release_string, ucs_config_sprintf_string, ucs_config_sscanf_string,
};
use crate::convert::required;
use crate::result::status;
use crate::ucs::text::{bytes, fill};

/// Every list has this layout, whatever its elements are.
type List = ucs_config_names_array_t;

/// The elements of a list of strings.
#[unsafe(no_mangle)]
pub static mut ucs_config_array_string: ucs_config_array_t = ucs_config_array_t {
    elem_size: size_of::<*mut c_char>(),
    parser: ucs_config_parser_t {
        read: Some(ucs_config_sscanf_string),
        write: Some(ucs_config_sprintf_string),
        clone: Some(ucs_config_clone_string),
        release: Some(ucs_config_release_string),
        help: Some(ucs_config_help_generic),
        doc: Some(ucs_config_doc_nop),
        arg: c"string".as_ptr().cast(),
    },
};

/// The type of a list's elements. Each method needs its lists to hold that type.
struct Elements<'a>(&'a ucs_config_array_t);

impl Elements<'_> {
    unsafe fn of(arg: *const c_void) -> Self {
        Self(unsafe { &*arg.cast() })
    }

    fn at(&self, list: List, index: usize) -> Value {
        let place = list
            .names
            .wrapping_byte_add(index * self.0.elem_size)
            .cast();
        Value {
            parser: self.0.parser,
            place,
        }
    }

    fn all(&self, list: List) -> impl Iterator<Item = Value> {
        (0..list.count as usize).map(move |index| self.at(list, index))
    }

    /// A list with an element for each item, or nothing if `make` fails for one.
    unsafe fn build<T>(&self, items: Vec<T>, make: impl Fn(T, Value) -> Result) -> Result<List> {
        // SAFETY: it has no precondition.
        let names = unsafe { libc::calloc(items.len().max(1), self.0.elem_size) }.cast();
        let mut list = List {
            names,
            ..List::default()
        };
        required(list.names).map_err(|_| Error::NoMemory)?;
        for (index, item) in items.into_iter().enumerate() {
            // SAFETY: the list counts only the elements that were made.
            make(item, self.at(list, index)).inspect_err(|_| unsafe { self.release(list) })?;
            list.count += 1;
        }
        Ok(list)
    }

    unsafe fn read(&self, text: &[u8]) -> Option<List> {
        let items: Vec<_> = text
            .split(|&byte| byte == b',')
            .filter(|_| !text.is_empty())
            .collect();
        if items.len() > UCS_CONFIG_ARRAY_MAX {
            return None;
        }
        // SAFETY: each value is a fresh place for an element.
        unsafe { self.build(items, |item, value| value.read(item)) }.ok()
    }

    unsafe fn text(&self, list: List) -> Vec<u8> {
        // SAFETY: the list holds this type.
        let texts: Vec<_> = self
            .all(list)
            .map(|value| unsafe { value.text() })
            .collect();
        texts.join(&b',')
    }

    unsafe fn copy(&self, list: List) -> Result<List> {
        // SAFETY: the list holds this type, and each value is a fresh place for an element.
        unsafe {
            self.build(self.all(list).collect(), |item, value| {
                item.copy_to(value.place)
            })
        }
    }

    unsafe fn release(&self, list: List) {
        // SAFETY: the list holds this type, and came from `build`.
        unsafe {
            self.all(list).for_each(|value| value.release());
            libc::free(list.names.cast());
        }
    }

    unsafe fn read_selection(&self, text: &[u8]) -> Option<ucs_config_allow_list_t> {
        let (mode, items) = match text.strip_prefix(b"^") {
            _ if text == b"all" => (UCS_CONFIG_ALLOW_LIST_ALLOW_ALL, &b""[..]),
            Some(items) => (UCS_CONFIG_ALLOW_LIST_NEGATE, items),
            None => (UCS_CONFIG_ALLOW_LIST_ALLOW, text),
        };
        let array = unsafe { self.read(items) }?;
        Some(ucs_config_allow_list_t { array, mode })
    }
}

/// Reads at most `UCS_CONFIG_ARRAY_MAX` elements between commas, into a `UCS_CONFIG_ARRAY_FIELD`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_array(
    buf: *const c_char,
    dest: *mut c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, |_| Elements::of(arg).read(bytes(buf))) }
}

/// Writes a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_array(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |list| Elements::of(arg).text(list)) }
}

/// Copies a list and its elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_array(
    src: *const c_void,
    dest: *mut c_void,
    arg: *const c_void,
) -> ucs_status_t {
    status(|| unsafe {
        Elements::of(arg)
            .copy(*src.cast())
            .map(|copy| *dest.cast() = copy)
    })
}

/// Frees a list and its elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_array(ptr: *mut c_void, arg: *const c_void) {
    unsafe { Elements::of(arg).release(ptr.cast::<List>().replace(List::default())) }
}

/// Writes the syntax of a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_array(buf: *mut c_char, max: usize, arg: *const c_void) {
    unsafe {
        fill(
            buf,
            max,
            format!(
                "comma-separated list of: {}",
                syntax(&Elements::of(arg).0.parser)
            ),
        );
    }
}

/// Reads a `ucs_config_allow_list_t`: `all`, a list, or `^` and a list of exceptions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_allow_list(
    buf: *const c_char,
    dest: *mut c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, |_| Elements::of(arg).read_selection(bytes(buf))) }
}

/// Writes such a selection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_allow_list(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    arg: *const c_void,
) -> c_int {
    unsafe {
        show(buf, max, src, |list: ucs_config_allow_list_t| {
            match list.mode {
                UCS_CONFIG_ALLOW_LIST_ALLOW_ALL => b"all".to_vec(),
                UCS_CONFIG_ALLOW_LIST_NEGATE => {
                    [b"^".to_vec(), Elements::of(arg).text(list.array)].concat()
                }
                _ => Elements::of(arg).text(list.array),
            }
        })
    }
}

/// Copies a selection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_allow_list(
    src: *const c_void,
    dest: *mut c_void,
    arg: *const c_void,
) -> ucs_status_t {
    status(|| unsafe {
        let ucs_config_allow_list_t { array, mode } = *src.cast();
        let array = Elements::of(arg).copy(array)?;
        *dest.cast() = ucs_config_allow_list_t { array, mode };
        Ok(())
    })
}

/// Frees a selection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_allow_list(ptr: *mut c_void, arg: *const c_void) {
    // SAFETY: a selection starts with its list.
    unsafe { ucs_config_release_array(ptr, arg) }
}

/// Writes the syntax of a selection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_allow_list(
    buf: *mut c_char,
    max: usize,
    arg: *const c_void,
) {
    unsafe {
        fill(
            buf,
            max,
            format!(
                "all, or a comma-separated list (after ^, of exceptions) of: {}",
                syntax(&Elements::of(arg).0.parser)
            ),
        );
    }
}
