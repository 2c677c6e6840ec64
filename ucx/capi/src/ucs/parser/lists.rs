//! Settings that are lists.

use std::ffi::{c_char, c_int, c_void};

use ucx_abi::*;
use ucx_ucs::Result;

use super::types::*;
use super::value::{Value, syntax};
use crate::convert::allocated;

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
pub(super) struct Elements<'a>(&'a ucs_config_array_t);

impl Elements<'_> {
    pub(super) unsafe fn of(arg: *const c_void) -> Self {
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

    /// A list with an element for each item, or the first error of `make`.
    unsafe fn build<T>(&self, items: Vec<T>, make: impl Fn(T, Value) -> Result) -> Result<List> {
        let names = allocated(unsafe { libc::calloc(items.len().max(1), self.0.elem_size) })?;
        let mut list = List {
            names,
            ..List::default()
        };
        for (index, item) in items.into_iter().enumerate() {
            // SAFETY: the list counts only the elements that were made.
            make(item, self.at(list, index)).inspect_err(|_| unsafe { self.release(list) })?;
            list.count += 1;
        }
        Ok(list)
    }

    pub(super) unsafe fn read(&self, text: &[u8], separator: u8) -> Option<List> {
        let items: Vec<_> = text
            .split(|&byte| byte == separator)
            .filter(|_| !text.is_empty())
            .collect();
        if items.len() > UCS_CONFIG_ARRAY_MAX {
            return None;
        }
        // SAFETY: each value is a fresh place for an element.
        unsafe { self.build(items, |item, value| value.read(item)) }.ok()
    }

    pub(super) unsafe fn text(&self, list: List, separator: u8) -> Vec<u8> {
        let texts: Vec<_> = self
            .all(list)
            .map(|value| unsafe { value.text() })
            .collect();
        texts.join(&separator)
    }

    pub(super) unsafe fn copy(&self, list: List) -> Result<List> {
        // SAFETY: the list holds this type, and each value is a fresh place for an element.
        unsafe {
            self.build(self.all(list).collect(), |item, value| {
                item.copy_to(value.place)
            })
        }
    }

    pub(super) unsafe fn release(&self, list: List) {
        // SAFETY: the list holds this type, and came from `build`.
        unsafe {
            self.all(list).for_each(|value| value.release());
            libc::free(list.names.cast());
        }
    }

    pub(super) unsafe fn read_allow_list(&self, text: &[u8]) -> Option<ucs_config_allow_list_t> {
        let (mode, items) = match text.strip_prefix(b"^") {
            _ if text == b"all" => (UCS_CONFIG_ALLOW_LIST_ALLOW_ALL, &b""[..]),
            Some(items) => (UCS_CONFIG_ALLOW_LIST_NEGATE, items),
            None => (UCS_CONFIG_ALLOW_LIST_ALLOW, text),
        };
        let array = unsafe { self.read(items, b',') }?;
        Some(ucs_config_allow_list_t { array, mode })
    }

    pub(super) unsafe fn allow_list_text(&self, list: ucs_config_allow_list_t) -> Vec<u8> {
        let items = || unsafe { self.text(list.array, b',') };
        match list.mode {
            UCS_CONFIG_ALLOW_LIST_ALLOW_ALL => b"all".to_vec(),
            UCS_CONFIG_ALLOW_LIST_NEGATE => [b"^".to_vec(), items()].concat(),
            _ => items(),
        }
    }

    pub(super) unsafe fn syntax(&self) -> String {
        unsafe { syntax(&self.0.parser) }
    }
}

/// `a[1-3]b` as `a1b,a2b,a3b`, in each item of an allow list. `None` if that is too many.
pub(super) fn expand_ranges(text: &str) -> Option<String> {
    let (sign, items) = text.split_at(usize::from(text.starts_with('^')));
    let mut expanded = Vec::new();
    for item in items.split(',') {
        let parts = item.split_once('[').and_then(|(start, rest)| {
            let (range, end) = rest.split_once(']').filter(|it| it.0.contains('-'))?;
            Some((start, super::units::parse_range(range)?, end))
        });
        match parts {
            Some((_, range, _)) if (range.last - range.first) as usize >= UCS_CONFIG_ARRAY_MAX => {
                return None;
            }
            Some((start, range, end)) => {
                expanded.extend((range.first..=range.last).map(|it| format!("{start}{it}{end}")))
            }
            None => expanded.push(item.to_owned()),
        }
    }
    Some(sign.to_owned() + &expanded.join(","))
}

/// The index of the first shell pattern in a list that matches `str`, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_names_search(
    config_names: *const ucs_config_names_array_t,
    str: *const c_char,
) -> c_int {
    unsafe {
        let List { names, count, .. } = *config_names;
        let found =
            (0..count as usize).position(|index| libc::fnmatch(*names.add(index), str, 0) == 0);
        found.map_or(-1, |index| index as c_int)
    }
}

/// Whether an allow list allows nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_is_allow_list_empty(
    allow_list: *const ucs_config_allow_list_t,
) -> c_int {
    let ucs_config_allow_list_t { array, mode } = unsafe { *allow_list };
    (mode == UCS_CONFIG_ALLOW_LIST_ALLOW && array.count == 0).into()
}

/// Whether each of several does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_are_all_allow_lists_empty(
    allow_lists: *const ucs_config_allow_list_t,
    count: usize,
) -> c_int {
    (0..count)
        .all(|index| unsafe { ucs_config_is_allow_list_empty(allow_lists.add(index)) } != 0)
        .into()
}
