//! What clients import from headers that upstream does not install.

use std::ffi::c_char;

use crate::ucs::log::LEVELS;
use crate::ucs::text::name_table;

/// The names of the log levels up to `TRACE`, and a null pointer.
#[unsafe(no_mangle)]
pub static mut ucm_log_level_names: [*const c_char; 8] = name_table(LEVELS.split_at(7).0);
