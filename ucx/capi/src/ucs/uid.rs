//! Telling hosts apart.

/// A number that is the same in every process of a host until it restarts, and differs elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_system_id() -> u64 {
    ucx_ucs::process::system_id()
}
