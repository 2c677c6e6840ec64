//! The parameters and the transports of an endpoint.

use core::ffi::{c_char, c_uint, c_void};

use crate::{ucp_address_t, ucp_conn_request_h, ucp_err_handler_t, ucs_sock_addr_t};

c_enum! {
    /// What the caller needs when the peer fails.
    typedef enum: c_uint {
        /// Nothing: requests may never end.
        UCP_ERR_HANDLING_MODE_NONE = 0,
        /// Every request ends, if need be with an error.
        UCP_ERR_HANDLING_MODE_PEER = 1,
        /// Traffic moves to another path while there is one.
        UCP_ERR_HANDLING_MODE_FAILOVER = 2,
    } ucp_err_handling_mode_t;
}

/// The parameters of `ucp_ep_create`. One of `address`, `sockaddr` and `conn_request` names the
/// peer.
#[doc(alias = "ucp_ep_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_ep_params_t {
    /// Which fields are set: bits of `ucp_ep_params_field`.
    pub field_mask: u64,
    /// The address of the peer's worker.
    pub address: *const ucp_address_t,
    /// What is needed when the peer fails.
    pub err_mode: ucp_err_handling_mode_t,
    /// Called when the endpoint fails.
    pub err_handler: ucp_err_handler_t,
    /// Kept with the endpoint for the caller.
    pub user_data: *mut c_void,
    /// Bits of `ucp_ep_params_flags_field`.
    pub flags: c_uint,
    /// Where the peer listens.
    pub sockaddr: ucs_sock_addr_t,
    /// The client to accept.
    pub conn_request: ucp_conn_request_h,
    /// A name for logs and queries.
    pub name: *const c_char,
    /// The address to connect from.
    pub local_sockaddr: ucs_sock_addr_t,
}

/// One path that an endpoint uses. The library owns the strings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_transport_entry_t {
    /// The transport, such as `tcp`.
    pub transport_name: *const c_char,
    /// The device, such as `eth0`.
    pub device_name: *const c_char,
}

/// The caller's array, to be filled with the paths of an endpoint.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_transports_t {
    /// The array.
    pub entries: *mut ucp_transport_entry_t,
    /// Its capacity on entry; the number filled on return.
    pub num_entries: c_uint,
    /// The size of one entry, as the caller was compiled.
    pub entry_size: usize,
}

zeroed_default!(ucp_ep_params_t, ucp_transport_entry_t, ucp_transports_t);
