//! NUMA nodes.

use core::ffi::c_int;

/// The kernel's number for a node.
pub type ucs_numa_node_t = i16;

/// The relative cost of reaching a node's memory. From the node itself it is 10.
pub type ucs_numa_distance_t = c_int;

/// The only node of a machine without NUMA.
pub const UCS_NUMA_NODE_DEFAULT: ucs_numa_node_t = 0;

/// Stands for a node that is not known.
pub const UCS_NUMA_NODE_UNDEFINED: ucs_numa_node_t = -1;
