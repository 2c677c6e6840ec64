//! Strings that are built piece by piece.

use core::ffi::c_char;

/// A string that grows, or that fills an array of the caller's.
#[repr(C)]
pub struct ucs_string_buffer_t {
    /// The characters.
    pub buffer: *mut c_char,
    /// How many there are, without the terminator.
    pub length: usize,
    /// The size of `buffer`, and whether it is the caller's.
    #[doc(alias = "size_t capacity : __SIZE_WIDTH__ - 1; size_t is_fixed : 1")]
    pub capacity_and_is_fixed: usize,
}

zeroed_default!(ucs_string_buffer_t);

callbacks! {
    /// Gives the character to put in place of one, or 0 to remove it.
    fn ucs_string_buffer_translate_cb_t(ch: c_char) -> c_char;
}
