//! Interfaces and endpoints.

use core::ffi::{c_char, c_uint};

use crate::*;

c_enum! {
    /// A kind of operation.
    typedef enum uct_ep_operation: c_uint {
        /// `uct_ep_am_short`.
        UCT_EP_OP_AM_SHORT = 0,
        /// `uct_ep_am_bcopy`.
        UCT_EP_OP_AM_BCOPY = 1,
        /// `uct_ep_am_zcopy`.
        UCT_EP_OP_AM_ZCOPY = 2,
        /// `uct_ep_put_short`.
        UCT_EP_OP_PUT_SHORT = 3,
        /// `uct_ep_put_bcopy`.
        UCT_EP_OP_PUT_BCOPY = 4,
        /// `uct_ep_put_zcopy`.
        UCT_EP_OP_PUT_ZCOPY = 5,
        /// `uct_ep_get_short`.
        UCT_EP_OP_GET_SHORT = 6,
        /// `uct_ep_get_bcopy`.
        UCT_EP_OP_GET_BCOPY = 7,
        /// `uct_ep_get_zcopy`.
        UCT_EP_OP_GET_ZCOPY = 8,
        /// `uct_ep_tag_eager_short`.
        UCT_EP_OP_EAGER_SHORT = 9,
        /// `uct_ep_tag_eager_bcopy`.
        UCT_EP_OP_EAGER_BCOPY = 10,
        /// `uct_ep_tag_eager_zcopy`.
        UCT_EP_OP_EAGER_ZCOPY = 11,
        /// `uct_ep_tag_rndv_zcopy`.
        UCT_EP_OP_RNDV_ZCOPY = 12,
        /// `uct_ep_atomic64_post`, or the same for 32 bits.
        UCT_EP_OP_ATOMIC_POST = 13,
        /// `uct_ep_atomic64_fetch`, or the same for 32 bits.
        UCT_EP_OP_ATOMIC_FETCH = 14,
        /// The number of kinds.
        UCT_EP_OP_LAST = 15,
    } uct_ep_operation_t;
}

c_enum! {
    /// The fields of `uct_perf_attr_t`.
    enum uct_perf_attr_field: u64 {
        /// Selects `operation`.
        UCT_PERF_ATTR_FIELD_OPERATION = 1 << 0,
        /// Selects `local_memory_type`.
        UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE = 1 << 1,
        /// Selects `remote_memory_type`.
        UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE = 1 << 2,
        /// Selects `local_sys_device`.
        UCT_PERF_ATTR_FIELD_LOCAL_SYS_DEVICE = 1 << 3,
        /// Selects `remote_sys_device`.
        UCT_PERF_ATTR_FIELD_REMOTE_SYS_DEVICE = 1 << 4,
        /// Selects `send_pre_overhead`.
        UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD = 1 << 5,
        /// Selects `send_post_overhead`.
        UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD = 1 << 6,
        /// Selects `recv_overhead`.
        UCT_PERF_ATTR_FIELD_RECV_OVERHEAD = 1 << 7,
        /// Selects `bandwidth`.
        UCT_PERF_ATTR_FIELD_BANDWIDTH = 1 << 8,
        /// Selects `path_bandwidth`.
        UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH = 1 << 9,
        /// Selects `latency`.
        UCT_PERF_ATTR_FIELD_LATENCY = 1 << 10,
        /// Selects `max_inflight_eps`.
        UCT_PERF_ATTR_FIELD_MAX_INFLIGHT_EPS = 1 << 11,
        /// Selects `flags`.
        UCT_PERF_ATTR_FIELD_FLAGS = 1 << 12,
    };
}

/// The question and the answer of `uct_iface_estimate_perf`. Times are in seconds.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_perf_attr_t {
    /// Which fields are set or to fill: bits of `uct_perf_attr_field`.
    pub field_mask: u64,
    /// The operation in question.
    pub operation: uct_ep_operation_t,
    /// The kind of its local buffer.
    pub local_memory_type: ucs_memory_type_t,
    /// The kind of the peer's.
    pub remote_memory_type: ucs_memory_type_t,
    /// The device of its local buffer.
    pub local_sys_device: ucs_sys_device_t,
    /// The device of the peer's.
    pub remote_sys_device: ucs_sys_device_t,
    /// The sender's time until the data leaves.
    pub send_pre_overhead: f64,
    /// The sender's time after that.
    pub send_post_overhead: f64,
    /// The receiver's time.
    pub recv_overhead: f64,
    /// That of the interface.
    pub bandwidth: uct_ppn_bandwidth_t,
    /// That of one path.
    pub path_bandwidth: uct_ppn_bandwidth_t,
    /// The latency, by the number of endpoints.
    pub latency: ucs_linear_func_t,
    /// How many endpoints can send at a time.
    pub max_inflight_eps: usize,
    /// Bit 0 says that sending and receiving share the bandwidth.
    pub flags: u64,
}

c_enum! {
    /// The fields of `uct_iface_is_reachable_params_t`.
    enum uct_iface_is_reachable_field: u64 {
        /// Selects `device_addr`.
        UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR = 1 << 0,
        /// Selects `iface_addr`.
        UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR = 1 << 1,
        /// Selects `info_string`.
        UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING = 1 << 2,
        /// Selects `info_string_length`.
        UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING_LENGTH = 1 << 3,
        /// Selects `scope`.
        UCT_IFACE_IS_REACHABLE_FIELD_SCOPE = 1 << 4,
        /// Selects `device_addr_length`.
        UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH = 1 << 5,
        /// Selects `iface_addr_length`.
        UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH = 1 << 6,
    };
}

c_enum! {
    /// How near a peer has to be.
    typedef enum: c_uint {
        /// On the same device.
        UCT_IFACE_REACHABILITY_SCOPE_DEVICE = 0,
        /// Anywhere.
        UCT_IFACE_REACHABILITY_SCOPE_NETWORK = 1,
    } uct_iface_reachability_scope_t;
}

/// The parameters of `uct_iface_is_reachable_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_is_reachable_params_t {
    /// Which fields are set: bits of `uct_iface_is_reachable_field`.
    pub field_mask: u64,
    /// The peer's device.
    pub device_addr: *const uct_device_addr_t,
    /// The peer's interface.
    pub iface_addr: *const uct_iface_addr_t,
    /// Receives the reason why it is out of reach.
    pub info_string: *mut c_char,
    /// The room there.
    pub info_string_length: usize,
    /// By default, anywhere.
    pub scope: uct_iface_reachability_scope_t,
    /// The length of `device_addr`.
    pub device_addr_length: usize,
    /// The length of `iface_addr`.
    pub iface_addr_length: usize,
}

c_enum! {
    /// The fields of `uct_ep_is_connected_params_t`.
    enum uct_ep_is_connected_field: u64 {
        /// Selects `device_addr`.
        UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR = 1 << 0,
        /// Selects `iface_addr`.
        UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR = 1 << 1,
        /// Selects `ep_addr`.
        UCT_EP_IS_CONNECTED_FIELD_EP_ADDR = 1 << 2,
    };
}

/// The parameters of `uct_ep_is_connected`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_ep_is_connected_params_t {
    /// Which fields are set: bits of `uct_ep_is_connected_field`.
    pub field_mask: u64,
    /// The peer's device.
    pub device_addr: *const uct_device_addr_t,
    /// The peer's interface.
    pub iface_addr: *const uct_iface_addr_t,
    /// The peer's endpoint.
    pub ep_addr: *const uct_ep_addr_t,
}

zeroed_default!(uct_iface_is_reachable_params_t);
