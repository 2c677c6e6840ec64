//! The machine's nodes, which are read once.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::LazyLock;

use ucx_abi::*;
use ucx_ucs::topology::{Node, Topology};

use super::text::path;

static NODES: LazyLock<Vec<Node>> = LazyLock::new(|| Topology::of_this_machine().nodes());

pub(super) fn node_for_c(node: Option<u32>) -> ucs_numa_node_t {
    (node.and_then(|node| node.try_into().ok())).unwrap_or(UCS_NUMA_NODE_UNDEFINED)
}

/// The number of CPUs, online or not.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_numa_num_configured_cpus() -> c_uint {
    crate::ucs_sys_get_num_cpus() as c_uint
}

/// One more than the highest number of a node.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_numa_num_configured_nodes() -> c_uint {
    NODES.last().map_or(1, |node| node.id + 1)
}

/// The node of a CPU, or `UCS_NUMA_NODE_DEFAULT` if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_numa_node_of_cpu(cpu: c_int) -> ucs_numa_node_t {
    let has_it = |node: &&Node| node.cpus.binary_search(&(cpu as usize)).is_ok();
    node_for_c(NODES.iter().find(has_it).map(|node| node.id)).max(UCS_NUMA_NODE_DEFAULT)
}

/// The node of the PCI device at a directory of sysfs, or `UCS_NUMA_NODE_UNDEFINED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_numa_node_of_device(dev_path: *const c_char) -> ucs_numa_node_t {
    let device = Topology::of_this_machine().device_at(unsafe { path(dev_path) });
    node_for_c(device.and_then(|device| device.numa_node))
}

/// The distance between two nodes. It is 10 where the kernel does not say.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_numa_distance(
    node1: ucs_numa_node_t,
    node2: ucs_numa_node_t,
) -> ucs_numa_distance_t {
    let from = NODES.iter().find(|node| node.id == node1 as u32);
    (from.and_then(|node| node.distance_to(node2 as u32))).unwrap_or(10) as ucs_numa_distance_t
}
