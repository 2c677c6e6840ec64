//! Thread modes as text.

use std::ffi::c_char;

use super::text::name_table;

/// The name of each mode.
#[unsafe(no_mangle)]
pub static mut ucs_thread_mode_names: [*const c_char; 3] =
    name_table(&[c"single", c"serialized", c"multi"]);
