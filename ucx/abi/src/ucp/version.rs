//! The API level.

use core::ffi::c_uint;

/// The first part of the API level.
pub const UCP_API_MAJOR: c_uint = 1;

/// The second part of the API level.
pub const UCP_API_MINOR: c_uint = 22;

/// Where the first part lies in a packed level.
pub const UCP_VERSION_MAJOR_SHIFT: c_uint = 24;

/// Where the second part lies in a packed level.
pub const UCP_VERSION_MINOR_SHIFT: c_uint = 16;

/// The API level as one number, for comparisons.
pub const UCP_API_VERSION: c_uint =
    (UCP_API_MAJOR << UCP_VERSION_MAJOR_SHIFT) | (UCP_API_MINOR << UCP_VERSION_MINOR_SHIFT);
