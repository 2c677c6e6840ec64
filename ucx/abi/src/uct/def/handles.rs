//! The library's objects, and the names of the structures that `uct.h` defines.

use core::ffi::{c_int, c_uint, c_void};

use libc::uintptr_t;

use crate::*;

opaque! {
    /// What a `uct_component_h` points to.
    struct uct_component;
    /// What a `uct_device_ep_h` points to.
    struct uct_device_ep;
    /// The structure behind `uct_md_t`.
    struct uct_md;
    /// The structure behind `uct_md_ops_t`.
    struct uct_md_ops;
    /// The structure behind `uct_md_config_t`.
    struct uct_md_config;
    /// The structure behind `uct_iface_config_t`.
    struct uct_iface_config;
    /// The structure behind `uct_cm_t`.
    struct uct_cm;
    /// The structure behind `uct_cm_config_t`.
    struct uct_cm_config;
    /// The structure behind `uct_device_addr_t`.
    struct uct_device_addr;
    /// The structure behind `uct_iface_addr_t`.
    struct uct_iface_addr;
    /// The structure behind `uct_ep_addr_t`.
    struct uct_ep_addr;
    /// The structure behind `uct_ep_attr_t`.
    struct uct_ep_attr;
    /// The structure behind `uct_device_local_mem_elem_t`.
    struct uct_device_local_mem_elem;
    /// The structure behind `uct_device_remote_tl_elem_t`.
    struct uct_device_remote_tl_elem;
    /// The structure behind `uct_device_remote_mem_elem_t`.
    struct uct_device_remote_mem_elem;
}

/// A family of transports.
pub type uct_component_h = *mut uct_component;

/// A memory domain: memory as the transports of one component can reach it.
pub type uct_md_t = uct_md;

/// An open memory domain.
pub type uct_md_h = *mut uct_md;

/// The functions behind a memory domain.
pub type uct_md_ops_t = uct_md_ops;

/// Interfaces and connection managers that make progress together.
pub type uct_worker_h = *mut uct_worker;

/// An interface: one transport, open on one device.
pub type uct_iface_h = *mut uct_iface;

/// An endpoint: the path to one peer.
pub type uct_ep_h = *mut uct_ep;

/// A connection manager, by which clients connect to servers at socket addresses.
pub type uct_cm_t = uct_cm;

/// An open connection manager.
pub type uct_cm_h = *mut uct_cm_t;

/// Takes a connection manager's clients at one address.
pub type uct_listener_h = *mut uct_listener;

/// A client that waits to be accepted or rejected.
pub type uct_conn_request_h = *mut c_void;

/// Memory that a domain has registered or allocated.
pub type uct_mem_h = *mut c_void;

/// A remote key: the right to access a peer's memory.
pub type uct_rkey_t = uintptr_t;

/// Not used.
pub type uct_rkey_ctx_h = *mut c_void;

/// A tag that hardware matches.
pub type uct_tag_t = u64;

/// Names a function that a worker's progress calls.
pub type uct_worker_cb_id_t = c_int;

/// Settings for a memory domain.
pub type uct_md_config_t = uct_md_config;

/// Settings for an interface.
pub type uct_iface_config_t = uct_iface_config;

/// Settings for a connection manager.
pub type uct_cm_config_t = uct_cm_config;

/// Bytes that say where a device is. They may be copied to another process.
pub type uct_device_addr_t = uct_device_addr;

/// The same for an interface.
pub type uct_iface_addr_t = uct_iface_addr;

/// The same for an endpoint.
pub type uct_ep_addr_t = uct_ep_addr;

/// The answer of `uct_md_query`.
pub type uct_md_attr_t = uct_md_attr;

/// The answer of `uct_iface_query`.
pub type uct_iface_attr_t = uct_iface_attr;

/// The answer of `uct_cm_query`.
pub type uct_cm_attr_t = uct_cm_attr;

/// The answer of `uct_listener_query`.
pub type uct_listener_attr_t = uct_listener_attr;

/// An endpoint's attributes, for which there is no public query.
pub type uct_ep_attr_t = uct_ep_attr;

/// The parameters of `uct_iface_open`.
pub type uct_iface_params_t = uct_iface_params;

/// The parameters of `uct_ep_create`.
pub type uct_ep_params_t = uct_ep_params;

/// The parameters of `uct_ep_connect`.
pub type uct_ep_connect_params_t = uct_ep_connect_params;

/// The parameters of `uct_listener_create`.
pub type uct_listener_params_t = uct_listener_params;

/// Counts operations down as they end.
pub type uct_completion_t = uct_completion;

/// Work that waits until an endpoint has room.
pub type uct_pending_req_t = uct_pending_req;

/// A receive that hardware matches.
pub type uct_tag_context_t = uct_tag_context;

/// An endpoint for transfers that a GPU starts.
pub type uct_device_ep_h = *mut uct_device_ep;

/// A local buffer of such a transfer.
pub type uct_device_local_mem_elem_t = uct_device_local_mem_elem;

/// A remote buffer of such a transfer.
pub type uct_device_remote_mem_elem_t = uct_device_remote_mem_elem;

/// A transport's part of that buffer.
pub type uct_device_remote_tl_elem_t = uct_device_remote_tl_elem;

/// An entry of a list of buffers: `count` blocks of `length` bytes.
#[doc(alias = "uct_iov")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iov_t {
    /// The first block.
    pub buffer: *mut c_void,
    /// The bytes in each block.
    pub length: usize,
    /// The memory's handle, where the domain has `UCT_MD_FLAG_NEED_MEMH`.
    pub memh: uct_mem_h,
    /// From the start of one block to the next. With 0 they are adjacent.
    pub stride: usize,
    /// The number of blocks.
    pub count: c_uint,
}

zeroed_default!(uct_iov_t);
