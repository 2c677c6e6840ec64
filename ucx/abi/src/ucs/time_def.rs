//! Time.

use core::ffi::c_ulong;

/// A time, in ticks of the CPU's counter.
pub type ucs_time_t = c_ulong;
