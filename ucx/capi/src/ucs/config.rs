//! Async modes as text.

use std::ffi::c_char;

use super::text::name_table;

/// The name of each mode, and a null pointer.
#[unsafe(no_mangle)]
pub static mut ucs_async_mode_names: [*const c_char; 5] =
    name_table(&[c"signal", c"thread_spinlock", c"thread_mutex", c"poll"]);
