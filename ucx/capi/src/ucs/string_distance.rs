//! How alike two strings are.

use std::ffi::c_char;

use super::text::bytes;

/// How many bytes must be added, removed or replaced to make one string of the other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_distance(str1: *const c_char, str2: *const c_char) -> usize {
    let (one, other) = unsafe { (bytes(str1).to_vec(), bytes(str2).to_vec()) };
    strsim::generic_levenshtein(&one, &other)
}
