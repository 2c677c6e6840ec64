//! Sets of strings.

use std::ffi::{c_char, c_int};

use ucx_abi::{ucs_status_t, ucs_string_buffer_t, ucs_string_set_t};
use ucx_ucs::Error;

use super::string_buffer::append_all;
use super::text::{bytes, duplicate};
use crate::convert::{allocated, store};
use crate::result::status;

/// # Safety
/// `set` must be initialised.
unsafe fn members(set: &ucs_string_set_t) -> &[*mut c_char] {
    if set.size == 0 {
        return &[];
    }
    // SAFETY: the array holds that many.
    unsafe { std::slice::from_raw_parts(set.keys, set.size as usize) }
}

/// Makes an empty set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_set_init(sset: *mut ucs_string_set_t) {
    unsafe { store(sset, ucs_string_set_t::default()) }
}

/// Frees a set's memory, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_set_cleanup(sset: Option<&mut ucs_string_set_t>) {
    let set = sset.map(std::mem::take).unwrap_or_default();
    // SAFETY: the array and its strings came from `malloc`, and nothing points to them now.
    unsafe {
        members(&set).iter().for_each(|&key| libc::free(key.cast()));
        libc::free(set.keys.cast());
    }
}

/// Adds a copy of a string, unless the set has it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_set_add(
    sset: Option<&mut ucs_string_set_t>,
    str: *const c_char,
) -> ucs_status_t {
    // SAFETY: the set is initialised, and its array is made one longer before it is shifted.
    status(|| unsafe {
        let (set, text) = (sset.ok_or(Error::InvalidParam)?, bytes(str));
        let Err(place) = members(set).binary_search_by_key(&text, |&key| bytes(key)) else {
            return Ok(());
        };
        let count = set.size as usize;
        let keys = libc::reallocarray(set.keys.cast(), count + 1, size_of::<*mut c_char>());
        set.keys = allocated(keys)?;
        let (slot, copy) = (set.keys.add(place), duplicate(text)?);
        slot.copy_to(slot.add(1), count - place);
        slot.write(copy);
        set.size += 1;
        Ok(())
    })
}

/// Adds the strings to `strb` in order, with `sep` between them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_set_print_sorted(
    sset: Option<&ucs_string_set_t>,
    strb: Option<&mut ucs_string_buffer_t>,
    sep: *const c_char,
) -> ucs_status_t {
    status(|| unsafe {
        let (set, strb) = sset.zip(strb).ok_or(Error::InvalidParam)?;
        append_all(
            Some(strb),
            members(set).iter().map(|&key| bytes(key)),
            bytes(sep),
        );
        Ok(())
    })
}

/// Whether a set has a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_set_contains(
    sset: Option<&ucs_string_set_t>,
    str: *const c_char,
) -> c_int {
    let has_it = |set| unsafe {
        members(set)
            .binary_search_by_key(&bytes(str), |&key| bytes(key))
            .is_ok()
    };
    sset.is_some_and(has_it).into()
}

unsafe extern "C" {
    /// Adds a formatted string, unless the set has it.
    pub fn ucs_string_set_addf(
        sset: *mut ucs_string_set_t,
        fmt: *const c_char,
        ...
    ) -> ucs_status_t;
}
