//! Upstream's tree of statistics. Ours are written to `UCX_STATS_DEST`, and have no such tree.

use ucx_abi::ucs_stats_node_t;

/// Returns null, as upstream's does when it is built without statistics.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_stats_get_root() -> *mut ucs_stats_node_t {
    std::ptr::null_mut()
}
