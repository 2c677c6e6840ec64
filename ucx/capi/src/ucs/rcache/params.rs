//! A cache's parameters, and the settings from which they can come.

use std::ffi::{CStr, c_int, c_ulong};
use std::mem::offset_of;
use std::ptr::{null, null_mut};

use ucx_abi::*;

use crate::convert::store;
use crate::ucs::parser::*;

/// One row, with its type's functions to read, write and clone.
macro_rules! row {
    ($name:literal = $default:literal, $field:ident, $doc:literal, $syntax:expr, $read:ident, $write:ident, $clone:ident) => {
        ucs_config_field_t {
            name: $name.as_ptr(),
            dfl_value: $default.as_ptr(),
            doc: $doc.as_ptr(),
            offset: offset_of!(ucs_rcache_config_t, $field),
            parser: ucs_config_parser_t {
                read: Some($read),
                write: Some($write),
                clone: Some($clone),
                release: Some(ucs_config_release_nop),
                help: Some(ucs_config_help_generic),
                doc: Some(ucs_config_doc_nop),
                arg: $syntax.as_ptr().cast(),
            },
        }
    };
}

const SIZE: &CStr = c"a size (512, 8K) or inf";

/// The rows for a `ucs_rcache_config_t`, to include in a client's table.
#[unsafe(no_mangle)]
pub static mut ucs_config_rcache_table: [ucs_config_field_t; 7] = [
    row! { c"RCACHE_MEM_PRIO" = c"1000", event_prio, c"It has no effect.", c"unsigned integer",
    ucs_config_sscanf_uint, ucs_config_sprintf_uint, ucs_config_clone_uint },
    row! { c"RCACHE_OVERHEAD" = c"auto", overhead, c"The cost of a lookup.", c"a time or auto",
    ucs_config_sscanf_time_units, ucs_config_sprintf_time_units, ucs_config_clone_ulong },
    row! { c"RCACHE_MAX_REGIONS" = c"inf", max_regions, c"The most regions to keep.", c"a number or inf",
    ucs_config_sscanf_ulunits, ucs_config_sprintf_ulunits, ucs_config_clone_ulong },
    row! { c"RCACHE_MAX_SIZE" = c"inf", max_size, c"The most memory to keep registered.", SIZE,
    ucs_config_sscanf_memunits, ucs_config_sprintf_memunits, ucs_config_clone_ulong },
    row! { c"RCACHE_MAX_UNRELEASED" = c"512M", max_unreleased, c"It has no effect.", SIZE,
    ucs_config_sscanf_memunits, ucs_config_sprintf_memunits, ucs_config_clone_ulong },
    row! { c"RCACHE_PURGE_ON_FORK" = c"y", purge_on_fork, c"It has no effect.", c"<y|n>",
    ucs_config_sscanf_bool, ucs_config_sprintf_bool, ucs_config_clone_int },
    // SAFETY: it holds only pointers, numbers and optional functions.
    unsafe { std::mem::zeroed() },
];

const DEFAULTS: ucs_rcache_params_t = ucs_rcache_params_t {
    region_struct_size: size_of::<ucs_rcache_region_t>(),
    ucm_events: 0,
    ucm_event_priority: 1000,
    ops: null(),
    context: null_mut(),
    flags: 0,
    max_regions: c_ulong::MAX,
    max_size: usize::MAX,
    max_unreleased: usize::MAX,
};

/// Sets the defaults: no events, no limits and no `ops`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_set_default_params(rcache_params: *mut ucs_rcache_params_t) {
    unsafe { store(rcache_params, DEFAULTS) }
}

/// The same, and then what the settings say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_set_params(
    rcache_params: *mut ucs_rcache_params_t,
    rcache_config: Option<&ucs_rcache_config_t>,
) {
    let params = rcache_config.map_or(DEFAULTS, |config| ucs_rcache_params_t {
        ucm_event_priority: config.event_prio as c_int,
        flags: c_int::from(config.purge_on_fork != 0) * UCS_RCACHE_FLAG_PURGE_ON_FORK as c_int,
        max_regions: config.max_regions,
        max_size: config.max_size,
        max_unreleased: config.max_unreleased,
        ..DEFAULTS
    });
    unsafe { store(rcache_params, params) }
}
